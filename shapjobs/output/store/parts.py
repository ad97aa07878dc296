"""Reads a published file, whether it is still in staging, in its table or already in the history."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.errors import Damaged, Interrupted, gist
from shapjobs.output.store.damage import staged
from shapjobs.output.store.layout import Store
from shapjobs.output.store.records import Manifest, StoredFile

Steps = Callable[[pq.ParquetFile], Sequence[Callable[[], Any]]]
"""Lists the reads to make of an open file."""


def read_part(
    store: Store, manifest: Manifest, table: str, file: StoredFile, read: Callable[[Any], Any] = pq.ParquetFile.read
) -> Any:
    """Return what `read` gives for one published file."""
    (content,) = read_in_steps(store, manifest, table, file, lambda parquet: [partial(read, parquet)])
    return content


def read_in_steps(
    store: Store, manifest: Manifest, table: str, file: StoredFile, steps: Steps, hashed: bool = False
) -> Iterator[Any]:
    """Yield the result of each step. If the file moves meanwhile, the remaining steps read it where it now is.

    A file moves from staging to its table and then to the history, so looking in this order cannot miss it. With
    `hashed`, the file's hash is checked before the first step.
    """
    installed = store.table(table, manifest.partition) / file.name
    replaced = store.history(manifest.partition) / table / file.name
    done = 0
    for location in (installed, staged(store, manifest, table, file), installed, replaced):
        try:
            with location.open() as source:
                if source.seek(0, 2) != file.size:
                    raise OSError("its size is not the one in the manifest")
                if hashed and location.digest() != file.sha256:
                    raise OSError("it is damaged")
                for step in steps(pq.ParquetFile(source, page_checksum_verification=True))[done:]:
                    yield step()
                    done += 1
                return
        except FileNotFoundError:
            continue
        except (OSError, pa.ArrowException) as error:
            fault = Interrupted if getattr(error, "errno", None) else Damaged  # Only a storage failure has an errno.
            raise fault(f"{location} cannot be read: {gist(error)}. Run the job again to repair it.") from None
    raise Damaged(f"{installed} is lost. Run the job again to repair it.")
