"""Does a worker's job: it reads a shard, explains it, writes its parts and returns a receipt."""

import base64
import resource
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from shapjobs.common.log import Log, Stopwatch
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.output.recipes.prepare import library_versions
from shapjobs.output.store.erasures import Erasures
from shapjobs.output.store.key_lists import SecretKey
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import ModelTotals, Receipt, Work
from shapjobs.output.store.staging import Staging
from shapjobs.output.store.writer import PartWriter
from shapjobs.output.tables.day import Day
from shapjobs.pipeline.batches.batch import BatchResult, TotalsByModel
from shapjobs.pipeline.batches.rebuild import Rebuilder
from shapjobs.pipeline.compute.versions import VersionGroup
from shapjobs.sources.dataset import InputFile
from shapjobs.sources.fingerprints import RowDigest
from shapjobs.sources.formats.parquet_rows import BATCH_BYTES
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.registry import reopen_source
from shapjobs.sources.shards import Piece
from shapjobs.storage.locate import locate

MERGED_AT_ONCE, READ_AT_ONCE = 32, 8  # the receipts that one merge task adds up, and that it reads in parallel

_loading = threading.Lock()  # a worker's threads share one copy of a plan


class Address(NamedTuple):
    """Says where a worker finds a day's frozen plan."""

    output: str
    staging: str
    run_id: str  # keeps cached plans apart, since an output that was deleted reuses its folder names


class Finished(NamedTuple):
    """Holds what `run_shard` returns to the driver."""

    name: str  # the receipt's name in staging
    receipt: Receipt  # without its partial sums if `workers_merge`
    was_resumed: bool


def workers_merge(work: Work) -> bool:
    """Say whether workers add up a day's receipts, because there are so many that the driver would be kept busy."""
    return len(work.shards) > MERGED_AT_ONCE


def run_shard(
    address: Address, shard: int, key: SecretKey | None, earlier: Sequence[str], cancelled: Callable[[], bool]
) -> Finished:
    """Explain a shard, unless one of the `earlier` receipts, which an interrupted run has left, is still valid.

    `key` is the secret with which the keys of erased rows were hashed.
    """
    with _loading:
        work = _load_work(address)
    staging = Staging(locate(address.staging))
    for name in earlier:
        receipt = staging.whole_receipt(name)
        # A model can reject rows for a transient reason. So if the day failed, shards with rejected rows are redone.
        if receipt and not (receipt.counts.rejected and staging.has_failed):
            return Finished(name, receipt.without_parts() if workers_merge(work) else receipt, was_resumed=True)
    receipt = _explain_shard(address.output, staging, work, shard, key, cancelled)
    return Finished(
        staging.leave(receipt), receipt.without_parts() if workers_merge(work) else receipt, was_resumed=False
    )


def merge_receipts(address: Address, names: Sequence[str], cancelled: Callable[[], bool]) -> dict[int, ModelTotals]:
    """Add up the named receipts, and return each model's totals by its index among the recipes."""
    with _loading:
        work = _load_work(address)
    staging = Staging(locate(address.staging))
    totals = TotalsByModel(work)
    for start in range(0, len(names), READ_AT_ONCE):
        for receipt in staging.folder.map(staging.receipt, names[start : start + READ_AT_ONCE]):
            totals.add_records(receipt.models)
    return totals.to_records()


def _explain_shard(
    output: str, staging: Staging, work: Work, shard: int, key: SecretKey | None, cancelled: Callable[[], bool]
) -> Receipt:
    """Explain or rebuild a shard batch by batch, write its files to staging, and return its receipt."""
    log = Log(work.job, work.partition, shard)
    watch = Stopwatch()
    log.info("started")
    process, batches, digests = (
        _rebuilding_steps(output, work, shard) if work.rebuilds else _explaining_steps(output, work, shard, key)
    )
    with _ShardOutput(staging, shard, work, watch) as shard_output:
        for batch in _timed(batches, watch):
            try:
                shard_output.add(process(batch, watch))
                if digests:
                    shard_output.digest(batch)
            except JobRefused as error:  # work has begun, so it is too late to refuse
                raise RunFailed(str(error)) from None
            if cancelled():
                raise InterruptedError("the shard was cancelled")
        receipt = shard_output.finish()
    if cancelled():  # another attempt has won, and its day may be published already
        staging.folder.remove_files([f"{table}/{file.name}" for table, file in receipt.files.items()])
        raise InterruptedError("the shard was cancelled")
    log.debug(", ".join(f"{step} {seconds:.3g} s" for step, seconds in watch.seconds.items()))
    return receipt


class _Steps(NamedTuple):
    """Holds a shard's batches and the function that processes one, for explaining or for rebuilding."""

    process: Callable[[Any, Stopwatch], Iterable[tuple[int, BatchResult]]]  # yields (model index, result)
    batches: Iterator[Any]  # input rows to explain, or published rows to rebuild from
    digests: bool = False  # whether this shard adds its rows to the day's digest


