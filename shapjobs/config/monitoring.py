"""Defines the job file's `monitor` section."""

import datetime as dt
import re
from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, SecretStr, ValidationInfo, field_validator, model_validator

from shapjobs.config.reasons import ReasonsSpec
from shapjobs.config.section import Date, Names, Section

SCORE = "the score"  # stands where a feature's name would, in an alert
DEFAULT_BASELINE_DAYS = 28
MAX_BASELINE_DAYS = 3660
DEFAULT_IMPACT = {"adaptive": 0.15, "thresholds": 0.0}


class Baseline(Section):
    first: Date | None = Field(None, alias="from")
    """The first day of a fixed baseline."""
    last: Date | None = Field(None, alias="to")
    """Its last day."""
    days: int | None = Field(None, gt=0, le=MAX_BASELINE_DAYS)
    """Compare each day with this many days before it, in place of a fixed range. The default is 28."""

    @model_validator(mode="after")
    def _one_range(self) -> Self:
        if bool(self.first) != bool(self.last) or (self.first and self.days):
            raise ValueError("give either `from` and `to`, or `days`")
        if self.first and self.last and not 0 <= (self.last - self.first).days < MAX_BASELINE_DAYS:
            raise ValueError(f"`from` and `to` are not a date range of 1 to {MAX_BASELINE_DAYS:,} days")
        return self

    def dates(self, today: dt.date) -> list[dt.date]:
        """List the dates with which the day `today` is compared. A day is never part of its own baseline."""
        first = self.first.toordinal() if self.first else today.toordinal() - (self.days or DEFAULT_BASELINE_DAYS)
        last = (self.last or today).toordinal()
        return [day for day in map(dt.date.fromordinal, range(max(first, 1), last + 1)) if day != today]


class Alerts(Section):
    mode: Literal["adaptive", "thresholds"] = "adaptive"
    """adaptive keeps quiet about changes that are ordinary for a feature. thresholds alerts on every one over them."""
    psi: float = Field(0.25, ge=0, allow_inf_nan=False)
    """Alert when the population stability index of a feature's attributions is above this."""
    ndcg: float = Field(0.9, ge=0, le=1)
    """Alert when the ranking of the features agrees with the baseline's less than this."""
    beyond_usual: float = Field(1.5, ge=0, allow_inf_nan=False)
    """A change must also be so many times the largest among the baseline's own days. 0 turns this off."""
    impact: float | None = Field(None, ge=0, allow_inf_nan=False)
    """A shift must also move the score by this share of its spread. The default is 0.15, or 0 for mode thresholds."""
    ignore: Names = []
    """Features that never alert, or `the score` for the score's own drift."""

    @property
    def least_impact(self) -> float:
        return DEFAULT_IMPACT[self.mode] if self.impact is None else self.impact

    @field_validator("impact")
    @classmethod
    def _default_is_no_change(cls, impact: float | None, info: ValidationInfo) -> float | None:
        """Store the mode's default impact as None, so that writing it out does not change the recipe."""
        return None if impact == DEFAULT_IMPACT.get(info.data.get("mode", "")) else impact


def _web_address(secret: SecretStr) -> SecretStr:
    address = secret.get_secret_value().strip()
    if not re.fullmatch(r"https?://[!-~]+", address):
        raise ValueError("is not an http:// or https:// address")
    return SecretStr(address)


class MonitorSettings(Section):
    baseline: Baseline = Baseline()
    """The days that each day is compared with."""
    segments: Names = []
    """Input columns by whose values the summary is also broken down."""
    alerts: Alerts = Alerts()
    """What counts as drift."""

    def for_players(self, players: Collection[str]) -> Self:
        """Return this section without the names in `alerts.ignore` that are not among this model's players."""
        alerts = self.alerts.model_copy(
            update={"ignore": [name for name in self.alerts.ignore if name in (*players, SCORE)]}
        )
        return self.model_copy(update={"alerts": alerts})


class MonitorSpec(MonitorSettings):
    webhook: Annotated[SecretStr, AfterValidator(_web_address)] | None = None
    """Where to POST drift, failures and missing input. It is a secret, so write it as ${ALERT_URL}."""


def named_players(reasons: ReasonsSpec | None, monitor: MonitorSettings) -> set[str]:
    """Return the features and groups that `reasons` and `monitor` name."""
    in_codes = {name for code in reasons.codes.values() for name in code.features} if reasons else set()
    excluded = set(reasons.exclude) - reasons.codes.keys() if reasons else set()
    return in_codes | excluded | set(monitor.alerts.ignore) - {SCORE}
