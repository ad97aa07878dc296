"""Inspects a model and a data set, so that `init` can propose the job's `model` section and its date columns."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace

import pyarrow as pa

from shapjobs.common.columns import INSTANT, ZONELESS, is_text
from shapjobs.config.data import Data
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.files import NamelessModel, UnknownLevels, UnknownRounds, UnknownSentinel
from shapjobs.models.isolation.unlisted import UnlistedFile
from shapjobs.models.load import open_model
from shapjobs.models.model import Model
from shapjobs.output.recipes.prepare import TYPICAL_ROWS, examples_from
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.day_rule import NO_DAY, DayRule
from shapjobs.sources.days.folders import partition_date
from shapjobs.sources.reader import head
from shapjobs.sources.registry import open_source

SAMPLE_ROWS = 1000
# Patterns for the name of the column that dates a row, the likeliest first, and for names of other kinds of date.
_LIKELY = ("scor|predict|infer", "^(date|day|dt|ds)$", "event|creat|request", "date|time|day|_at$|^ts$|_ts$")
_UNLIKELY = r"(?i)birth|dob|expir|due|open|since"


@dataclass(frozen=True)
class ModelFacts:
    """Holds what `init` has learnt about a model, for the job file's template."""

    spec: ModelSpec
    features: tuple[str, ...] = ()  # empty if the model stores no names
    files: tuple[str, ...] = ()
    other_output: str = "probability"  # a value of model.output, other than raw, to suggest
    scored_class: str | None = None
    outputs: tuple[str, ...] = ()
    stopped_early: bool = False  # whether training stopped early, and the file does not say which rounds to use
    sentinel: str | None = None  # the evidence that a number may have meant `missing` in training


def inspect(spec: ModelSpec, dataset: Dataset, background: Data | None) -> ModelFacts:
    """Load a model and return its facts. If loading needs a missing setting, guess the setting and try again."""

    def retry_with(**keys: object) -> ModelFacts:
        return inspect(spec.model_copy(update=keys), dataset, background)

    try:
        model, _ = open_model(spec, examples_from(dataset))
    except NamelessModel:
        return ModelFacts(spec, files=tuple(spec.files))
    except UnknownLevels as error:
        return retry_with(categories=dict.fromkeys(error.features, "codes"))
    except UnknownRounds:
        return replace(retry_with(iterations="best"), stopped_early=True)
    except UnlistedFile as error:
        return retry_with(files=[*spec.files, error.file_name])
    except JobRefused as error:
        raise JobRefused(re.sub("`format: (\\w+)`", r"`--format \1`", str(error))) from None
    dataset.schema(dict.fromkeys(model.features, "the model takes"))
    return ModelFacts(
        spec=spec.model_copy(update=dict(model.spec) | {"path": spec.path, "format": spec.format or model.spec.format}),
        features=model.features,
        files=tuple(spec.files),
        other_output="probability" if model.has_probability else "response",
        scored_class=model.scored_class,
        outputs=model.outputs,
        sentinel=_sentinel_evidence(model, dataset, background),
    )


def _sentinel_evidence(model: Model, dataset: Dataset, background: Data | None) -> str | None:
    """Return the evidence that a number such as -999 meant "missing" in training, or None if there is none."""

    def typical_rows() -> pa.Table:
        rows = open_dataset(open_source(background)) if background else dataset
        return head(rows, rows.schema(dict.fromkeys(model.features, "the model takes")), TYPICAL_ROWS)

    try:
        model.check_assumptions(typical_rows)
    except UnknownSentinel as error:
        return error.evidence
    except JobRefused:  # `plan` reports what else is wrong with the rows, once the job file is complete
        pass
    return None


def propose_days(dataset: Dataset, features: Collection[str]) -> tuple[str | None, list[str], str]:
    """Guess where each row's day comes from: a date folder, or else the likeliest columns that hold dates.

    Return the job's `date_column`, its `date_from`, and the kind of times in `date_from`: "zoned", "zoneless", or "" if
    there are no times of day.
    """
    first = dataset.files[0].name
    folders = dataset.source.folders(first)
    date_folders = [column for column in folders if partition_date(first, column)]
    if date_folders:
        return date_folders[0], [], ""
    in_folders = _year_month_day(folders)
    others = [
        name for name in dataset.columns if (name in folders or name not in features) and not re.search(_UNLIKELY, name)
    ]
    for columns in [in_folders, *([name] for name in sorted(others, key=_name_rank)), _year_month_day(dataset.columns)]:
        with suppress(JobRefused):
            if columns and _holds_days(
                sample := head(dataset, dataset.schema(dict.fromkeys(columns, "")), SAMPLE_ROWS)
            ):
                clashes = "date" in dataset.columns and (columns != ["date"] or pa.types.is_timestamp(sample[0].type))
                return "run_date" if clashes else "date", columns, _kind_of_times(sample)
    return None, [], ""


def _year_month_day(names: Collection[str]) -> list[str]:
    """Return the names of the columns year, month and day, in any case, or none unless all three are there."""
    by_case = {name.casefold(): name for name in names}
    found = [by_case[part] for part in ("year", "month", "day") if part in by_case]
    return found if len(found) == 3 else []


def _name_rank(name: str) -> int:
    """Return the index of the first pattern in `_LIKELY` that a name matches, or their count if it matches none."""
    return next((rank for rank, pattern in enumerate(_LIKELY) if re.search(pattern, name.casefold())), len(_LIKELY))


def _holds_days(sample: pa.Table) -> bool:
    """Say whether most rows give a date. An id can look like 20130101, so a lone number or text needs a likely name."""
    field = sample.field(0)
    if sample.num_columns == 1 and not pa.types.is_temporal(field.type) and _name_rank(field.name) == len(_LIKELY):
        return False
    return 2 * (DayRule(tuple(sample.column_names)).days(sample.columns) != NO_DAY).sum() > len(sample)


def _kind_of_times(sample: pa.Table) -> str:
    field = sample.field(0)
    if is_text(field.type):
        times = [text for text in sample[0].drop_null().to_pylist() if re.search(r"\d:\d\d", text)]
        zoned = all(re.search(r":\d\d.*(Z|UTC|[+-]\d\d:?\d\d)$", text) for text in times)
    else:
        times = [field.name] if pa.types.is_timestamp(field.type) else []
        zoned = bool(getattr(field.type, "tz", None)) or (field.metadata or {}).get(INSTANT, ZONELESS) != ZONELESS
    return "" if not times else "zoned" if zoned else "zoneless"
