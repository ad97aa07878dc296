"""Implements `shapjobs init`: a commented job file for a given model and data set."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pyarrow as pa

from shapjobs.cli.inspection import inspect, propose_days
from shapjobs.common.columns import is_text
from shapjobs.config.data import Data, IcebergTable
from shapjobs.config.fill import FillSpec
from shapjobs.config.load import validated
from shapjobs.config.model import REGISTRY_SCHEMES, VERSION, ModelSpec
from shapjobs.config.section import has_scheme
from shapjobs.errors import JobRefused
from shapjobs.sources.dataset import Dataset, all_files, open_dataset
from shapjobs.sources.model_versions import versions_in
from shapjobs.sources.registry import open_source
from shapjobs.storage.database.connection import DIALECTS
from shapjobs.storage.locate import locate

TABLE_FILES = 100  # the most files to open of a source with snapshots, since all of its files have the same columns


def write_job_file(
    job: Path,
    model: str,
    data: str,
    fill: str | None,
    background: str | None,
    estimator: str | None,
    model_format: str | None,
    version_column: str | None,
    uri_variable: str,
) -> list[str]:
    """Write the job file, and return what the user must still decide in it."""
    if job.exists():
        raise JobRefused(f"{job} already exists. Name another file: shapjobs init other.yaml ...")
    if fill:
        _check_fill(fill, background, estimator)
    input_data = _parse_data(data, uri_variable)
    background_data = background and _parse_data(background, uri_variable)
    source = open_source(input_data)
    files = all_files(source)
    dataset = open_dataset(source, dict(list(files.items())[-TABLE_FILES:]) if source.snapshot else files)
    section, version = _model_section(model, model_format, dataset, version_column)
    facts = inspect(
        section, dataset, _parse_data(background.replace(VERSION, version), uri_variable) if background else None
    )
    spec, features = facts.spec, facts.features
    columns = _column_facts(input_data, dataset, features)
    uncoded = [name for name, levels in spec.categories.items() if levels == "codes"]
    text = _template().render(
        name=_job_name(model),
        data=_data_as_yaml(input_data, job, uri_variable),
        model=_relative(model, job),
        background=background_data and _data_as_yaml(background_data, job, uri_variable),
        format=spec.format,
        found=facts,
        fill=fill,
        estimator=estimator,
        is_table=bool(source.snapshot),
        versioned=VERSION in model,
        version_column=spec.version_column or _guess_version_column(dataset),
        features=features,
        uncoded=uncoded,
        needs_keys=bool(input_data.sql),
        uri_variable=uri_variable,
        **columns,
    )
    try:
        job.write_text(text, encoding="utf-8")
    except OSError as error:
        raise JobRefused(f"{job}: cannot be written: {error.strerror}.") from None
    todo = {
        "name the columns that identify a row, in input.keys.": columns["has_key"] or not input_data.sql,
        "choose a fill; there is no default.": fill,
        "list the model's inputs, in order, in model.features.": features,
        "list the levels of each category, in training order, in model.categories.": not uncoded,
        "say which boosting rounds production uses, in model.iterations.": not facts.stopped_early,
        "say which number meant 'missing' in training, in model.missing.": facts.sentinel is None,
    }
    return [step for step, done in todo.items() if not done]


def _column_facts(input_data: Data, dataset: Dataset, features: Sequence[str]) -> dict[str, Any]:
    """Return the template's variables that describe the input's columns."""
    date_column, date_from, times = propose_days(dataset, features)
    if input_data.sql and not (
        len(date_from) == 1 and pa.types.is_temporal(dataset.schemas[0].field(date_from[0]).type)
    ):
        date_column, date_from = None, []
    others = [name for name in dataset.columns if name not in (*features, date_column)]
    key = next((name for name in others if re.search(r"(?i)(^|_)(id|key|uuid)$", name)), None)
    return {
        "date_column": date_column,
        "date_from": date_from,
        "times": times,
        "others": others,
        "key": key or "id",
        "has_key": bool(key),
        "categories": [field.name for field in dataset.schemas[0] if field.name in features and is_text(field.type)],
    }


def _check_fill(kind: str, background: str | None, estimator: str | None) -> None:
    if kind == "reference":
        raise JobRefused("a reference row is written in the job file. Leave out --fill, and choose there.")
    if kind == "causal":
        raise JobRefused("a causal order is written in the job file. Leave out --fill, and choose there.")
    validated(FillSpec, {"kind": kind, "background": background, "estimator": estimator})


def _model_section(model: str, model_format: str | None, dataset: Dataset, column: str | None) -> tuple[ModelSpec, str]:
    """Return the `model` section and a version to inspect: the data's commonest, or "" if there are no versions."""
    # The path must be absolute, as in a loaded job, to detect which other files the model uses from its folder.
    model = model if has_scheme(model) else str(Path(model).expanduser().absolute())
    keys = {"path": model, "format": model_format or ("mlflow" if _in_mlflow(model) else None)}
    if VERSION not in model:
        return validated(ModelSpec, keys | {"version_column": column}), ""
    column = column or _guess_version_column(dataset)
    if not column:
        raise JobRefused(f"say with --version-column which column's value is put for {VERSION}.")
    spec = validated(ModelSpec, keys | {"version_column": column})
    version = next(iter(versions_in(dataset, column, [])), "")
    spec = spec.of_version(version)
    return spec.model_copy(update={"format": spec.format or ("mlflow" if _in_mlflow(spec.path) else None)}), version


