"""What a worker does: read a shard, explain it, write its parts and return a receipt."""

import base64
import resource
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache, partial
from weakref import WeakValueDictionary

import pyarrow as pa

from shapjobs.common.log import Log
from shapjobs.common.stopwatch import Stopwatch
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.filesystem.locate import locate
from shapjobs.pipeline.batch import BatchResult, Rebuilder, Totals, explain_batch, merged_tables
from shapjobs.pipeline.lineup import Lineup
from shapjobs.pipeline.prepare import Prepared, library_versions, thaw
from shapjobs.sources.dataset import InputFile
from shapjobs.sources.parquet_rows import BATCH_BYTES
from shapjobs.sources.reader import read_pieces
from shapjobs.sources.registry import reopen_source
from shapjobs.sources.shards import Piece
from shapjobs.sources.versions import RowDigest
from shapjobs.store.erasures import Erasures
from shapjobs.store.key_lists import Key
from shapjobs.store.layout import Store
from shapjobs.store.records import Receipt, Recipe, Work
from shapjobs.store.staging import Staging
from shapjobs.store.writer import PartWriter
from shapjobs.tables.base import MergedTable

REBUILT_ROWS = 65_536

_loading = threading.Lock()  # a worker's threads share one copy of the model and its tables
_recent: deque[dict[tuple, Prepared]] = deque(maxlen=2)
_offered: WeakValueDictionary[str, Prepared] = WeakValueDictionary()


def offer(prepared: Prepared) -> None:
    """Let workers in this process use the driver's copy."""
    _offered[_key(prepared.recipe)] = prepared


def run_shard(
    output: str, folder: str, run_id: str, shard: int, key: Key | None, cancelled: Callable[[], bool]
) -> Receipt:
    with _loading:
        work = _load_work(folder, run_id)
    log, watch, staging = Log(work.job, work.partition, shard), Stopwatch(), Staging(locate(folder))
    log.info("started")
    if work.rebuilds:
        process: Callable[[pa.Table, Stopwatch], BatchResult] = Rebuilder(work.recipe, work.rebuilds)
        merged, batches = {}, _batches(work, shard, REBUILT_ROWS, False, watch)
    else:
        with _loading:
            lineup, erased = _lineup(output, work), _erasures(output, tuple(work.erasures)).on(work.partition, key)
        process, merged = partial(explain_batch, lineup, erased, work.run_id), merged_tables(lineup.lead.tables)
        rows = min(each.explainer.solver.batch_rows for each in lineup.members.values())
        batches = _batches(work, shard, rows, not lineup.lead.input.keys, watch)
    with _ShardOutput(staging, shard, merged, watch) as written:
        for batch in batches:
            if cancelled():
                raise InterruptedError("the shard was cancelled")
            try:
                written.add(process(batch, watch))
                if work.digests_rows:
                    written.digest(batch)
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
        self._staging, self._shard, self._totals, self._watch = staging, shard, Totals(merged), watch
        self._writers: dict[str, PartWriter] = {}
        self._digest = RowDigest()
        self._first_rejection: str | None = None

    def add(self, result: BatchResult) -> None:
        self._first_rejection = self._first_rejection or result.first_rejection
        with self._watch.timing("summarise"):
            self._totals.add(result.parts, result.counts)
        with self._watch.timing("write"):
            for name, rows in result.rows.items():
                if len(rows):
                    new = PartWriter(self._staging.new_part(name, self._shard), self)
                    self._writers.setdefault(name, new).write(rows)

    def digest(self, rows: pa.Table) -> None:
        with self._watch.timing("read"):
            self._digest += RowDigest.of(rows)

    def finish(self) -> Receipt:
        with self._watch.timing("write"):
            self.close()
        pa.default_memory_pool().release_unused()
        return Receipt(
            shard=self._shard,
            by_version=self._totals.counts,
            row_hashes=self._digest.total,
            files={name: writer.stored for name, writer in self._writers.items() if writer.stored},
            first_rejection=self._first_rejection,
            parts=self._totals.to_text(),
            seconds=self._watch.seconds,
            peak_memory=_peak_memory(),
        )


def _batches(work: Work, shard: int, rows: int, with_source: bool, watch: Stopwatch) -> Iterator[pa.Table]:
    source, schema = reopen_source(work.input_root, work.input_notes), _schema(work)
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


def _schema(work: Work) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(work.input_schema)))


def _lineup(output: str, work: Work) -> Lineup:
    """A worker keeps the models of its last two plans."""
    wanted = [(output, _key(recipe), work.fits_ids[version]) for version, recipe in work.recipe.members.items()]
    held = {key: each for plan in _recent for key, each in plan.items()}
    members = {key: _offered.get(key[1]) or held.get(key) or _load_recipe(*key) for key in wanted}
    loaded = {key: each for key, each in members.items() if key[1] not in _offered}
    if loaded and (not _recent or loaded.keys() != _recent[-1].keys()):
        _recent.append(loaded)
    return Lineup.of(members.values())


@lru_cache(maxsize=1)
def _erasures(output: str, names: tuple[str, ...]) -> Erasures:
    return Erasures.load(Store(locate(output)), names)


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


def _load_recipe(output: str, recipe: str, fits_id: str | None) -> Prepared:
    prepared = thaw(Recipe.model_validate_json(recipe), Store(locate(output)).frozen, fits_id)
    _ = prepared.explainer
    return prepared


def _key(recipe: Recipe) -> str:
    return recipe.model_dump_json(by_alias=True)


def _peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
