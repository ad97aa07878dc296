"""Reads category names from an XGBoost file.

XGBoost 3.1 and 3.2 count the characters of pandas categories but cut their bytes, so names with non-ASCII letters
are saved garbled and short. A list of names is the one used in training if it garbles to the very same bytes.
"""

from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import decoded
from shapjobs.errors import JobRefused
from shapjobs.models.files import Examples


def text_levels(name: str, saved: dict[str, Any], given: list[Any] | None, examples: Examples) -> pa.Array:
    """Return the true names of a text feature's levels, or refuse the job if they cannot be recovered.

    `saved` holds the names' concatenated bytes and their offsets. `given` is the job's list in model.categories. The
    candidates are that list or, without one, the orders in the data and the saved names completed from the data.
    """
    content = np.array(saved["values"]).astype(np.uint8).tobytes()
    spans = list(pairwise(saved["offsets"]))
    by_bytes = [content[start:stop].decode(errors="replace") for start, stop in spans]
    by_characters = [content.decode(errors="ignore")[start:stop] for start, stop in spans]
    lengths = [stop - start for start, stop in spans]
    orders = [] if given or content.isascii() else _orders_in_data(name, examples)
    seen = {level for order in orders for level in order}
    garbled = "\ufffd" in "".join(by_bytes) or len(seen & {*by_characters}) > len(seen & {*by_bytes})
    for names in [given] if given else [*orders, _complete_names(by_characters, lengths, seen)]:
        if [len(str(level)) for level in names] == lengths and "".join(map(str, names)).encode().startswith(content):
            return pa.array(names, pa.string())
    if garbled:
        raise JobRefused(
            f"the XGBoost that trained this model garbled the non-ASCII category names of {name!r}. List all "
            f"{len(spans)} in their training order under model.categories, or retrain with XGBoost 3.4 or later."
        )
    if given and given != by_bytes:
        raise JobRefused(f"model.categories for {name!r} differs from the names in the model. Remove it.")
    return pa.array(by_bytes, pa.string())


def _orders_in_data(name: str, examples: Examples) -> list[list[str]]:
    """List the likely orders of the levels in training: that of the data's dictionary, and the sorted order."""
    column = examples.column(name)
    if column is None:
        return []
    dictionaries = [column.combine_chunks().dictionary] if pa.types.is_dictionary(column.type) else []
    orders = [
        decoded(levels).cast(pa.string()).drop_null().to_pylist()
        for levels in [*dictionaries, decoded(column).unique()]
    ]
    return [*orders[:-1], sorted(orders[-1])]


def _complete_names(names: list[str], lengths: list[int], seen: set[str]) -> list[str]:
    """Complete each name that was cut short, where just one value in the data can be the whole of it."""
    others = seen - set(names)
    completed = []
    for name, length in zip(names, lengths, strict=True):
        fits = [x for x in others if len(x) == length > len(name) > 0 and x.startswith(name)]
        completed.append(fits[0] if len(fits) == 1 else name)
    return completed
