"""`shapjobs init`: a commented job file for a given model and data set."""

import json
import os
import re
from pathlib import Path

import jinja2

from shapjobs.config.job import FillSpec, ModelSpec
from shapjobs.config.load import validated
from shapjobs.errors import JobRefused
from shapjobs.models.base import NamelessModel, UnknownLevels
from shapjobs.models.load import load_model, read_model
from shapjobs.pipeline.prepare import examples_from
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.day_folders import partition_date
from shapjobs.sources.listing import partitions
from shapjobs.sources.registry import open_source


def write_job_file(
    job: Path,
    model: str,
    data: str,
    fill: str | None,
    background: str | None,
    estimator: str | None,
    model_format: str | None,
) -> list[str]:
    """Returns what the user must still decide in the file."""
    if job.exists():
        raise JobRefused(f"{job} already exists. Name another file: shapjobs init other.yaml ...")
    if fill == "reference":
        raise JobRefused("a reference row is written in the job file. Leave out --fill, and choose there.")
    if fill == "causal":
        raise JobRefused("a causal order is written in the job file. Leave out --fill, and choose there.")
    if fill:
        validated(FillSpec, {"kind": fill, "background": background, "estimator": estimator})
    dataset = open_dataset(open_source(data))
    spec, features, output = _inspect(validated(ModelSpec, {"path": model, "format": model_format}), dataset)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("shapjobs.cli", "."), trim_blocks=True, keep_trailing_newline=True
    )
    templates.filters["yaml"] = _as_yaml
    text = templates.get_template("job.yaml.j2").render(
        name=Path(model).stem,
        data=_relative(data, job),
        model=_relative(model, job),
        background=background and _relative(background, job),
        format=spec.format,
        output=output,
        fill=fill,
        estimator=estimator,
        date_column=(date_column := _date_column(dataset)),
        features=features,
        uncoded=(uncoded := [name for name, levels in spec.categories.items() if levels == "codes"]),
        others=(others := [name for name in dataset.columns if name not in (*features, date_column)]),
        key=next((name for name in others if re.search(r"(?i)(^|_)(id|key|uuid)$", name)), "id"),
    )
    try:
        job.write_text(text, encoding="utf-8")
    except OSError as error:
        raise JobRefused(f"{job}: cannot be written: {error.strerror}.") from None
    todo = {
        "choose a fill; there is no default.": fill,
        "list the model's inputs, in order, in model.features.": features,
        "list the levels of each category, in training order, in model.categories.": not uncoded,
    }
    return [step for step, done in todo.items() if not done]


def _inspect(spec: ModelSpec, dataset: Dataset) -> tuple[ModelSpec, tuple[str, ...], str]:
    """The model's section, its features, and an output other than raw that may suit it."""
    try:
        model = load_model(read_model(spec), spec, examples_from(dataset))
    except NamelessModel:
        return spec, (), "probability"
    except UnknownLevels as error:
        return _inspect(spec.model_copy(update={"categories": dict.fromkeys(error.features, "codes")}), dataset)
    except JobRefused as error:
        raise JobRefused(re.sub("`format: (\\w+)`", r"`--format \1`", str(error))) from None
    dataset.schema(dict.fromkeys(model.features, "the model takes"))
    return model.spec, model.features, "probability" if model.has_probability else "response"


def _date_column(dataset: Dataset) -> str | None:
    first = dataset.files[0].name
    return next((column for column in partitions(first) if partition_date(first, column)), None)


def _relative(path: str, job: Path) -> str:
    return path if "://" in path or Path(path).is_absolute() else os.path.relpath(path, job.absolute().parent)


def _as_yaml(value: str | list[str]) -> str:
    if not isinstance(value, str):
        return f"[{', '.join(map(_as_yaml, value))}]"
    if re.fullmatch(r"[\w./][\w./-]*", value) and value.lower() != "null":
        return value
    quoted = json.dumps(value, ensure_ascii=not value.isprintable())
    return quoted.replace("${", "\\u0024{")  # or it would read the environment
