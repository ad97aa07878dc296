"""Says what differs between two recipes, and which tables must therefore be made again."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from shapjobs.common.fingerprint import fingerprint
from shapjobs.config.data import InputSettings
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused
from shapjobs.output.store.records import Recipe

# `fill` and `players` are compared through the fill's id. The other keys do not change the result.
_IGNORED: tuple[str, ...] = ("fill", "players", "method.memory_mb", "input.ready_marker", "model.pickled_with")
_IGNORED += ("input.source_timezone",)  # `cuts_days_elsewhere` judges that
_MODEL_KEYS = (
    "model.function",
    "model.iterations",
    "model.offset_column",
    "model.missing",
    "model.graph_output",
    "model.minus",
    "model.label_column",
    "model.loss",
)


@dataclass(frozen=True)
class Changes:
    """Holds what differs between two recipes. It is false if nothing does."""

    in_words: list[str]
    rebuilds: list[str]  # the tables to rebuild, if that is enough. Empty if the rows must be explained again
    reads_selection: bool = False  # whether rebuilding them needs the selection that `membership` stores

    def __bool__(self) -> bool:
        return bool(self.in_words)

    def __str__(self) -> str:
        return ", ".join(self.in_words)


def changes_between(old: Sequence[Recipe], new: Sequence[Recipe]) -> Changes:
    """Compare two days' recipes model by model. A version that only one of them has is no change."""
    if old == new:
        return Changes([], [])
    by_version = {recipe.version: recipe for recipe in new}
    pairs = [(before, by_version[before.version]) for before in old if before.version in by_version]
    by_model = [_compare_recipes(before, after) for before, after in pairs or [(old[0], new[0])]]
    rebuilds = [changes.rebuilds for changes in by_model if changes]
    in_words = sorted({words for changes in by_model for words in changes.in_words})
    agreed = rebuilds[0] if rebuilds and all(tables == rebuilds[0] for tables in rebuilds) else []
    return Changes(in_words, agreed, any(changes.reads_selection for changes in by_model))


def new_wording(recipe: Recipe) -> Changes:
    """Return the change that forces a day's reasons to be rebuilt although its settings are the same."""
    return _changes_of_keys(["forced"], ["reasons.codes"], recipe)


def _compare_recipes(old: Recipe, new: Recipe) -> Changes:
    keys = [key for key in _differing_keys(old.settings, new.settings) if not _within(key, _IGNORED)]
    if old.model_id != new.model_id:  # a new model brings settings of its own
        keys = [key for key in keys if not _within(key, ("model",))]
    causes = set()
    if not _same_fill(old, new):
        causes.add("the features and their groups, the fill or its background")
    if not _same_files(old, new) or (_same_fill(old, new) and not same_predictions(old.answers, new.answers)):
        causes.add("the model")
    sections = {f"the job's {key.partition('.')[0]} section" for key in keys}
    in_words = [f"{cause} changed" for cause in sorted(causes | sections)]
    return Changes(in_words, []) if causes else _changes_of_keys(in_words, keys, new)


def _changes_of_keys(in_words: list[str], keys: list[str], new: Recipe) -> Changes:
    """Return the `Changes` for these job keys, with the tables to rebuild if no row needs explaining again."""
    from shapjobs.output.tables.registry import TABLES  # slow to import, and `comparable` does without it

    job = Settings.from_stored(new.settings)
    affected = [
        table for table in TABLES if table.concerns(job) and any(_within(key, table.depends_on) for key in keys)
    ]
    each_is_claimed = all(any(_within(key, table.depends_on) for table in affected) for key in keys)
    if not (each_is_claimed and all(table.is_rebuildable(job, keys) for table in affected)):
        return Changes(in_words, [])
    names = [table.name for table in affected]
    return Changes(in_words, names, job.selects_by_input and "reasons" in names)


def comparable(old: Recipe, new: Recipe) -> bool:
    """Say whether two recipes give the values of one game, in the same order."""
    same_order = (old.outputs, list(old.players)) == (new.outputs, list(new.players))
    return same_order and _same_fill(old, new) and same_model(old, new)


def same_model(old: Recipe, new: Recipe) -> bool:
    """Say whether two recipes have the same model files, and agree on the keys that define a model."""
    if not _same_files(old, new):
        return False
    try:
        return not any(_within(key, _MODEL_KEYS) for key in _differing_keys(old.settings, new.settings))
    except JobRefused:  # a later release's key may mean anything
        return False


def has_changed_unseen(old: Recipe, new: Recipe) -> bool:
    """Say whether a model predicts differently although its frozen files and its settings are the same.

    That happens when it depends on a file or a library that is not frozen. One `model_id` would then mean two models.
    """
    if same_predictions(old.answers, new.answers) or not (old.answers and comparable(old, new)):
        return False
    return not any(_within(key, ("model",)) for key in _differing_keys(old.settings, new.settings))


def cuts_days_elsewhere(old: Recipe, new: InputSettings, typed_as_instants: bool) -> bool:
    """Say whether a row may now belong to another day than it did.

    Without `source_timezone`, a time had the date that it shows, or was taken for UTC if its type has a zone.
    """
    before = old.settings["input"]
    zone = before.get("timezone") or "UTC"
    source_zone = before.get("source_timezone") or ("UTC" if typed_as_instants else zone)
    columns = before.get("date_from") or [before.get("date_column")]
    same_columns = columns == new.date_from if new.date_from else columns == [new.date_column]
    same_source = source_zone == new.source_timezone if new.source_timezone else "source_timezone" not in before
    return not (same_columns and zone == new.cutting_zone and same_source)


def same_predictions(first: list[float], second: list[float]) -> bool:
    """Say whether two lists of predictions agree, up to the rounding of another machine."""
    if first == second:
        return True
    scale = max(map(abs, first), default=0)
    return len(first) == len(second) and np.allclose(first, second, rtol=0, atol=1e-5 * scale)


def _same_files(old: Recipe, new: Recipe) -> bool:
    """Say whether two recipes have the same frozen models. A day from before helpers were frozen has none."""
    helpers = [{model.helpers_id for model in pair if model} - {None} for pair in ((old, new), (old.minus, new.minus))]
    return old.row_model_id == new.row_model_id and all(len(ids) < 2 for ids in helpers)


def _same_fill(old: Recipe, new: Recipe) -> bool:
    """Say whether two recipes have the same fill. Interactions do not count, since they change no value."""
    return old.fill_id in (new.fill_id, new.other_fill_id) or old.other_fill_id == new.fill_id


def _differing_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [] if old == new else list(_differing_in(json.dumps(old), json.dumps(new)))


@lru_cache(maxsize=64)  # most days share their settings
def _differing_in(*texts: str) -> list[str]:
    """List the dotted keys that differ between two jobs' settings, each given as JSON."""
    before, after = (_flattened(Settings.from_stored(json.loads(text)).without_defaults()) for text in texts)
    return [key for key in before.keys() | after.keys() if before.get(key) != after.get(key)]


def _flattened(settings: dict[str, Any]) -> dict[str, str]:
    """Return a fingerprint for each dotted key. An optional section counts even if it has only defaults."""
    flat = {f"{name}.{key}": fingerprint(value) for name, section in settings.items() for key, value in section.items()}
    return flat | {name: "present" for name in settings if Settings.model_fields[name].default is None}


def _within(key: str, sections: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{section}.") for section in sections)
