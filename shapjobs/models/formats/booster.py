"""What the boosting libraries' models share."""

import numpy as np

from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.isolation.load_check import fault_on_loading
from shapjobs.models.model import Predictor
from shapjobs.models.structure.forest import Forest
from shapjobs.models.structure.functions import Link
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, trees


class Booster(Predictor):
    """A predictor whose raw output is a sum of trees."""

    forest: Forest  # unless it is unsupported
    unsupported: str | None = None
    link: Link | None  # None if the library's own response is no link that we know
    features: tuple[str, ...]

    def describe(self, linked: bool) -> list[Score]:
        margins = self.margins(Inputs.of_features(lambda rows: rows, len(self.features)))
        if linked and self.link is None:
            raise Unsupported("its objective turns the margins into a response in a way that is not read")
        return self.link.of(margins) if linked and self.link else margins

    def margins(self, rows: Inputs) -> list[Score]:
        """Describe the raw output, given the `Inputs` that make this model's own `Rows`."""
        if self.unsupported:
            raise Unsupported(self.unsupported)
        return trees(self.forest, rows.then(self.tree_inputs, self.forest.owner))

    def tree_inputs(self, rows: Rows) -> np.ndarray:
        """Return what the forest's nodes test, as (rows, forest columns)."""
        return rows.values


def without_byte_order_mark(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").lstrip()


def try_loading(library: str, content: bytes, frozen: bool) -> None:
    if not frozen and (fault := fault_on_loading(library, content)):
        raise ValueError(fault)


def boosting_rounds(spec: ModelSettings, total: int, best: int | None, default: int) -> int:
    if spec.iterations == "best" and best is None:
        raise JobRefused("model.iterations is `best`, but the model records no best iteration.")
    if isinstance(spec.iterations, int) and spec.iterations > total:
        raise JobRefused(f"model.iterations is {spec.iterations}, but the model has only {total}.")
    rounds = {None: default, "all": total, "best": best}.get(spec.iterations, spec.iterations)  # type: ignore[arg-type]
    return int(rounds)  # type: ignore[arg-type]
