"""Holds what the predictors of XGBoost, LightGBM and CatBoost share, and two wrappers around those predictors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.isolation.load_check import fault_on_loading
from shapjobs.models.model import Model, Predictor
from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, mean, trees


class Booster(Predictor):
    """Serves as the base of a predictor whose raw output is a sum of trees."""

    forest: Forest  # not used if `unsupported` is set
    unsupported: str | None = None  # why the model cannot be described as trees
    link: Link | None  # None if the library's own response is no link that we know
    features: tuple[str, ...]

    def describe(self, linked: bool) -> list[Score]:
        margins = self.margins(Inputs.of_features(lambda rows: rows, len(self.features)))
        if linked and self.link is None:
            raise Unsupported("its objective turns the margins into a response in a way that is not read")
        return self.link.of(margins) if linked and self.link else margins

    def margins(self, rows: Inputs) -> list[Score]:
        """Describe the raw output. `rows` is the step that yields `Rows` in this model's own encoding."""
        if self.unsupported:
            raise Unsupported(self.unsupported)
        return trees(self.forest, rows.then(self.tree_inputs, self.forest.owner))

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """Return what the forest's nodes test, as (rows, forest columns)."""
        return rows.values


def without_byte_order_mark(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").lstrip()


def try_loading(library: str, content: bytes, frozen: bool) -> None:
    """Load a file in another process first, since a damaged one can crash its library. Raise ValueError on a fault.

    A frozen file has been loaded before, and is not tried again.
    """
    if not frozen and (fault := fault_on_loading(library, content)):
        raise ValueError(fault)


def boosting_rounds(spec: ModelSettings, total: int, best: int | None, default: int) -> int:
    """Resolve model.iterations to a count of rounds. `best` is the count that early stopping chose, if any."""
    if spec.iterations == "best" and best is None:
        raise JobRefused("model.iterations is `best`, but the model records no best iteration.")
    if isinstance(spec.iterations, int) and spec.iterations > total:
        raise JobRefused(f"model.iterations is {spec.iterations}, but the model has only {total}.")
    rounds = {None: default, "all": total, "best": best}.get(spec.iterations, spec.iterations)  # type: ignore[arg-type]
    return int(rounds)  # type: ignore[arg-type]


def averaged(folds: Sequence[Model]) -> Model:
    """Return the mean of a cross-validation's boosters. They share an encoder, and their mean has no one link."""
    return replace(folds[0], predictor=Folds([fold.predictor for fold in folds]), link=None)


@dataclass(frozen=True)
class Folds(Predictor):
    """Averages the predictions of several boosters."""

    folds: Sequence[Predictor]

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return np.mean([fold.score(rows, linked) for fold in self.folds], axis=0)

    def describe(self, linked: bool) -> list[Score]:
        return mean([fold.describe(linked) for fold in self.folds])


def with_one_margin(model: Model) -> Model:
    """Reduce a two-class softmax model to one margin, if the job asks for log-odds.

    That margin is the second class's less the first's. Any other model is returned unchanged.
    """
    is_pair = len(model.outputs) == 2 and model.link == Link("softmax") and not model.spec.offset_column
    if not (is_pair and model.spec.output == "log_odds"):
        return model
    return replace(model, predictor=TwoClasses(model.predictor), outputs=("value",), link=Link("sigmoid"))


@dataclass(frozen=True)
class TwoClasses(Predictor):
    """Gives one margin, for a booster that has one for each of its two classes."""

    both: Predictor

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        scores = self.both.score(rows, linked)
        return scores[:, 1:] if linked else scores[:, 1:] - scores[:, :1]

    def describe(self, linked: bool) -> list[Score]:
        first, second = self.both.describe(linked=False)
        return Link("sigmoid" if linked else "identity").of([second - first])

    def check_assumptions(self, model: Model, typical_rows: Callable[[], pa.Table]) -> None:
        self.both.check_assumptions(model, typical_rows)
