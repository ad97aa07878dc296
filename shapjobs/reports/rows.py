"""Find published rows, and the inputs from which they were made."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from shapjobs.common.columns import as_scalar, decoded
from shapjobs.config.data import InputSpec
from shapjobs.config.settings import Settings
from shapjobs.errors import JobRefused, ShapjobsError
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import SOURCE, read_pieces, scan
from shapjobs.sources.shards import Piece
from shapjobs.sources.sql.input import open_input
from shapjobs.store.layout import Store
from shapjobs.store.published import read_part
from shapjobs.store.records import Manifest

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


def find(store: Store, manifest: Manifest, table: str, wanted: Mapping[str, str]) -> pa.Table | None:
    """The rows whose columns hold these values, given as text."""
    parts = (
        read_part(store, manifest, table, file, partial(_matches, wanted)) for file in manifest.tables.get(table, [])
    )
    found = [piece for part in parts for piece in part]
    return pa.concat_tables(found) if found else None


def _matches(wanted: Mapping[str, str], file: pq.ParquetFile) -> list[pa.Table]:
    found = []
    for group in range(file.num_row_groups):
        if not _may_hold(file, group, *next(iter(wanted.items()))):
            continue
        keys = file.read_row_group(group, list(wanted), use_threads=False)
        tests = (pc.equal(_stored(keys[name]), _as_key(text, name, keys[name].type)) for name, text in wanted.items())
        chosen = np.all([test.fill_null(False).to_numpy() for test in tests], axis=0)
        if chosen.any():
            found.append(file.read_row_group(group).filter(chosen))
    return found


def _may_hold(file: pq.ParquetFile, group: int, name: str, text: str) -> bool:
    """By the statistics of a first column of whole numbers or of text, as most keys are."""
    column = file.metadata.row_group(group).column(0)
    if column.path_in_schema != name or (known := column.statistics) is None or not known.has_min_max:
        return True
    low, high = known.min, known.max
    if type(low) is int and text.isascii() and text.isdigit():
        return low <= int(text) <= high
    return not isinstance(low, str) or low <= text <= high


def _stored(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow compares no extension types, such as the UUID."""
    return decoded(column.cast(getattr(column.type, "storage_type", column.type)))


def _as_key(text: str, name: str, kind: pa.DataType) -> pa.Scalar:
    try:
        is_uuid = getattr(kind, "extension_name", None) == "arrow.uuid"
        return pa.scalar(UUID(text).bytes, kind.storage_type) if is_uuid else as_scalar(text, name, kind)
    except ValueError:
        raise JobRefused(f"{text!r} is not a UUID, which column {name!r} holds.") from None


def spread(store: Store, manifest: Manifest, name: str) -> pa.Table:
    """A few row groups of a table, spread over the day."""
    random = np.random.default_rng(0)
    files = [file for file in manifest.tables[name] if file.rows]
    places = np.unique(np.linspace(0, len(files) - 1, SAMPLED_PARTS * len(manifest.recipes)).astype(int))

    def one_group(file: pq.ParquetFile) -> pa.Table:
        return file.read_row_group(int(random.integers(file.num_row_groups)))

    if not files:
        return read_part(store, manifest, name, manifest.tables[name][0])
    return pa.concat_tables(read_part(store, manifest, name, files[place], one_group) for place in places)


def input_if_there(spec: InputSpec) -> Input | None:
    """What is published can be shown without it."""
    with suppress(ShapjobsError):
        return open_input(spec)
    return None


def keys_of(manifest: Manifest, explanations: pa.Table) -> list[dict[str, Any]]:
    return explanations.select(
        list(Settings.from_stored(manifest.recipe.settings).input.output_keys.values())
    ).to_pylist()


def inputs_of(
    store: Store, rows: Input | None, manifest: Manifest, keys: list[dict[str, Any]], others: Sequence[str] = ()
) -> list[dict[str, Any] | None]:
    """Each key's features and `others`. None if the input has changed or gone since, or the key is not unique."""
    wanted = [tuple(key.values()) for key in keys]
    found = {}
    with suppress(ShapjobsError):
        found = _inputs(store, rows, manifest, wanted, others) if rows else {}
    return list(map(found.get, wanted))


