"""Defines the `reasons` section."""

import math
from collections.abc import Collection, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from shapjobs.config.data import Condition, Filters
from shapjobs.config.section import STORED, Names, Section, as_list, distinct

ADVERSE_CHOICES = """\
Reasons list what counts against a row, so the job must say which way that is. Write one of:
  adverse: higher    if a higher score is worse, as a probability of default is
  adverse: lower     if a lower score is worse, as a scorecard's points or a probability of repaying are
A job without this key used to get `higher`. If that was wrong, `backfill` the published days after changing it."""

SCORE_KEYS = ("adverse", "when", "min_value", "output")  # these mean something only on one model's scale and class


def reasons_of_entry(of_job: Any, of_entry: Any) -> Any:
    """Merge a listed model's `reasons` with the job's, before either is validated.

    The model's keys win, except that the two `exclude` lists are joined. SCORE_KEYS are never inherited from the job.
    """
    if not (isinstance(of_entry, Mapping) and isinstance(of_job, Mapping)):
        return of_entry
    joined = {key: value for key, value in of_job.items() if key not in SCORE_KEYS}
    joined |= {key: value for key, value in of_entry.items() if value is not None}
    exclusions = [as_list(section.get("exclude") or []) for section in (of_job, of_entry)]
    if all(isinstance(names, list | tuple) for names in exclusions):
        joined["exclude"] = [*exclusions[0], *(name for name in exclusions[1] if name not in exclusions[0])]
    return joined


def _with_text_keys(texts: Any) -> Any:
    return {str(value): text for value, text in texts.items()} if isinstance(texts, dict) else texts


class Texts(Section):
    """Holds texts that depend on the input of the code's most adverse feature."""

    low: str | None = None
    """Where the model would score the row better with a higher input."""
    high: str | None = None
    """Where it would score it better with a lower one."""
    missing: str | None = None
    """Where the input is null, or model.missing."""
    equals: Annotated[dict[str, str], BeforeValidator(_with_text_keys)] = {}
    """A text for each special value or category, as in {-9: No record}. These come first."""
    otherwise: str | None = None
    """The neutral text, which is required. It is used wherever no other fits."""

    @model_validator(mode="after")
    def _has_a_neutral_text(self, info: ValidationInfo) -> Self:
        if not self.otherwise and info.context != STORED:  # up to format 4, a day could do without
            raise ValueError("needs a neutral text under the key `otherwise`, for a row that no other text fits")
        return self


class Code(Section):
    text: str | Texts
    """What a letter says: one text, or several that depend on the input."""
    features: Names = Field(min_length=1)
    """The features whose values are added up."""

    def texts(self, name: str) -> list[str]:
        """List every text that this code can give, with the neutral text first. `name` stands in if there is none."""
        if isinstance(self.text, str):
            return [self.text]
        others = [self.text.low, self.text.high, self.text.missing, *self.text.equals.values()]
        return [self.text.otherwise or name, *filter(None, others)]


class When(Section):
    """A row gets reasons if it meets all that is given."""

    below: float | None = Field(None, allow_inf_nan=False)
    """Its prediction is less than this, in the job's unit. With model.minus, each model's own prediction counts."""
    above: float | None = Field(None, allow_inf_nan=False)
    """Its prediction is more than this."""
    filters: Filters = []
    """Its input passes these, which are written as input.filters are."""

    def passes(self, prediction: Any) -> Any:
        """Mark each of an array of predictions that is within the cut-offs."""
        return (prediction < (math.inf if self.below is None else self.below)) & (
            prediction > (-math.inf if self.above is None else self.above)
        )

    @property
    def in_words(self) -> str:
        """Describe the selection, as in "a score above 0.5"."""
        bounds = [
            f"{side} {bound:g}" for side, bound in (("above", self.above), ("below", self.below)) if bound is not None
        ]
        alternatives = (
            " and ".join(" ".join(map(str, condition)) for condition in conditions) for conditions in self.filters
        )
        return " and ".join(
            filter(None, [f"a score {' and '.join(bounds)}" if bounds else "", " or ".join(alternatives)])
        )

    @model_validator(mode="after")
    def _selects_some(self) -> Self:
        if self.below is None and self.above is None and not self.filters:
            raise ValueError("needs `below`, `above` or `filters`")
        if self.below is not None and self.above is not None and self.below <= self.above:
            raise ValueError("no prediction is both `below` and `above` these")
        return self


def _wrap_bare_filters(when: Any) -> Any:
    return {"filters": when} if isinstance(when, list | tuple) else when


class ReasonsSpec(Section):
    top: int = Field(4, gt=0, le=100)
    """The most reasons that a row gets."""
    adverse: Literal["higher", "lower"]
    """Which scores are worse: higher for a risk of default, lower for a scorecard's points."""
    output: str | None = None
    """The class or target, for a model with several."""
    predicted_class: bool = False
    """Give each row the reasons for its own likeliest class, in place of one `output`."""
    when: Annotated[
        When | None,
        BeforeValidator(_wrap_bare_filters, When | Condition | list[Condition] | list[list[Condition]] | None),
    ] = None
    """Which rows get reasons, such as the declined ones. The default is all."""
    min_value: float = Field(0, ge=0, allow_inf_nan=False)
    """A reason must move the score by at least this much, in the job's unit."""
    require_codes: bool = False
    """Refuse the job if a player has no code and is not excluded, so that no column's name can reach a letter."""
    codes: dict[str, Code] = {}
    """Features whose values are summed into one reason. Any other feature is a reason under its own name."""
    exclude: Names = []
    """Features or codes that are never given as a reason."""

    def for_players(self, players: Collection[str]) -> Self:
        """Return this section with its codes and exclusions cut down to this model's players."""
        features_by_code = {
            name: [feature for feature in code.features if feature in players] for name, code in self.codes.items()
        }
        codes = {
            name: self.codes[name].model_copy(update={"features": features_by_code[name]})
            for name in features_by_code
            if features_by_code[name]
        }
        exclude = [name for name in self.exclude if name in players or name in codes]
        return self.model_copy(update={"codes": codes, "exclude": exclude})

    @property
    def score_dependent_keys(self) -> dict[str, Any]:
        """Return the keys that mean something only on one model's scale and class."""
        return self.model_dump(include=set(SCORE_KEYS))

    @property
    def filters(self) -> list[list[Condition]]:
        return self.when.filters if self.when else []

    @property
    def has_cut_off(self) -> bool:
        return self.when is not None and (self.when.below, self.when.above) != (None, None)

    @property
    def has_sided_texts(self) -> bool:
        """Say whether any code has texts that depend on the input, such as `low` and `high`."""
        return any(isinstance(code.text, Texts) for code in self.codes.values())

    @property
    def excluded_features(self) -> list[str]:
        return [
            feature
            for name in self.exclude
            for feature in (self.codes[name].features if name in self.codes else [name])
        ]

    @model_validator(mode="after")
    def _one_choice_of_output(self) -> Self:
        if self.predicted_class and self.output is not None:
            raise ValueError("give either `output` or `predicted_class`")
        return self

    @model_validator(mode="after")
    def _one_code_for_a_feature(self) -> Self:
        distinct([name for code in self.codes.values() for name in code.features])
        return self
