"""Writes the example's data, model and job file."""

import lzma
from importlib.resources import files
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from shapjobs.demo.flights import FEATURES, load_flights
from shapjobs.errors import JobRefused

MARK = "# The shapjobs demo"  # how the example's job file begins


def build_demo(folder: Path) -> Path:
    """Build the example, and return its job file. An example that is already in the folder is left as it is."""
    job = folder / "job.yaml"
    if job.is_file() and job.read_bytes().startswith(MARK.encode()):
        return job
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir()) and not (folder / ".unfinished").exists()):
        raise JobRefused(f"{folder} is in use. Name an empty or new folder: shapjobs demo DIR")
    flights = load_flights()
    try:
        (folder / "flights").mkdir(parents=True, exist_ok=True)
        (folder / ".unfinished").touch()
        _write_days(flights, folder / "flights")
        flights.sample(1000, random_state=0)[FEATURES].to_parquet(folder / "background.parquet", index=False)
        (folder / "model.json").write_bytes(lzma.decompress(files(__package__).joinpath("model.json.xz").read_bytes()))
        job.write_bytes(files(__package__).joinpath("job.yaml").read_bytes())
        (folder / ".unfinished").unlink()
    except OSError as error:
        raise JobRefused(f"{folder}: cannot be written: {error.strerror}.") from None
    return job


def _write_days(flights: pd.DataFrame, folder: Path) -> None:
    table = pa.Table.from_pandas(flights.drop(columns="date"), preserve_index=False)
    for date, rows in flights.groupby("date").indices.items():
        day = folder / f"date={date:%Y-%m-%d}"
        day.mkdir(exist_ok=True)
        pq.write_table(table.slice(rows[0], len(rows)), day / "flights.parquet")
