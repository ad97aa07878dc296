"""What `init` can learn of a model, and what it must leave to the job's owner."""

import re
from dataclasses import dataclass, replace

import pyarrow as pa

from shapjobs.config.data import Data
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.files import NamelessModel, UnknownLevels, UnknownRounds, UnknownSentinel
from shapjobs.models.isolation.unlisted import UnlistedFile
from shapjobs.models.load import open_model
from shapjobs.models.model import Model
from shapjobs.output.recipes.prepare import TYPICAL_ROWS, examples_from
from shapjobs.sources.dataset import Dataset, open_dataset
from shapjobs.sources.reader import head
from shapjobs.sources.registry import open_source


@dataclass(frozen=True)
class Findings:
    spec: ModelSpec
    features: tuple[str, ...] = ()  # empty if the model stores no names
    files: tuple[str, ...] = ()
    other_output: str = "probability"  # than raw, that may suit it
    scored_class: str | None = None
    outputs: tuple[str, ...] = ()
    stopped_early: bool = False  # and its file does not say which rounds count
    sentinel: str | None = None  # why a number may have meant `missing` in training


def inspect(spec: ModelSpec, dataset: Dataset, background: Data | None) -> Findings:
    """Each question that the model raises gets a provisional answer, so that the next can be found."""

    def again(**keys: object) -> Findings:
        return inspect(spec.model_copy(update=keys), dataset, background)

    try:
        model, _ = open_model(spec, examples_from(dataset))
    except NamelessModel:
        return Findings(spec, files=tuple(spec.files))
    except UnknownLevels as error:
        return again(categories=dict.fromkeys(error.features, "codes"))
    except UnknownRounds:
        return replace(again(iterations="best"), stopped_early=True)
    except UnlistedFile as error:
        return again(files=[*spec.files, error.name])
    except JobRefused as error:
        raise JobRefused(re.sub("`format: (\\w+)`", r"`--format \1`", str(error))) from None
    dataset.schema(dict.fromkeys(model.features, "the model takes"))
    return Findings(
        spec=spec.model_copy(update=dict(model.spec) | {"path": spec.path, "format": spec.format or model.spec.format}),
        features=model.features,
        files=tuple(spec.files),
        other_output="probability" if model.has_probability else "response",
        scored_class=model.scored_class,
        outputs=model.outputs,
        sentinel=_sentinel(model, dataset, background),
    )


def _sentinel(model: Model, dataset: Dataset, background: Data | None) -> str | None:
    def typical_rows() -> pa.Table:
        rows = open_dataset(open_source(background)) if background else dataset
        return head(rows, rows.schema(dict.fromkeys(model.features, "the model takes")), TYPICAL_ROWS)

    try:
        model.check_assumptions(typical_rows)
    except UnknownSentinel as error:
        return error.evidence
    except JobRefused:  # `plan` reports what else is wrong with the rows, once the job is whole
        pass
    return None
