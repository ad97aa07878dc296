"""Put the demo's model, background and first week of flights in the bucket that job.yaml reads."""

import tempfile
from pathlib import Path

import fsspec

from shapjobs.demo.build import build_demo

store = fsspec.filesystem("s3")
if not store.exists("shapjobs"):
    store.mkdir("shapjobs")
with tempfile.TemporaryDirectory() as temporary:
    demo = build_demo(Path(temporary)).parent
    for file in [demo / "model.json", demo / "background.parquet", *demo.glob("flights/date=2013-01-0[1-7]/*")]:
        store.put_file(str(file), f"shapjobs/{file.relative_to(demo)}")
