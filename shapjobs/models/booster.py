"""What the boosting libraries' models share."""

import numpy as np

from shapjobs.config.job import ModelSpec
from shapjobs.errors import JobRefused
from shapjobs.models.base import Model, Rows
from shapjobs.models.forest import Forest
from shapjobs.models.reading.functions import Link
from shapjobs.models.reading.inputs import Inputs, NotUnderstood
from shapjobs.models.reading.scores import Score, trees


class Booster(Model):
    forest: Forest  # unless it has an obstacle
    link: Link

    def describe(self, linked: bool) -> list[Score]:
        margins = self.margins(Inputs.of_features(lambda rows: rows, len(self.features)))
        return self.link.of(margins) if linked else margins

    def margins(self, rows: Inputs) -> list[Score]:
        """The raw output, where `rows` makes this model's own Rows."""
        if self.obstacle:
            raise NotUnderstood(self.obstacle)
        return trees(self.forest, rows.then(self.tree_inputs, self.forest.owner))

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """What the forest's nodes test, of shape (rows, forest columns)."""
        return rows.values


def boosting_rounds(spec: ModelSpec, total: int, best: int | None, default: int) -> int:
    if spec.iterations == "best" and best is None:
        raise JobRefused("model.iterations is `best`, but the model records no best iteration.")
    if isinstance(spec.iterations, int) and spec.iterations > total:
        raise JobRefused(f"model.iterations is {spec.iterations}, but the model has only {total}.")
    rounds = {None: default, "all": total, "best": best}.get(spec.iterations, spec.iterations)  # type: ignore[arg-type]
    return int(rounds)  # type: ignore[arg-type]
