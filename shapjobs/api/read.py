"""Defines `shapjobs.read` and `shapjobs.load`, which read published rows back into Python."""

import datetime as dt
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from shapjobs.api.explanation import Explanation
from shapjobs.api.published_rows import ModelDay, explanation_of, find_rows, refuse_several_games
from shapjobs.common.partition import AsOf, Partition, as_of_in_words, parsed_as_of
from shapjobs.config.data import InputSpec
from shapjobs.config.load import JobSource, load_job
from shapjobs.errors import JobRefused, listed, storage_faults
from shapjobs.output.store.layout import Store
from shapjobs.output.tables.key_search import Wanted
from shapjobs.output.tables.published import absent_keys, partitions_in, read_days, read_table
from shapjobs.storage.locate import locate


def read(
    output_path: JobSource,
    date: dt.date | str | None = None,
    *,
    table: str = "explanations",
    columns: Sequence[str] | None = None,
    keys: Mapping[str, Any] | None = None,
    as_of: dt.datetime | str | None = None,
) -> pa.Table:
    """Return a published table as Arrow. It never mixes a day's old rows with its new ones.

    output_path: the job's `output.path`, or the job file.
    date: a day, a month such as "2026-11", a year or "FROM..TO". The default is every day.
    table, columns: any output table, and some of its columns.
    keys: a value or a list of values for some key columns, as in {"id": [7, 61]}. A row must match in each of them.
    as_of: a time, for the rows that were published then, or "first" for each key's earliest rows in its day. Rows that
        have been erased or have expired are left out.
    """
    with storage_faults():
        store, wanted, when = _open_output(output_path)[0], _parse_keys(keys), parsed_as_of(as_of)
        partitions = partitions_in(store, date)
        with_keys = None if columns is None else list(dict.fromkeys([*columns, *wanted]))
        lines = read_table(store, table, partitions, wanted, with_keys, when)
        lacking = absent_keys(wanted, lines)
        # An explained row may have no lines in a table such as `reasons`, so look for such keys in `explanations`.
        if lacking and table != "explanations" and set(lacking) <= _key_names(store, partitions):
            lacking = _never_explained(store, partitions, lacking, when)
        _refuse_absent_keys(store, lacking, _during(date, when))
    if absent := sorted(set(columns or ()) - set(lines.column_names)):
        raise JobRefused(f"the table {table} has no column {absent[0]!r}.")
    return lines if columns is None else lines.drop_columns([name for name in wanted if name not in columns])


def load(
    job: JobSource,
    date: dt.date | str | None = None,
    *,
    keys: Mapping[str, Any] | None = None,
    as_of: dt.datetime | str | None = None,
    version: str | None = None,
    output: str | None = None,
) -> Explanation:
    """Return published rows as an `Explanation`, with their inputs and their reasons.

    `job` is a job file or mapping. An output folder will do too, but then only `input.keep_features` gives the inputs.
    `date`, `keys` and `as_of` are as for `read`. `version` picks one value of `model.version_column`, and `output` one
    class or target.

    Raises JobRefused if the rows come from different models, fills or players, since those cannot be compared.
    """
    with storage_faults():
        (store, spec), wanted, when = _open_output(job), _parse_keys(keys), parsed_as_of(as_of)
        partitions = partitions_in(store, date)
        version = None if version is None else str(version)
        pieces = [piece for day in read_days(store, partitions, partial(find_rows, wanted), when) for piece in day]
        lacking = absent_keys(wanted, _key_columns(pieces, wanted)) if pieces else wanted
        _refuse_absent_keys(store, lacking, _during(date, when))
        if not pieces:
            raise JobRefused(f"{store.root}: no rows are published{_during(date, when)}, or they have expired.")
        refuse_several_games([(piece.day, piece.rows.recipe) for piece in pieces], version)
        chosen = [piece for piece in pieces if version in (None, piece.rows.recipe.version)]
        return explanation_of(chosen, wanted, spec, None if output is None else str(output))


def _open_output(source: JobSource) -> tuple[Store, InputSpec | None]:
    """Return the store, and the job's `input` section if `source` is a job and not an output folder."""
    if isinstance(source, Mapping) or Path(source).is_file() or os.fspath(source).endswith((".yaml", ".yml")):
        job = load_job(source)
        return Store(locate(job.output.path)), job.input
    return Store(locate(source)), None


def _parse_keys(keys: Mapping[str, Any] | None) -> Wanted:
    if not isinstance(keys, Mapping | None):
        raise JobRefused('`keys` maps a column to its values, as in {"id": [7, 61]}.')
    wanted = {name: _as_list(values) for name, values in (keys or {}).items()}
    if empty := [name for name, values in wanted.items() if not values]:
        raise JobRefused(f"`keys` lists no value for {empty[0]!r}.")
    return wanted


def _as_list(values: Any) -> list[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return list(values)
    values = values.tolist() if hasattr(values, "tolist") else values
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str | bytes) else [values]


def _key_names(store: Store, partitions: Sequence[Partition]) -> set[str]:
    return set(*read_days(store, partitions[-1:], lambda day: day.keys))


def _key_columns(pieces: Sequence[ModelDay], wanted: Wanted) -> pa.Table:
    return pa.concat_tables([piece.rows.lines.select(list(wanted)) for piece in pieces], promote_options="permissive")


def _never_explained(store: Store, partitions: Sequence[Partition], keys: Wanted, as_of: AsOf) -> Wanted:
    """Return, for each key column, the wanted values that no explained row has."""
    absent: dict[str, Sequence[Any]] = {}
    for name, values in keys.items():
        explained = read_table(store, "explanations", partitions, {name: values}, [name], as_of)
        absent |= absent_keys({name: values}, explained)
    return absent


def _refuse_absent_keys(store: Store, absent: Wanted, during: str) -> None:
    for name, values in absent.items():
        raise JobRefused(f"{store.root}: no explained row has {name} {listed(values)}{during}.")


def _during(period: object, as_of: AsOf) -> str:
    """Return the end of a message that names the period and the `as_of`, if there are any."""
    return (f" in {period}" if period else "") + as_of_in_words(as_of)
