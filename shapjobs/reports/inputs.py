"""Reads the inputs of published rows from the table `inputs`, or else from the job's input if that is unchanged."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapjobs.common.columns import Column
from shapjobs.config.data import InputSpec
from shapjobs.errors import ShapjobsError
from shapjobs.output.store.keys import encode_keys
from shapjobs.output.store.records import Recipe
from shapjobs.output.tables.day import Day
from shapjobs.output.tables.rows import INPUTS
from shapjobs.sources.dataset import Dataset
from shapjobs.sources.fingerprints import input_id
from shapjobs.sources.input import Input, open_input
from shapjobs.sources.listing import Files
from shapjobs.sources.reader import SOURCE, read_pieces, scan
from shapjobs.sources.shards import Piece

FEW_KEYS = 2000  # for more, it is quicker to read all rows than to search for them


class KnownInputs(NamedTuple):
    """Holds the inputs of some published rows, as far as they could be found."""

    table: pa.Table  # with a row for each key that was asked for, and nulls where its inputs are not known
    is_known: np.ndarray

    def records(self) -> list[dict | None]:
        rows = self.table.to_pylist() if self.is_known.any() else [None] * len(self.is_known)
        return [row if known else None for row, known in zip(rows, self.is_known, strict=True)]


def input_if_there(spec: InputSpec) -> Input | None:
    """Open the job's input, or return None. What is published can be shown without it."""
    with suppress(ShapjobsError):
        return open_input(spec)
    return None


def inputs_of(
    source: Input | None, day: Day, recipe: Recipe, keys: pa.Table, others: Sequence[str] = ()
) -> KnownInputs:
    """Look up the players' columns for the rows of one model that have these keys.

    `others` names further columns to return. Those are left out where the table `inputs` serves, or with
    players.after_step.
    """
    with suppress(ShapjobsError):
        if recipe.settings.get("players", {}).get("after_step"):
            return _after_the_step(source, day, recipe, keys)
        features = [name for names in recipe.players.values() for name in names]
        return _look_up_inputs(source, day, keys, features, others)
    return _unknown(len(keys))


def _unknown(count: int) -> KnownInputs:
    return KnownInputs(pa.table({}), np.zeros(count, np.bool_))


def _look_up_inputs(
    source: Input | None, day: Day, keys: pa.Table, features: Sequence[str], others: Sequence[str]
) -> KnownInputs:
    """Read the inputs from the table `inputs` if the day has it, or else from unchanged input files."""
    if day.is_whole(INPUTS):
        return _from_inputs_table(day, keys)
    files = source.files_of(day.partition) if source else {}
    if source and files and _input_is_unchanged(source, day, files):
        return _from_input_files(source, day, files, keys, [*features, *others])
    return _unknown(len(keys))


def _after_the_step(source: Input | None, day: Day, recipe: Recipe, keys: pa.Table) -> KnownInputs:
    """Pass the inputs through the first steps of the day's frozen pipeline."""
    from shapjobs.output.recipes.prepare import load_recipe  # slow to import

    explainer = load_recipe(recipe, day.store.frozen).explainer
    table, is_known = _look_up_inputs(source, day, keys, explainer.whole.features, others=())
    if not is_known.any():
        return _unknown(len(keys))
    rows = table.filter(is_known).select(explainer.whole.features)
    if explainer.valid_row is not None and day.is_whole(INPUTS):  # that table has only floats and texts
        with suppress(pa.ArrowException):
            rows = rows.cast(explainer.valid_row.select(rows.column_names).schema)
    return KnownInputs(explainer.played(rows).take(pa.array(np.cumsum(is_known) - 1, mask=~is_known)), is_known)


def _unique_positions(wanted: Column, found: Column) -> Column:
    """Return each wanted key's index in `found`, or null unless it occurs there exactly once."""
    distinct, counts = pc.value_counts(found).flatten()
    return pc.if_else(pc.is_in(wanted, distinct.filter(pc.equal(counts, 1))), pc.index_in(wanted, found), None)


