"""What a worker does: read a shard, explain it, write its parts and return a receipt."""

import resource
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import lru_cache
from weakref import WeakValueDictionary

import pyarrow as pa

from shapjobs.batch import process_batch
from shapjobs.errors import JobRefused, RunFailed
from shapjobs.plan import input_schema
from shapjobs.recipe import Prepared, library_versions, thaw
from shapjobs.stopwatch import Stopwatch
from shapjobs.storage.decoding import BATCH_BYTES
from shapjobs.storage.locate import locate
from shapjobs.storage.reader import read_pieces
from shapjobs.storage.records import Counts, Receipt, Recipe, Work
from shapjobs.storage.staging import Staging
from shapjobs.storage.store import Store
from shapjobs.storage.writer import PartWriter

_loading = threading.Lock()  # a worker's threads share one copy of the model and its tables
_offered: WeakValueDictionary[str, Prepared] = WeakValueDictionary()


def offer(prepared: Prepared) -> None:
    """Let workers that are threads of this process use the driver's copy."""
    _offered[_key(prepared.recipe)] = prepared


def run_shard(output: str, folder: str, run_id: str, shard: int, cancelled: Callable[[], bool]) -> Receipt:
    with _loading:
        work = _load_work(folder, run_id)
        prepared = _offered.get(_key(work.recipe)) or _load_recipe(output, _key(work.recipe), work.fits_id)
    staging, watch = Staging(locate(folder)), Stopwatch()
    counts, first_rejection, summary = Counts(), None, None
    writers: dict[str, PartWriter] = {}
    with ExitStack() as open_files:
        for batch in _batches(work, shard, prepared.explainer.solver.batch_rows, watch):
            if cancelled():
                raise InterruptedError("the shard was cancelled")
            try:
                result = process_batch(prepared, batch, work.run_id, watch)
                with watch.timing("summarise"):
                    summary = summary.absorb(result.summary) if summary else result.summary
            except JobRefused as error:  # work has begun, so it is too late to refuse
                raise RunFailed(str(error)) from None
            counts += result.counts
            first_rejection = first_rejection or result.first_rejection
            with watch.timing("write"):
                for name, table in result.tables.items():
                    if len(table):
                        writers.setdefault(name, PartWriter(staging.new_part(name, shard), open_files)).write(table)
            del batch, result  # or they would be held while the next are made
        with watch.timing("write"):
            open_files.close()
    assert summary is not None, "a shard has rows"
    pa.default_memory_pool().release_unused()
    text, summary = summary.to_text(), None
    receipt = Receipt(
        shard=shard,
        counts=counts,
        files={name: writer.stored for name, writer in writers.items() if writer.stored},
        first_rejection=first_rejection,
        summary=text,
        seconds=watch.seconds,
        peak_memory=_peak_memory(),
    )
    staging.leave(receipt)
    return receipt


def _batches(work: Work, shard: int, rows: int, watch: Stopwatch) -> Iterator[pa.Table]:
    root, with_source = locate(work.input_root), not work.recipe.job.input.keys
    size = BATCH_BYTES // len(work.recipe.outputs)  # kept columns are repeated for each
    batches = read_pieces(root, work.files, work.shards[shard], input_schema(work), rows, with_source, size)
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
