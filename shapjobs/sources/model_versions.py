"""Reads which version of the model each row names, in `model.version_column`."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import decoded
from shapjobs.common.filters import Alternatives, apply_filters, filter_columns
from shapjobs.errors import JobRefused, RunFailed, as_refusal, listed
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.reader import scan

MOST_VERSIONS = 5000  # in one day


def fault_of(version: str | None) -> str | None:
    """Say why a text cannot be a model version, or return None. A version goes into a path or a URI, unescaped."""
    if version is None:
        return "it has no model version"
    if ".." in version or not re.fullmatch(r"\w[\w.+=: -]{0,127}", version):
        return f"its model version {version[:140]!r} is not a plain name of letters, digits and . + = : _ -"
    return None


def versions_of(table: pa.Table, column: str) -> tuple[list[str | None], np.ndarray]:
    """Return the distinct versions as text, in which 3.0 is 3, and each row's index among them."""
    try:
        values = decoded(table[column]).combine_chunks()
        if pa.types.is_floating(values.type):
            values = pc.if_else(pc.is_nan(values), None, values)
        encoded = values.dictionary_encode(null_encoding="encode")
        return encoded.dictionary.cast(pa.string()).to_pylist(), encoded.indices.fill_null(0).to_numpy()
    except pa.ArrowException:
        raise JobRefused(
            f"model.version_column: {column!r} holds {table[column].type}, which names no model."
        ) from None


def versions_in(dataset: Dataset, column: str, filters: Alternatives) -> dict[str, int]:
    """Count each valid version's rows among those that pass the filters. The commonest version comes first."""
    uses = dict.fromkeys(filter_columns(filters), "input.filters names") | {column: "model.version_column names"}
    counts = Counter[str]()
    try:
        for table in filter(len, (apply_filters(batch, filters) for batch in scan(dataset, dataset.schema(uses)))):
            versions, indices = versions_of(table, column)
            row_counts = zip(versions, np.bincount(indices).tolist(), strict=True)
            counts.update({str(version): count for version, count in row_counts if not fault_of(version)})
            if len(counts) > MOST_VERSIONS:
                raise JobRefused(
                    f"model.version_column: {column!r} names over {MOST_VERSIONS:,} models at once: {listed(counts)}."
                )
    except RunFailed as error:
        raise as_refusal(error) from None
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
