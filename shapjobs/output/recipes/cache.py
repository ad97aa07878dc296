"""Caches the prepared recipes of a process. Its threads share them, and the least recently used is evicted first."""

import threading
from collections import OrderedDict
from weakref import WeakValueDictionary

from shapjobs.output.recipes.prepare import Prepared, load_recipe
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Recipe

_lock = threading.Lock()
_offered: WeakValueDictionary[str, Prepared] = WeakValueDictionary()
_held: OrderedDict[tuple[str, str, str | None], Prepared] = OrderedDict()


def offer(prepared: Prepared) -> None:
    """Let workers in this process use the driver's prepared recipe, for as long as the driver holds it."""
    _offered[prepared.recipe.model_dump_json()] = prepared


def prepared_for(store: Store, recipe: Recipe, fits_id: str | None = None) -> Prepared:
    """Return a recipe with its solver ready. Unless it is cached, it is loaded from the output's frozen objects."""
    text = recipe.model_dump_json()
    key = store.root.url, text, fits_id
    with _lock:
        if offered := _offered.get(text):
            return offered
        if key not in _held:
            _held[key] = _load(store, recipe, fits_id)
            _evict_down_to(_held[key].settings.method.bytes_for_models)
        _held.move_to_end(key)
        return _held[key]


def _load(store: Store, recipe: Recipe, fits_id: str | None) -> Prepared:
    prepared = load_recipe(recipe, store.frozen, store.frozen(fits_id) if fits_id else None)
    prepared.explainer.prepare()
    return prepared


def _evict_down_to(allowed_bytes: int) -> None:
    size = sum(prepared.kept_bytes for prepared in _held.values())
    while len(_held) > 1 and size > allowed_bytes:
        size -= _held.popitem(last=False)[1].kept_bytes