def _from_inputs_table(day: Day, keys: pa.Table) -> KnownInputs:
    """Look the keys up in the table `inputs`, in which each row has a list of {feature, number, text}."""
    first = keys.column_names[0]
    lines = day.find(INPUTS, {first: list(keys[first].unique())} if len(keys) <= FEW_KEYS else {})
    assert lines is not None
    lines = lines.filter(pc.is_in(encode_keys(lines.select(day.keys)), encode_keys(keys)))
    wanted, found = encode_keys(keys), encode_keys(lines.select(day.keys))
    # This table is in the order of `explanations`, so where the keys agree line by line, even repeated keys match.
    positions = pa.chunked_array([np.arange(len(keys))]) if wanted.equals(found) else _unique_positions(wanted, found)
    is_known = positions.is_valid().to_numpy()
    if not is_known.any():
        return _unknown(len(keys))
    lists = lines[INPUTS].take(positions.drop_null())
    items, names = pc.list_flatten(lists), [item["feature"] for item in lists[0].as_py()]
    starts = pa.array((np.cumsum(is_known) - 1) * len(names), mask=~is_known)
    columns = []
    for feature in range(len(names)):
        cells = items.take(pc.add(starts, feature))
        numbers, texts = pc.struct_field(cells, "number"), pc.struct_field(cells, "text")
        columns.append(texts if texts.null_count < numbers.null_count == len(numbers) else numbers)
    return KnownInputs(pa.table(columns, names), is_known)


def _input_is_unchanged(source: Input, day: Day, files: Files) -> bool:
    """Say whether these files hold the rows that were explained. Without keys, rows must also be where they were."""
    manifest, identity = day.manifest, input_id(files)
    if identity == manifest.input_id:
        return True
    if manifest.input_columns and not day.settings.input.keys:
        return False
    is_noted = day.store.input_note().same_rows.get(str(day.partition)) == manifest.mark_with(identity)
    return is_noted or source.has_digest(files, manifest.input_digest, manifest.input_columns)


def _from_input_files(source: Input, day: Day, files: Files, keys: pa.Table, columns: Sequence[str]) -> KnownInputs:
    """Look the keys up in the day's input files. Where few rows are wanted, locate them before reading them."""
    dataset, spec, wanted = source.dataset(files), day.settings.input, encode_keys(keys)
    key_names = list(spec.output_keys)
    schema = dataset.schema(dict.fromkeys([*columns, *(key_names if spec.keys else ())], "the job reads"))
    source.source.hold(files, schema.names)
    if dataset.rows <= max(2 * len(keys), FEW_KEYS):
        tables = scan(dataset, schema, with_source=True)
    else:
        locations = _find_keys(dataset, key_names, wanted) if spec.keys else keys.rename_columns(SOURCE.names)
        tables = read_pieces(
            source.source, dataset.files, _pieces_with(dataset, locations), schema, batch_rows=65_536, with_source=True
        )
    matches = [table.filter(pc.is_in(encode_keys(table.select(key_names)), wanted)) for table in tables]
    if not matches:
        return _unknown(len(keys))
    rows = pa.concat_tables(matches)
    positions = _unique_positions(wanted, encode_keys(rows.select(key_names)))
    return KnownInputs(rows.select(list(dict.fromkeys(columns))).take(positions), positions.is_valid().to_numpy())


def _find_keys(dataset: Dataset, key_names: Sequence[str], wanted: Column) -> pa.Table:
    """Return the file and the row of each input row that has one of the keys."""
    tables = scan(dataset, dataset.schema(dict.fromkeys(key_names, "input.keys names")), with_source=True)
    found = (table.filter(pc.is_in(encode_keys(table.select(key_names)), wanted)) for table in tables)
    return pa.concat_tables([SOURCE.empty_table(), *(table.select(SOURCE.names) for table in found)])


def _pieces_with(dataset: Dataset, locations: pa.Table) -> list[Piece]:
    """Return a piece for each file in `locations`, from the first to the last of its rows that are listed there."""
    file_column, row_column = SOURCE.names
    ends = locations.group_by(file_column).aggregate([(row_column, "min"), (row_column, "max")]).to_pylist()
    stretches = {line[file_column]: (line[f"{row_column}_min"], line[f"{row_column}_max"] + 1) for line in ends}
    names = (file.name or dataset.root.name for file in dataset.files)
    return [Piece(number, *stretches[name]) for number, name in enumerate(names) if name in stretches]