def with_inputs(store: Store, rows: Input | None, manifest: Manifest, explanations: pa.Table) -> list[Row]:
    players = {member.row_model_id: member.players for member in manifest.recipes}
    keys = keys_of(manifest, explanations)
    date = manifest.partition.date
    shared = [name for name in Row.__annotations__ if name not in ("key", "date", "attributions", "has_inputs")]
    return [
        Row(
            key=key,
            date=date,
            attributions=_shares(record, players[record["model_id"]], inputs or {}, date),
            has_inputs=inputs is not None,
            **{name: record[name] for name in shared},
        )
        for record, key, inputs in zip(
            explanations.to_pylist(), keys, inputs_of(store, rows, manifest, keys), strict=True
        )
    ]


def _shares(
    record: dict[str, Any], players: Mapping[str, list[str]], inputs: dict[str, Any], date: dt.date | None
) -> list[Share]:
    if "attributions" in record:
        pairs = [(item["value"], item["std_error"]) for item in record["attributions"]]
    else:
        pairs = [(record[f"shap_{name}"], record[f"std_error_{name}"]) for name in players]
    held = ([inputs.get(column) for column in columns] for columns in players.values())
    values = (each[0] if len(each) == 1 else each for each in held)
    return [Share(name, value, *pair) for name, value, pair in zip(players, values, pairs, strict=True)]


def _is_the_input(store: Store, rows: Input, manifest: Manifest, files: Files) -> bool:
    """Without keys, rows that have moved to other files cannot be found."""
    if input_id(files) == manifest.input_id:
        return True
    if manifest.input_columns and not Settings.from_stored(manifest.recipe.settings).input.keys:
        return False
    return input_id(files) == store.same_input(manifest) or rows.has_digest(
        files, manifest.input_digest, manifest.input_columns
    )


def _inputs(
    store: Store, given: Input, manifest: Manifest, wanted: list[tuple], others: Sequence[str]
) -> dict[tuple, dict[str, Any]]:
    source = given.source
    root = given.root
    files = given.files_of(manifest.partition)
    if not files or not _is_the_input(store, given, manifest, files):
        return {}
    dataset = given.dataset(files)
    keys = Settings.from_stored(manifest.recipe.settings).input.keys
    features = [name for each in manifest.recipes for names in each.players.values() for name in names]
    schema = dataset.schema(dict.fromkeys([*features, *others], "the job reads"))
    source.hold(files, [*keys, *schema.names])
    places = _places(dataset, keys, wanted) if keys else {key: key for key in wanted}
    found = {}
    for number, file in enumerate(dataset.files):
        rows = [row for name, row in places if name == (file.name or root.name)]
        if rows:
            pieces = [Piece(number, min(rows), max(rows) + 1)]
            for table in read_pieces(source, dataset.files, pieces, schema, 65_536, with_source=True):
                for record in table.filter(pc.is_in(table[SOURCE.names[1]], pa.array(rows))).to_pylist():
                    found[places[tuple(record[name] for name in SOURCE.names)]] = record
    return found


def _places(dataset: Dataset, keys: Sequence[str], wanted: list[tuple]) -> dict[tuple, tuple]:
    """The key at each file and row that holds a wanted one. A repeated key cannot say which row is meant."""
    places = {}
    asked = {tuple(map(_without_zone, key)): key for key in wanted}
    for table in scan(dataset, dataset.schema(dict.fromkeys(keys, "input.keys names")), with_source=True):
        first = _stored(table[keys[0]])
        firsts = pa.array([key[0].bytes if isinstance(key[0], UUID) else key[0] for key in asked], first.type)
        for record in table.filter(pc.is_in(first, firsts)).to_pylist():
            key = tuple(_without_zone(record[name]) for name in keys)
            if key in asked:
                places[tuple(record[name] for name in SOURCE.names)] = asked[key]
    counts = Counter(places.values())
    return {place: key for place, key in places.items() if counts[key] == 1}


def _without_zone(value: Any) -> Any:
    """An INT96 time has one in the output, and none as the input is read."""
    zoned = isinstance(value, dt.datetime) and value.tzinfo
    return value.astimezone(dt.UTC).replace(tzinfo=None) if zoned else value
