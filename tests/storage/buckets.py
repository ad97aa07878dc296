"""Put a project in a bucket, and read what it publishes there."""

import pyarrow.parquet as pq

import shapjobs


def upload(project, bucket):
    for path in project.folder.rglob("*.*"):
        if path.is_file() and "out" not in path.parts:
            (bucket / str(path.relative_to(project.folder))).write_bytes(path.read_bytes())
    sections = [project.settings[name] for name in ("input", "model", "output")]
    for section in filter(None, [*sections, project.settings["fill"].get("background")]):
        section["path"] = str(bucket / section["path"])
    return project


def ids(bucket):
    return sorted(shapjobs.read(str(bucket / "out"))["id"].to_pylist())


def listed_ids(bucket):
    names = (folder := bucket / "out/explanations").files()
    parts = [pq.read_table((folder / name).open()) for name in names if name.endswith(".parquet")]
    return sorted(key for part in parts for key in part["id"].to_pylist()), "_SUCCESS" in names
