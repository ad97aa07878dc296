"""What a worker does: read a shard, explain it, write its parts and return a receipt."""

import base64
import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from typing import Any
from weakref import WeakValueDictionary

import pyarrow as pa

from shapjobs.common.log import Log
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.batch import BatchResult, Rebuilder, explain_batch, merged_tables
from shapjobs.pipeline.prepare import Prepared, library_versions, thaw
from shapjobs.sources.dataset import InputFile
from shapjobs.sources.parquet_rows import BATCH_BYTES
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.registry import reopen_source
from shapjobs.sources.shards import Piece
from shapjobs.store.layout import Store
from shapjobs.store.records import Counts, Receipt, Recipe, Work
from shapjobs.store.staging import Staging
from shapjobs.store.writer import PartWriter
from shapjobs.tables.base import MergedTable

REBUILT_ROWS = 65_536

_loading = threading.Lock()  # a worker's threads share one copy of the model and its tables
_offered: WeakValueDictionary[str, Prepared] = WeakValueDictionary()


def offer(prepared: Prepared) -> None:
    """Let workers in this process use the driver's copy."""
    _offered[_key(prepared.recipe)] = prepared


def run_shard(output: str, folder: str, run_id: str, shard: int, cancelled: Callable[[], bool]) -> Receipt:
    with _loading:
        work = _load_work(folder, run_id)
    log, watch, staging = Log(work.job, work.partition, shard), Stopwatch(), Staging(locate(folder))
    log.info("started")
    if work.rebuilds:
        process: Callable[[pa.Table, Stopwatch], BatchResult] = Rebuilder(work.recipe, work.rebuilds)
        merged, batches = {}, _batches(work, shard, REBUILT_ROWS, False, watch)
    else:
        with _loading:
            prepared = _offered.get(_key(work.recipe)) or _load_recipe(output, _key(work.recipe), work.fits_id)
        process, merged = partial(explain_batch, prepared, work.run_id), merged_tables(prepared.tables)
        batches = _batches(work, shard, prepared.explainer.solver.batch_rows, not prepared.input.keys, watch)
    with _ShardOutput(staging, shard, merged, watch) as written:
        for batch in batches:
            if cancelled():
                raise InterruptedError("the shard was cancelled")
            try:
                written.add(process(batch, watch))
            except JobRefused as error:  # work has begun, so it is too late to refuse
                raise RunFailed(str(error)) from None
        receipt = written.finish()
    staging.leave(receipt)
    log.debug(", ".join(f"{step} {seconds:.3g} s" for step, seconds in watch.seconds.items()))
    return receipt


class _ShardOutput(ExitStack):
    """Its files appear when it is finished, and not at all if the block raises."""

    def __init__(self, staging: Staging, shard: int, merged: dict[str, MergedTable], watch: Stopwatch) -> None:
        super().__init__()
        self._staging, self._shard, self._merged, self._watch = staging, shard, merged, watch
        self._writers: dict[str, PartWriter] = {}
        self._parts: dict[str, Any] = {}
        self._counts = Counts()
        self._first_rejection: str | None = None

    def add(self, result: BatchResult) -> None:
        self._counts += result.counts
        self._first_rejection = self._first_rejection or result.first_rejection
        with self._watch.timing("summarise"):
            for name, part in result.parts.items():
                self._parts[name] = self._merged[name].merge(self._parts[name], part) if name in self._parts else part
        with self._watch.timing("write"):
            for name, rows in result.rows.items():
                if len(rows):
                    new = PartWriter(self._staging.new_part(name, self._shard), self)
                    self._writers.setdefault(name, new).write(rows)

    def finish(self) -> Receipt:
        with self._watch.timing("write"):
            self.close()
        pa.default_memory_pool().release_unused()
        return Receipt(
            shard=self._shard,
            counts=self._counts,
            files={name: writer.stored for name, writer in self._writers.items() if writer.stored},
            first_rejection=self._first_rejection,
            parts={name: table.to_text(self._parts.pop(name)) for name, table in self._merged.items()},
            seconds=self._watch.seconds,
            peak_memory=_peak_memory(),
        )


def _batches(work: Work, shard: int, rows: int, with_source: bool, watch: Stopwatch) -> Iterator[pa.Table]:
    source = reopen_source(work.input_format, work.input_root)
    schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(work.input_schema)))
    pieces = [Piece(*piece) for piece in work.shards[shard]]
    files = {piece.file: InputFile(*work.files[piece.file]) for piece in pieces}
    size = BATCH_BYTES // len(work.recipe.outputs)  # kept columns are repeated for each
    batches = read_pieces(source, files, pieces, schema, rows, with_source, size)
    while True:
        with watch.timing("read"):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


@lru_cache(maxsize=4)
def _load_work(folder: str, run_id: str) -> Work:
    """`run_id` is in the cache's key because an output that was deleted uses its folder names again."""
    try:
        work = Staging(locate(folder)).work()
    except FileNotFoundError:
        raise JobRefused(
            f"a worker cannot see {folder}. Input and output must be on storage that every worker shares."
        ) from None
    if (found := library_versions(*work.versions)) != work.versions:
        raise JobRefused(f"a worker has {found}, but the driver has {work.versions}. Install the same on both.")
    return work


@lru_cache(maxsize=2)
def _load_recipe(output: str, recipe: str, fits_id: str | None) -> Prepared:
    prepared = thaw(Recipe.model_validate_json(recipe), Store(locate(output)).frozen, fits_id)
    _ = prepared.explainer
    return prepared


def _key(recipe: Recipe) -> str:
    return recipe.model_dump_json(by_alias=True)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
