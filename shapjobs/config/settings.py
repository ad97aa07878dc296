"""Defines the keys of a job that decide what is computed. They are stored with each day.

`Job` extends `Settings` with the keys that say where and when it runs. In the same way, a section with paths or secrets
is two classes: `...Settings` is stored, and its subclass `...Spec` adds what is not.
"""

import json
from functools import lru_cache
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from shapjobs.config.data import InputSettings
from shapjobs.config.fill import FillSettings
from shapjobs.config.model import ModelSettings
from shapjobs.config.monitoring import MonitorSettings
from shapjobs.config.reasons import ReasonsSpec
from shapjobs.config.section import STORED, Names, Section
from shapjobs.errors import JobRefused

MAX_SAMPLES = 10_000_000


class PlayersSpec(Section):
    groups: dict[str, Annotated[Names, Field(min_length=1)]] = {}
    """Columns that enter a coalition together and get one attribution."""
    links: list[tuple[str, str]] | None = None
    """The pairs of players that can cooperate. They must connect all players."""
    after_step: str | None = None
    """A step of the model's pipeline. The players are then the columns that it gives, and not the input's."""


class InteractionsSpec(Section):
    top: Literal["all"] | Annotated[int, Field(gt=0)]
    """How many of each row's pairs to write, the strongest first."""


class MethodSpec(Section):
    kind: Literal["auto", "tree", "additive", "exact", "sampled"] = "auto"
    """auto takes an exact method where one is cheap, and otherwise samples."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The seed of the sampling."""
    samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """Samples for each row. The default has at most the error of 400 random permutations."""
    target_std_error: float | None = Field(None, gt=0, allow_inf_nan=False)
    """Keep sampling a row until each of its standard errors is at most this."""
    max_samples: int | None = Field(None, gt=0, le=MAX_SAMPLES)
    """The most samples for a row. The default is 20,000 to reach a target, and 100,000 to settle reasons."""
    settle_reasons: bool = False
    """Keep sampling a row that gets reasons until their order is clear, or up to max_samples."""
    memory_mb: int = Field(512, ge=1)
    """What a worker may keep of one model's tables. Several models share half of this. The rest are made as needed."""

    @property
    def bytes_for_models(self) -> int:
        """Return the bytes that a worker's cached models may take together. The model in use is kept regardless."""
        return self.memory_mb * 2**20 // 2

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.samples and (self.target_std_error or (self.max_samples and not self.settle_reasons)):
            raise ValueError("give either `samples`, or `target_std_error` with `max_samples`")
        if self.max_samples and not (self.target_std_error or self.settle_reasons):
            raise ValueError(
                "`max_samples` needs a `target_std_error` or `settle_reasons`; for a fixed number, write `samples`"
            )
        return self


class OutputSettings(Section):
    layout: Literal["nested", "wide"] = "nested"
    """nested has one column with a list of attributions. wide has a shap_<feature> column for each feature."""
    top_classes: int | None = Field(None, gt=0)
    """Write only so many of each row's classes, the likeliest first. The summaries still have every class."""


class ExplainerSettings(Section):
    """Holds all that an explainer needs besides a model and the fill's rows."""

    fill: FillSettings
    method: MethodSpec = MethodSpec()
    """How the values are computed."""
    players: PlayersSpec = PlayersSpec()
    """What gets an attribution. The default is each of the model's input columns."""
    interactions: Annotated[
        InteractionsSpec | None,
        BeforeValidator(
            lambda value: {"top": value} if value == "all" else value, InteractionsSpec | Literal["all"] | None
        ),
    ] = None
    """Also publish the interactions of pairs of features. Write `all` for every pair."""
    reasons: ReasonsSpec | None = None
    """Publish what counts most against each row."""

    @property
    def top_classes(self) -> int | None:
        """Say how many of each row's likeliest classes are wanted, or return None for all."""
        return None

    @model_validator(mode="after")
    def _reasons_to_settle(self) -> Self:
        if self.method.settle_reasons and not self.reasons:
            raise ValueError("method.settle_reasons needs a `reasons` section")
        return self


class Settings(ExplainerSettings):
    input: InputSettings
    model: ModelSettings
    output: OutputSettings
    monitor: MonitorSettings = MonitorSettings()

    @property
    def top_classes(self) -> int | None:
        return self.output.top_classes

    @property
    def compares_decisions(self) -> bool:
        """Say whether the job holds the scores of two models against a cut-off, to see which rows swap."""
        return bool(self.model.minus and not self.model.label_column and self.reasons and self.reasons.has_cut_off)

    @property
    def selects_by_input(self) -> bool:
        """Say whether selecting a row for reasons needs its input, and not just its published prediction."""
        return self.compares_decisions or bool(self.reasons and self.reasons.filters)

    def without_defaults(self) -> dict[str, Any]:
        """Return the keys that differ from their defaults, as JSON. So a new key changes nothing that is stored."""
        # A field is written as the class that `Settings` declares for it, which leaves out whatever a job adds.
        stored = Settings.model_construct(**{name: getattr(self, name) for name in Settings.model_fields})
        keys = json.loads(stored.model_dump_json(by_alias=True, exclude_defaults=True))
        if self.input.cutting_zone == "UTC":  # any other `timezone` then only says which date is today
            keys["input"].pop("timezone", None)
        return {name: section for name, section in keys.items() if section or name != "monitor"}

    def to_stored(self) -> dict[str, Any]:
        """Return the keys that a recipe stores, which `from_stored` reads back."""
        keys = self.without_defaults()
        if minus := self.model.minus:  # its default is the other model's output, so even `raw` must be kept
            keys["model"]["minus"] |= minus.model_dump(mode="json", include={"output"}, exclude_unset=True)
        return keys

    @staticmethod
    def from_stored(keys: dict[str, Any]) -> "Settings":
        return _parse_stored(json.dumps(keys))


@lru_cache(maxsize=16)  # most days share their settings
def _parse_stored(text: str) -> Settings:
    try:
        return Settings.model_validate(json.loads(text), context=STORED)
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"]))
        raise JobRefused(
            f"a day was published by a later shapjobs: this one does not understand its {key}. Upgrade shapjobs."
        ) from None
