"""One model's output less another's. It is read as margins and a head wherever both are."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import is_number, value_type
from shapjobs.config.model import ModelSpec
from shapjobs.errors import JobRefused, ModelRaised, listed
from shapjobs.models.base import Model, Rows, plain_label
from shapjobs.models.coding import Coding
from shapjobs.models.forms import Form
from shapjobs.models.loss import Loss
from shapjobs.models.reading.inputs import Inputs, NotUnderstood
from shapjobs.models.reading.rebase import rebased
from shapjobs.models.reading.scores import Score
from shapjobs.models.scale import Amount


class Difference(Model):
    """Its rows hold the columns as they are stored, since each side has its own precision and its own codes."""

    dtype = np.float64

    def __init__(self, spec: ModelSpec, first: Model, second: Model) -> None:
        super().__init__(spec, list(dict.fromkeys([*first.features, *second.features])), [])
        self._sides, self.library, self.first = (first, second), first.library, first
        place = {name: number for number, name in enumerate(self.features)}
        self._places = [np.array([place[name] for name in side.features]) for side in self._sides]
        self.categorical = first.categorical | second.categorical
        self.holds_gil, self.has_cover = first.holds_gil or second.holds_gil, first.has_cover and second.has_cover
        self.raw_scale, self.outputs, self._rounding = first.raw_scale, first.outputs, 0.0
        _refuse_other_units(first, second)

    @property
    def scored_class(self) -> str | None:
        return self.first.scored_class

    def check_assumptions(self, typical_rows: Callable[[], pa.Table]) -> None:
        for side in self._sides:
            side.check_assumptions(typical_rows)
        order = self._class_order()
        if order is None:
            ours, theirs = map(_class_names, self._sides)
            example = ", ".join(f"{own}: {other}" for own, other in zip(theirs, ours, strict=True))
            raise JobRefused(
                f"the model has the classes {listed(ours)}, and model.minus has {listed(theirs)}. Say which of the "
                f"model's classes each of those is, in model.minus.classes. In the same order, that is {{{example}}}"
            )
        if order == sorted(order) and self.spec.minus:  # such a pairing changes no value, so no day is stale for it
            self.spec = self.spec.model_copy(update={"minus": self.spec.minus.model_copy(update={"classes": {}})})

    def _class_order(self) -> list[int] | None:
        """Where each of the first model's classes is among the second's. None if that is not known."""
        stated = self.spec.minus.classes if self.spec.minus else {}
        renamed = {plain_label(own): plain_label(other) for own, other in stated.items()}
        ours, theirs = ([plain_label(name) for name in _class_names(side)] for side in self._sides)
        theirs = [renamed.get(name, "") for name in theirs] if renamed else theirs
        return [theirs.index(name) for name in ours] if sorted(ours) == sorted(theirs) else None

    def _aligned(self, outputs: Sequence[Amount]) -> Sequence[Amount]:
        """The second model's outputs, for the first model's classes."""
        self._check_alike()
        order, second = self._class_order(), self._sides[1]
        if order is None or order == sorted(order):
            return outputs
        if len(outputs) == len(order):
            return [outputs[place] for place in order]
        if len(outputs) > 1:
            raise JobRefused("the two models score opposite classes, so their squared errors cannot be compared.")
        # Its one output is for the other class: 1 - p, or the margin's negative.
        ends = second.scale.in_points(np.array([0.0, float(second.gives_probability)]))
        return [-outputs[0] + float(ends.sum())]

    def calibrate(self, rows: Rows) -> None:
        for number, side in enumerate(self._sides):
            side.calibrate(self._own_rows(number, rows))

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        own = [side.encode(table, like and like.sides[number]) for number, side in enumerate(self._sides)]
        codings = like.codings if like else [Coding.of(table[name], name, Form()) for name in self.features]
        coded = [coding.encode(table[name], name) for name, coding in zip(self.features, codings, strict=True)]
        sides = like.sides if like else tuple(Rows(rows.values[:0].copy(), codings=rows.codings) for rows in own)
        values, problems = np.array([numbers for numbers, _ in coded]).T, own[1].problems | own[0].problems
        return Rows(values, None, problems, tuple(coding for _, coding in coded), sides=sides)

    def as_given(self, table: pa.Table, rows: Rows, own: pd.DataFrame | None) -> pd.DataFrame | None:
        """Both sides' frames, side by side."""
        frames = [
            side.as_given(table, side.encode(table, like), None)
            for side, like in zip(self._sides, rows.sides, strict=True)
        ]
        return pd.concat(frames, axis=1)

    def scorers(self, rows: Rows) -> list[tuple[Model, Rows]]:
        return [each for number, side in enumerate(self._sides) for each in side.scorers(self._own_rows(number, rows))]

    def _own_rows(self, number: int, rows: Rows) -> Rows:
        side, places = self._sides[number], self._places[number]
        columns = [_column(rows.values[:, place], rows.codings[place]) for place in places]
        own = side.encode(pa.Table.from_arrays(columns, side.features), rows.sides[number])
        if own.problems:
            raise ModelRaised(next(iter(own.problems.values())))
        start = len(self._places[0]) * number
        return own if rows.given is None else replace(own, given=rows.given.iloc[:, start : start + len(places)])

    def predict(self, rows: Rows) -> np.ndarray:
        first, second = (side.predict(self._own_rows(number, rows)) for number, side in enumerate(self._sides))
        self.jitter = max(side.jitter for side in self._sides)
        roundings = (
            side.rounding(each).max(initial=0) for side, each in zip(self._sides, (first, second), strict=True)
        )
        self._rounding = max(self._rounding, sum(roundings))
        return first - np.transpose(self._aligned(list(second.T)))

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        return self.predict(rows)

    def rounding(self, predictions: np.ndarray) -> np.ndarray:
        """A difference does not say how large its terms were, so this is the most of any row so far."""
        return np.full((1, predictions.shape[1]), self._rounding)

    def _check_alike(self) -> None:
        """Some models know their outputs only once they have answered."""
        first, second = self._sides
        if len(first.outputs) != len(second.outputs):
            raise JobRefused(f"model.minus has the outputs {listed(second.outputs)}, not {listed(first.outputs)}.")
        self.outputs = first.outputs

    def read(self) -> None:
        self._read_from(self._described)

    def _described(self) -> Sequence[Score]:
        root, scores = Inputs.of_features(lambda rows: rows, len(self.features)), []
        for number, side in enumerate(self._sides):
            if not side.reading:
                raise NotUnderstood(("of the model, {}", "of model.minus, {}")[number].format(side.obstacle))
            scores.append(
                rebased(side.reading.scores, root.then(partial(self._own_rows, number), self._places[number], True))
            )
        return [first - second for first, second in zip(scores[0], self._aligned(scores[1]), strict=True)]


def _class_names(model: Model) -> Sequence[str]:
    return model.outputs if len(model.outputs) > 1 and not isinstance(model, Loss) else model.classes


def _refuse_other_units(first: Model, second: Model) -> None:
    """A probability less a margin means nothing, unless the job has put each on a scale of points."""
    if first.gives_probability == second.gives_probability or first.spec.points != second.spec.points:
        return
    other = second if first.gives_probability else first
    is_margin = other.spec.output == "log_odds" or (other.knows_its_kind and other.has_probability)
    if is_margin or first.spec.output == second.spec.output == "raw":
        raise JobRefused(
            "one model's output is a probability, and the other's is not. Set model.output: probability, for both."
        )


def _column(numbers: np.ndarray, coding: Coding) -> pa.Array:
    gaps = np.isnan(numbers)
    if coding.levels is not None:
        return coding.levels.take(pa.array(np.where(gaps, 0, numbers).astype(np.int64), mask=gaps))
    column, kind = pa.array(numbers, mask=gaps), value_type(coding.kind)
    whole = is_number(kind) and not pa.types.is_floating(kind) and (gaps | (numbers == np.floor(numbers))).all()
    return column.cast(pa.int64(), safe=False) if whole and pa.types.is_integer(kind) else column
