"""The log-odds of a booster that has a margin for each of its two classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model, Predictor
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.scores import Score


def with_one_margin(model: Model) -> Model:
    """Return the model with the second class's margin less the first's, if the job asks for those log-odds."""
    is_pair = len(model.outputs) == 2 and model.link == Link("softmax") and not model.spec.offset_column
    if not (is_pair and model.spec.output == "log_odds"):
        return model
    return replace(model, predictor=TwoClasses(model.predictor), outputs=("value",), link=Link("sigmoid"))


@dataclass(frozen=True)
class TwoClasses(Predictor):
    both: Predictor

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        scores = self.both.score(rows, linked)
        return scores[:, 1:] if linked else scores[:, 1:] - scores[:, :1]

    def describe(self, linked: bool) -> list[Score]:
        first, second = self.both.describe(False)
        return Link("sigmoid" if linked else "identity").of([second - first])

    def check_assumptions(self, model: Model, typical_rows: Callable[[], pa.Table]) -> None:
        self.both.check_assumptions(model, typical_rows)
