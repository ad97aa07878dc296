"""Turns a job file or a mapping into a validated `Job`, or into a message that names each faulty key."""

import datetime as dt
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from shapjobs.config import text
from shapjobs.config.fill import FILL_CHOICES, FillSettings
from shapjobs.config.job import Job
from shapjobs.config.model import FirstDay, ModelSpec
from shapjobs.config.monitoring import MonitorSpec
from shapjobs.config.reasons import ADVERSE_CHOICES, reasons_of_entry
from shapjobs.config.section import has_scheme
from shapjobs.errors import JobRefused, suggest

JobSource = str | os.PathLike[str] | Mapping[str, Any]
Spec = TypeVar("Spec", bound=BaseModel)

# The sections that have a `path`, each as the keys that lead to it.
_PATHS = (("input",), ("model",), ("model", "minus"), ("output",), ("output", "mirror"), ("fill", "background"))
_ENTRY_SECTIONS = ("fill", "reasons")  # A model may have its own version of these sections.


def load_job(source: JobSource) -> Job:
    """Read and check a job. Relative paths start at the job file, or at the working directory for a mapping."""
    if isinstance(source, Mapping):
        return _build_job({**source, "name": source.get("name") or "job"}, file=None)
    path = Path(source)
    try:
        with path.open("rb") as file:
            settings = text.parse(file.read(text.MAX_BYTES + 1))
        if not isinstance(settings, dict):
            raise JobRefused("this is not a job: it has no keys. `shapjobs init` writes one.")
        return _build_job(settings | {"name": settings.get("name") or path.stem[:100]}, os.path.abspath(path))  # noqa: PTH100
    except OSError as error:
        raise JobRefused(f"{path}: cannot read the job file: {error.strerror}.") from None
    except JobRefused as error:
        raise JobRefused(f"{path}: {error}") from None


def _build_job(settings: dict[str, Any], file: str | None) -> Job:
    """Validate a job. For a list of models, validate one job for each, and return the last with all as entries."""
    entries = settings.get("model")
    if not (isinstance(entries, list | tuple) and entries):
        return _build_entry(settings, entries, file, "model")
    dated: list[tuple[dt.date, Job]] = []
    for number, entry in enumerate(entries, 1):
        first = _first_day(entry, dated[-1][0] if dated else None, f"model[{number}]")
        model_keys = {key: value for key, value in entry.items() if key != "from"}
        dated.append((first, _build_entry(settings, model_keys, file, f"model[{number}]")))
    job = dated[-1][1]
    if not job.input.date_column:
        raise JobRefused("a list of models needs a daily job. Set input.date_column or input.date_from.")
    return job.with_entries(dated)


def _build_entry(settings: dict[str, Any], entry: Any, file: str | None, label: str) -> Job:
    """Validate the job with one model, and any `fill` and `reasons` of that model. Messages call it `label`."""
    overrides = {}
    if isinstance(entry, Mapping):
        overrides = {key: entry[key] for key in _ENTRY_SECTIONS if entry.get(key) is not None}
        overrides["model"] = {key: value for key, value in entry.items() if key not in _ENTRY_SECTIONS}
    if "reasons" in overrides:
        overrides["reasons"] = reasons_of_entry(settings.get("reasons"), overrides["reasons"])
    shown_as = {key: f"{label}.{key}" for key in overrides} | {"model": label}
    job = _make_paths_absolute(
        validated(Job, settings | overrides, shown_as), Path(file).parent if file else Path.cwd()
    )
    return job.as_entry(file, is_listed=label != "model", has_own_reasons="reasons" in overrides)


def _first_day(entry: Any, after: dt.date | None, label: str) -> dt.date:
    """Return the first day of a listed model. `after` is the first day of the model before it."""
    if not isinstance(entry, Mapping):
        raise JobRefused(f"{label}: should hold keys, such as path")
    first = validated(FirstDay, {"from": entry.get("from")}, {"from": f"{label}.from"}).first
    if after and not (first and first > after):
        raise JobRefused(
            f"{label}.from: each model after the first needs its first day, later than that of the one before"
        )
    return first or dt.date.min


def webhook_of(source: JobSource) -> tuple[str, str] | None:
    """Return the name and the webhook's address of a job that is refused, if those can be read nonetheless."""
    with suppress(OSError, JobRefused, LookupError, TypeError):
        if isinstance(source, Mapping):
            settings, name = source, "job"
        else:
            with Path(source).open("rb") as file:
                settings = text.parse(file.read(text.MAX_BYTES + 1), strict=False)
                name = Path(source).stem
        address = validated(MonitorSpec, {"webhook": settings["monitor"]["webhook"]}).webhook
        if address:
            return str(settings.get("name") or name)[:100], address.get_secret_value()
    return None


