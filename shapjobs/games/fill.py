"""The declared fill, bound to a model."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from shapjobs.config.job import FillSpec
from shapjobs.errors import JobRefused, listed, suggest
from shapjobs.models.base import Model, Rows
from shapjobs.models.columns import as_numbers, as_scalar, is_number, value_type
from shapjobs.models.identity import row_hashes


@dataclass(frozen=True)
class Fill:
    spec: FillSpec
    rows: Rows | None  # the background, or the one reference row; None for the cover fill
    id: str

    @property
    def size(self) -> int:
        return 0 if self.rows is None else len(self.rows)


def bind_fill(spec: FillSpec, model: Model, table: pa.Table | None) -> Fill:
    """`table` is what `stand_ins` returned."""
    digest = hashlib.sha256(json.dumps([spec.kind, model.spec.output, sorted(model.features)]).encode())
    if table is None:
        return Fill(spec, None, digest.hexdigest()[:16])
    where = spec.background.path if spec.background and spec.background.path else f"the {spec.kind} fill"
    try:
        rows = model.encode(table)
    except JobRefused as error:
        raise JobRefused(f"{where}: {error}") from None
    if rows.problems:
        raise JobRefused(
            f"{where}: the model cannot take {len(rows.problems):,} of the rows that stand in for missing "
            f"inputs: {next(iter(rows.problems.values()))}. Correct them, or leave them out with filters."
        )
    # A background is a bag of rows: neither their order nor their files change the game.
    hashes = row_hashes(table.select(sorted(model.features)))
    order = np.argsort(hashes, kind="stable")
    digest.update(hashes[order].tobytes())
    return Fill(spec, rows.take(order), digest.hexdigest()[:16])


def stand_ins(spec: FillSpec, model: Model, background: pa.Table | None, example: pa.Table) -> pa.Table | None:
    """The rows that stand in for missing inputs. `example` gives the types of a reference row's values."""
    if spec.kind != "reference":
        return background
    if isinstance(spec.reference, dict):
        return _listed_reference(spec.reference, model, example)
    source = example if background is None else background
    others = [name for name in model.features if name in model.categorical or not _numeric(source[name].type)]
    if others:
        raise JobRefused(
            f"fill.reference is `{spec.reference}`, which means nothing for {listed(others)}: they are not "
            "quantities. Give the reference as a mapping of feature to value."
        )
    return pa.table({name: [_centre(str(spec.reference), source[name], name, model)] for name in model.features})


def _numeric(kind: pa.DataType) -> bool:
    return is_number(kind) or kind == pa.null()


def _centre(statistic: str, column: pa.ChunkedArray, name: str, model: Model) -> float:
    if statistic == "zeros":
        return 0.0
    numbers = as_numbers(column, name)
    numbers = np.sort(numbers[~np.isnan(numbers) & (numbers != model.spec.missing)])
    return float(getattr(np, statistic)(numbers)) if len(numbers) else np.nan


def _listed_reference(values: Mapping[str, object], model: Model, example: pa.Table) -> pa.Table:
    for name in values.keys() - set(model.features):
        raise JobRefused(f"fill.reference: the model has no feature {name!r}.{suggest(name, model.features)}")
    if absent := [name for name in model.features if name not in values]:
        raise JobRefused(f"fill.reference has no value for {listed(absent)}. Write null for a missing value.")
    columns = {}
    for name in model.features:
        kind = model.levels[name].type if name in model.levels else value_type(example[name].type)
        try:
            columns[name] = pa.repeat(as_scalar(values[name], name, kind), 1)
        except JobRefused as error:
            raise JobRefused(f"fill.reference: {error}") from None
    return pa.table(columns)


def in_words(kind: str, background_size: int) -> str:
    return (
        "a missing input is "
        + {
            "reference": "set to its value in one reference row",
            "interventional": f"taken from each of {background_size:,} background rows in turn",
            "path_dependent": "averaged over a tree's branches by their training cover",
        }[kind]
    )