def _explaining_steps(output: str, work: Work, shard: int, key: SecretKey | None) -> _Steps:
    with _loading:
        erased = _load_erasures(output, tuple(work.erasures)).on(work.partition, key)
    group = VersionGroup(output, work, shard, erased)
    batches = _read_batches(work, shard, group.batch_rows, with_source=not group.input.keys)
    return _Steps(group.explain, batches, work.digests_rows and group.is_first)


def _rebuilding_steps(output: str, work: Work, shard: int) -> _Steps:
    store = Store(locate(output))
    day = Day(store, store.load_manifest(work.partition, work.generation - 1))
    rebuilder = Rebuilder(day, work.recipes, work.rebuilds)
    return _Steps(lambda rows, _: [(0, rebuilder.rebuild(rows))], rebuilder.batches(shard))


class _ShardOutput(ExitStack):
    """Writes a shard's files. They appear when it is finished, and not at all if the block raises."""

    def __init__(self, staging: Staging, shard: int, work: Work, watch: Stopwatch) -> None:
        super().__init__()
        self._staging = staging
        self._shard = shard
        self._totals = TotalsByModel(work)
        self._wide_columns = work.wide_columns
        self._watch = watch
        self._writers: dict[str, PartWriter] = {}
        self._digest = RowDigest()
        self._first_rejection: str | None = None

    def add(self, results: Iterable[tuple[int, BatchResult]]) -> None:
        """Add one batch's results. Its models' rows are written together, so that many models make no small files."""
        by_table: dict[str, list[pa.Table]] = {}
        for model, result in results:
            with self._watch.timing("summarise"):
                self._totals[model].add(result.counts, result.parts, result.method)
            self._first_rejection = self._first_rejection or result.first_rejection
            for name, rows in result.rows.items():
                if len(rows):
                    by_table.setdefault(name, []).append(self._in_common_columns(name, rows))
        with self._watch.timing("write"):
            for name, pieces in by_table.items():
                new = PartWriter(self._staging.new_part(name, self._shard), self)
                self._writers.setdefault(name, new).write(pa.concat_tables(pieces))

    def _in_common_columns(self, table: str, rows: pa.Table) -> pa.Table:
        """Give rows the columns of all the day's models.

        In the wide layout, a feature that their model lacks is null.
        """
        if table != "explanations" or not self._wide_columns:
            return rows
        present, nulls = set(rows.column_names), pa.nulls(len(rows), pa.float32())
        return pa.table({name: rows[name] if name in present else nulls for name in self._wide_columns})

    def digest(self, rows: pa.Table) -> None:
        with self._watch.timing("read"):
            self._digest += RowDigest.of(rows)

    def finish(self) -> Receipt:
        with self._watch.timing("write"):
            self.close()
        pa.default_memory_pool().release_unused()
        return Receipt(
            shard=self._shard,
            models=self._totals.to_records(),
            row_hashes=self._digest.total,
            files={name: writer.stored for name, writer in self._writers.items() if writer.stored},
            first_rejection=self._first_rejection,
            seconds=self._watch.seconds,
            peak_memory=_peak_memory(),
        )


def _read_batches(work: Work, shard: int, batch_rows: int, with_source: bool) -> Iterator[pa.Table]:
    source = reopen_source(work.input_root, work.input_notes)
    schema = _schema(work)
    pieces = [Piece(*piece) for piece in work.shards[shard]]
    files = {piece.file: InputFile(*work.files[piece.file]) for piece in pieces}
    batch_bytes = BATCH_BYTES // len(work.recipes[0].outputs)  # kept columns are repeated for each output
    return read_pieces(source, files, pieces, schema, batch_rows, with_source, batch_bytes)


def _timed(batches: Iterator[Any], watch: Stopwatch) -> Iterator[Any]:
    """Yield the batches, and count the time taken to fetch each as reading."""
    while True:
        with watch.timing("read"):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def _schema(work: Work) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(work.input_schema)))


@lru_cache(maxsize=1)
def _load_erasures(output: str, names: tuple[str, ...]) -> Erasures:
    return Erasures.load(Store(locate(output)), names)


@lru_cache(maxsize=4)
def _load_work(address: Address) -> Work:
    """Load a day's frozen plan, and refuse it if this worker's library versions differ from the driver's."""
    try:
        work = Staging(locate(address.staging)).work()
    except FileNotFoundError:
        raise JobRefused(
            f"a worker cannot see {address.staging}. Input and output must be on storage that every worker shares."
        ) from None
    installed = library_versions(*work.versions)
    if installed != work.versions:
        raise JobRefused(f"a worker has {installed}, but the driver has {work.versions}. Install the same on both.")
    return work


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