def job_schema() -> dict[str, Any]:
    """Return the JSON Schema of a job file. It needs no `name`, since the file's own name stands in."""
    schema = Job.model_json_schema()
    schema["required"] = [key for key in schema["required"] if key not in ("name", "fill")]
    schema["if"] = {"properties": {"model": {"type": "object", "not": {"required": ["fill"]}}}}
    schema["then"] = {"required": ["fill"]}
    model = schema["$defs"]["ModelSpec"]
    entry = model | {"properties": model["properties"] | {key: schema["properties"][key] for key in _ENTRY_SECTIONS}}
    dated_entry = entry | {"properties": entry["properties"] | FirstDay.model_json_schema()["properties"]}
    schema["properties"]["model"] = {
        "anyOf": [schema["properties"]["model"], entry, {"type": "array", "items": dated_entry}]
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema


def validated(section: type[Spec], settings: Any, shown_as: Mapping[str, str] | None = None) -> Spec:
    """Validate a section, or refuse it with a line on each faulty key. `shown_as` renames top-level keys there."""
    try:
        return section.model_validate(settings)
    except ValidationError as error:
        faults: dict[str, list[str]] = {}
        for detail in sorted(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden"):
            key, message = _describe_error(section, detail)
            top, dot, rest = key.partition(".")
            faults.setdefault((shown_as or {}).get(top, top) + dot + rest, []).append(message)
        # A value that fits no member of a union gets one complaint from each.
        joined = {key: ", or ".join(dict.fromkeys(messages)) for key, messages in faults.items()}
        lines = [f"{key}: {message}" if key else message for key, message in joined.items()]
        raise JobRefused("\n".join(lines[:10])) from None


def _with_paths(job: Job, change: Any) -> Job:
    """Return the job with `change(path)` in place of each path."""
    for keys in _PATHS:
        job = _replace_path(job, keys, change)
    return job


def _replace_path(section: Any, keys: tuple[str, ...], change: Any) -> Any:
    """Apply `change` to the `path` of the section that `keys` lead to, unless it names a catalog or a database."""
    if section is None or any(getattr(section, key, None) for key in ("iceberg", "sql", "uri")):
        return section
    if not keys:
        return section.model_copy(update={"path": change(section.path)})
    return section.model_copy(update={keys[0]: _replace_path(getattr(section, keys[0]), keys[1:], change)})


def _make_paths_absolute(job: Job, folder: Path) -> Job:
    """Return the job with each relative path made absolute, starting from this folder."""

    def anchor(path: str) -> str:
        if not path.strip() or "\0" in path:
            raise JobRefused("a path is empty or not valid.")
        return path if has_scheme(path) else os.path.normpath(folder / os.path.expanduser(path))  # noqa: PTH111

    if tls := job.cluster.tls:
        tls = tls.model_copy(update={key: anchor(path) for key, path in tls if path})
        job = job.model_copy(update={"cluster": job.cluster.model_copy(update={"tls": tls})})
    job = _with_paths(job, anchor)
    return job.model_copy(update={"model": _resolve_model_files(job.model, folder)})


def _resolve_model_files(model: ModelSpec, folder: Path) -> ModelSpec:
    """Make each of `model.files` relative to the model's folder, if it was written relative to the job's `folder`."""
    model_folder = Path(model.path).parent

    def resolve(name: str) -> str:
        from_job = folder / name
        if from_job.is_relative_to(model_folder) and not (model_folder / name).exists():
            return from_job.relative_to(model_folder).as_posix()
        return name

    minus = model.minus and _resolve_model_files(model.minus, folder)
    return model.model_copy(update={"files": list(map(resolve, model.files)), "minus": minus})


def _describe_error(root: type[BaseModel], detail: ErrorDetails) -> tuple[str, str]:
    """Turn one of pydantic's errors into the key that it is about, and what is wrong with that key."""
    section, keys = _locate(root, detail["loc"])
    key = ".".join(keys)
    last = str(detail["loc"][-1]) if detail["loc"] else ""
    if detail["type"] == "extra_forbidden":
        known = [field.alias or name for name, field in section.model_fields.items()]
        hint = suggest(last, known) or f" The keys here are {', '.join(known)}."
        name = text.shown_key(last)
        if last.startswith(f"{name}:") and name in known:
            hint = " Put a space after its colon."
        return ".".join([*keys, name]), f"unknown key.{hint}"
    if key == "reasons.adverse":
        return key, f"{'is missing' if detail['type'] == 'missing' else 'is not understood'}. {ADVERSE_CHOICES}"
    if (key == "fill" and detail["type"] in ("missing", "model_type")) or (
        issubclass(section, FillSettings) and last == "kind"
    ):
        fault = "is missing" if detail["type"] == "missing" else "is not understood"
        return key, f"{fault}. {FILL_CHOICES}"
    if detail["type"] == "missing":
        return key, "is missing" if last in keys else "a condition is [column, operator, value]"
    if detail["type"] == "model_type":
        return key, f"should hold keys, such as {_example_key(section)}"
    return key, detail["msg"].removeprefix("Value error, ").removeprefix("Input ")


def _locate(section: type[BaseModel], location: tuple[int | str, ...]) -> tuple[type[BaseModel], list[str]]:
    """Return the innermost section on the way to an error, and the keys that lead there."""
    keys: list[str] = []
    expects_name = False  # True if the next step is a name that the user chose, as under reasons.codes
    for step in map(str, location):
        fields = {field.alias or name: field for name, field in section.model_fields.items()}
        if expects_name:
            keys.append(step)
            expects_name = False
        elif step in fields:
            keys.append(step)
            annotation = fields[step].annotation
            inner = [a for a in (annotation, *get_args(annotation)) if hasattr(a, "model_fields")]
            section = inner[0] if inner else section  # type: ignore[assignment]
            expects_name = bool(inner) and str(annotation).startswith("dict")
    return section, keys


def _example_key(section: Any) -> str:
    return "path" if "path" in section.model_fields else str(next(iter(section.model_fields)))
