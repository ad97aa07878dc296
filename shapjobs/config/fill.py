"""Defines the job file's `fill` section."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shapjobs.config.data import Background, BackgroundSettings
from shapjobs.config.section import Names, Section, Value

FILL_CHOICES = """\
A Shapley value depends on what stands in for a missing input, so the job must declare it. Choose one:
  fill: {kind: interventional, background: {path: train}}
      Why does this row differ from these background rows? The usual choice.
  fill: {kind: reference, reference: {feature: value, ...}}
      Why does it differ from this one row?
  fill: {kind: conditional, estimator: forest, background: {path: train}}
      What does each input reveal about the prediction? Proxies of other inputs earn attribution too.
  fill: {kind: path_dependent}
      Why does it differ from the training data, as the trees' cover records it? Needs no data."""


class FillSettings(Section):
    kind: Literal["reference", "interventional", "conditional", "path_dependent", "causal"]
    """Which question the values answer."""
    estimator: Literal["matching", "gaussian", "copula", "forest"] | None = None
    """How a missing input is drawn given the known ones."""
    background: BackgroundSettings | None = None
    """The rows that missing inputs are taken from, usually the training rows."""
    reference: dict[str, Value] | Literal["zeros", "mean", "median"] | None = None
    """For kind reference: a value for each feature, `zeros`, or the background's `mean` or `median`."""

    order: list[Names] | None = Field(None, min_length=1)
    """For kind causal: the features in groups, causes before their effects."""
    confounded: list[bool] | None = None
    """For each group of `order`: whether its features depend on each other only through a hidden cause."""

    @property
    def reads_background(self) -> bool:
        if self.kind == "reference":
            return self.reference in ("mean", "median")
        return self.kind != "path_dependent"

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        if self.kind == "reference" and self.reference is None:
            raise ValueError("needs `reference`: a mapping of feature to value, zeros, mean or median")
        if self.kind != "reference" and self.reference is not None:
            raise ValueError(f"kind {self.kind} takes no `reference`; remove it, or use kind: reference")
        if self.kind in ("conditional", "causal") and self.estimator is None:
            raise ValueError(
                "needs an `estimator`: matching, gaussian, copula, or forest for mixed columns with missing values"
            )
        if self.kind not in ("conditional", "causal") and self.estimator:
            raise ValueError(f"kind {self.kind} takes no `estimator`; remove it, or use kind: conditional")
        if self.reads_background and self.background is None:
            raise ValueError("needs a `background`: the rows that stand in for missing inputs")
        if self.background is not None and not self.reads_background:
            raise ValueError(f"this {self.kind} fill would ignore its `background`; remove it")
        return self

    @model_validator(mode="after")
    def _causal_order_is_complete(self) -> Self:
        if self.kind != "causal" and (self.order or self.confounded):
            raise ValueError(f"kind {self.kind} takes no `order` or `confounded`; remove them, or use kind: causal")
        if self.kind == "causal" and not self.order:
            raise ValueError("needs an `order`, such as [[a], [b, c]]: causes before their effects")
        if self.order and len(self.confounded or ()) != len(self.order):
            raise ValueError(f"needs `confounded`: true or false for each of the {len(self.order)} groups of `order`")
        return self


class FillSpec(FillSettings):
    background: Annotated[
        Background | None,
        BeforeValidator(lambda value: {"path": value} if isinstance(value, str) else value, Background | str | None),
    ] = None
    """The rows that missing inputs are taken from, usually the training rows."""