def _template() -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shapjobs.cli", "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["yaml"] = _as_yaml
    return templates.get_template("job.yaml.j2")


def _parse_data(address: str, uri_variable: str) -> Data:
    """Parse the value of --data or --background: a path, iceberg:CATALOG.NAMESPACE.TABLE or sql:TABLE."""
    if address.partition(":")[0].partition("+")[0] in DIALECTS:
        raise JobRefused(f"put a database's address in the variable {uri_variable}, and name its table as sql:TABLE.")
    if address.startswith("sql:"):
        if not (re.fullmatch(r"\w+", uri_variable) and os.environ.get(uri_variable)):
            raise JobRefused("set DB to postgresql://user:password@host/database, or name another with --uri-variable.")
        return validated(Data, {"sql": {"uri": os.environ[uri_variable], "table": address.removeprefix("sql:")}})
    match = re.fullmatch(r"iceberg:/*([^./]+)[./](.+)", address)
    if match:
        return Data(iceberg=IcebergTable(catalog=match[1], table=match[2]))
    return Data(path=address)


def _data_as_yaml(data: Data, job: Path, uri_variable: str) -> str:
    """Return the key and the value that name a data set in the job file."""
    if data.sql:
        return f'sql: {{uri: "${{{uri_variable}}}", table: {_as_yaml(str(data.sql.table))}}}'
    if data.iceberg:
        return f"iceberg: {{catalog: {_as_yaml(data.iceberg.catalog)}, table: {_as_yaml(data.iceberg.table)}}}"
    return f"path: {_as_yaml(_relative(data.path, job))}"


def _in_mlflow(model: str) -> bool:
    return model.startswith(REGISTRY_SCHEMES) or (locate(model) / "MLmodel").info() is not None


def _guess_version_column(dataset: Dataset) -> str | None:
    return next(
        (name for name in dataset.columns if re.fullmatch(r"(?i)(model_?)?version|model_?(id|name)", name)), None
    )


def _job_name(model: str) -> str:
    """Name the job after the model's registered name, or else after its file."""
    named = [part for part in re.split("[/@]", model) if part and VERSION not in part]
    return named[1] if model.startswith("models:/") and len(named) > 1 else Path(named[-1] if named else "job").stem


def _relative(path: str, job: Path) -> str:
    """Rewrite a path that is relative to the working folder as relative to the job file."""
    return path if has_scheme(path) or Path(path).is_absolute() else os.path.relpath(path, job.absolute().parent)


def _as_yaml(value: str | list[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if re.fullmatch(r"[\w./][\w./-]*", value) and value.lower() != "null":
        return value
    quoted = json.dumps(value, ensure_ascii=not value.isprintable())
    return quoted.replace("${", "\\u0024{")  # a job file would take ${...} for an environment variable
