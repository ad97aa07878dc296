"""Find published rows, and the inputs from which they were made."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column
from shapjobs.config.data import InputSpec
from shapjobs.errors import ShapjobsError
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import SOURCE, read_pieces, scan
from shapjobs.sources.shards import Piece
from shapjobs.sources.sql.input import open_input
from shapjobs.store.keys import spelled
from shapjobs.tables.day import Day

SAMPLED_PARTS = 4


@dataclass(frozen=True)
class Share:
    feature: str
    input: Any  # None also where the inputs could not be looked up
    value: float
    std_error: float


@dataclass(frozen=True)
class Row:
    key: dict[str, Any]
    date: Any
    output: str
    scale: str
    prediction: float
    base_value: float
    fill: str
    fill_id: str
    background_size: int
    method: str
    sample_count: int
    attributions: list[Share]
    has_inputs: bool  # False if the input has changed or gone since, or the key is not unique


def spread(day: Day, name: str) -> pa.Table:
    """Return a few row groups of a table, spread over the day."""
    files = [file for file in day.files(name) if file.rows]
    groups = [next(day.row_groups(name, files[place])) for place in spread_places(day, len(files))]
    return pa.concat_tables(groups) if groups else day.schema(name).empty_table()


def spread_places(day: Day, files: int) -> list[int]:
    count = SAMPLED_PARTS * len(day.manifest.recipes) if files else 0
    return np.unique(np.linspace(0, files - 1, count).astype(int)).tolist()


def input_if_there(spec: InputSpec) -> Input | None:
    """What is published can be shown without it."""
    with suppress(ShapjobsError):
        return open_input(spec)
    return None


def inputs_of(rows: Input | None, day: Day, keys: pa.Table, others: Sequence[str] = ()) -> list[dict[str, Any] | None]:
    """Return each key's features and `others`, or None if the input has changed or gone, or the key is not unique."""
    found = {}
    with suppress(ShapjobsError):
        found = _inputs(rows, day, keys, others) if rows else {}
    return list(map(found.get, spelled(keys).to_pylist()))


def with_inputs(rows: Input | None, day: Day, explanations: pa.Table) -> list[Row]:
    keys = explanations.select(day.keys)
    date = day.partition.date
    shared = [name for name in Row.__annotations__ if name not in ("key", "date", "attributions", "has_inputs")]
    return [
        Row(
            key=key,
            date=date,
            attributions=_shares(record, day.recipe_of(record["model_id"]).players, inputs or {}),
            has_inputs=inputs is not None,
            **{name: record[name] for name in shared},
        )
        for record, key, inputs in zip(
            explanations.to_pylist(), keys.to_pylist(), inputs_of(rows, day, keys), strict=True
        )
    ]


def _shares(record: dict[str, Any], players: Mapping[str, list[str]], inputs: dict[str, Any]) -> list[Share]:
    if "attributions" in record:
        pairs = [(item["value"], item["std_error"]) for item in record["attributions"]]
    else:
        pairs = [(record[f"shap_{name}"], record[f"std_error_{name}"]) for name in players]
    held = ([inputs.get(column) for column in columns] for columns in players.values())
    values = (each[0] if len(each) == 1 else each for each in held)
    return [Share(name, value, *pair) for name, value, pair in zip(players, values, pairs, strict=True)]


def _is_the_input(rows: Input, day: Day, files: Files) -> bool:
    """Without keys, rows that have moved to other files cannot be found."""
    manifest, identity = day.manifest, input_id(files)
    if identity == manifest.input_id:
        return True
    if manifest.input_columns and not day.settings.input.keys:
        return False
    is_noted = day.store.input_note().same_rows.get(str(day.partition)) == manifest.mark_with(identity)
    return is_noted or rows.has_digest(files, manifest.input_digest, manifest.input_columns)


def _inputs(given: Input, day: Day, wanted: pa.Table, others: Sequence[str]) -> dict[bytes, dict[str, Any]]:
    files = given.files_of(day.partition)
    if not files or not _is_the_input(given, day, files):
        return {}
    dataset = given.dataset(files)
    spec = day.settings.input
    keys = list(spec.output_keys) if spec.keys else []
    features = [name for each in day.manifest.recipes for names in each.players.values() for name in names]
    schema = dataset.schema(dict.fromkeys([*features, *others], "the job reads"))
    given.source.hold(files, [*keys, *schema.names])
    places = _places(dataset, keys, spelled(wanted)) if keys else _by_place(wanted, spelled(wanted))
    found = {}
    for number, file in enumerate(dataset.files):
        rows = [row for name, row in places if name == (file.name or given.root.name)]
        if rows:
            pieces = [Piece(number, min(rows), max(rows) + 1)]
            for table in read_pieces(given.source, dataset.files, pieces, schema, 65_536, with_source=True):
                for record in table.filter(pc.is_in(table[SOURCE.names[1]], pa.array(rows))).to_pylist():
                    found[places[tuple(record[name] for name in SOURCE.names)]] = record
    return found


def _places(dataset: Dataset, keys: Sequence[str], wanted: Column) -> dict[tuple, bytes]:
    """Return the key at each file and row that holds a wanted one. A repeated key cannot say which row is meant."""
    places: dict[tuple, bytes] = {}
    for table in scan(dataset, dataset.schema(dict.fromkeys(keys, "input.keys names")), with_source=True):
        own = spelled(table.select(keys))
        chosen = pc.is_in(own, wanted)
        places |= _by_place(table.select([len(keys), len(keys) + 1]).filter(chosen), own.filter(chosen))
    counts = Counter(places.values())
    return {place: key for place, key in places.items() if counts[key] == 1}


def _by_place(files_and_rows: pa.Table, keys: Column) -> dict[tuple, bytes]:
    places = zip(*(column.to_pylist() for column in files_and_rows.columns), strict=True)
    return dict(zip(places, keys.to_pylist(), strict=True))
