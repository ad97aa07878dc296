"""Defines one model's output minus another's. The difference has margins and a head if both models have."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa

from shapjobs.common.columns import is_number, value_type
from shapjobs.config.model import ModelSettings
from shapjobs.errors import JobRefused, ModelRaised, listed
from shapjobs.models.encoding.codecs import ColumnCodec
from shapjobs.models.encoding.dtypes import PandasDtype
from shapjobs.models.encoding.encoder import Encoder
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import FLOAT32_JITTER, Model, Predictor, plain_label
from shapjobs.models.scale import Amount
from shapjobs.models.structure.inputs import Inputs, Unsupported
from shapjobs.models.structure.scores import Score, rebased
from shapjobs.models.wrappers.loss import Loss


def difference(spec: ModelSettings, first: Model, second: Model) -> Model:
    _refuse_other_units(first, second)
    encoder = DifferenceEncoder(
        spec=spec,
        features=tuple(dict.fromkeys([*first.features, *second.features])),
        categorical=first.encoder.categorical | second.encoder.categorical,
        sides=(first.encoder, second.encoder),
    )
    predictor = Difference(spec, (first, second), encoder)
    order = predictor.class_order
    if spec.minus and order == sorted(order or ()):  # This pairing changes no value, so it must not make a day stale.
        spec = spec.model_copy(update={"minus": spec.minus.model_copy(update={"classes": {}})})
    whole = replace(
        first,
        spec=spec,
        encoder=encoder,
        predictor=predictor,
        link=None,
        has_cover=first.has_cover and second.has_cover,
        holds_gil=first.holds_gil or second.holds_gil,
        predicts_in_float32=FLOAT32_JITTER in (first.jitter, second.jitter),
    )
    return whole.with_structure()


@dataclass(frozen=True, kw_only=True, eq=False)
class DifferenceEncoder(Encoder):
    """Encodes the columns of both models, or sides, as stored, since each has its own precision and codes."""

    sides: tuple[Encoder, Encoder]

    def encode(self, table: pa.Table, like: Rows | None = None) -> Rows:
        by_side = [side.encode(table, like and like.sides[index]) for index, side in enumerate(self.sides)]
        codecs = like.codecs if like else [ColumnCodec.of(table[name], name, PandasDtype()) for name in self.features]
        encoded = [codec.encode(table[name], name) for name, codec in zip(self.features, codecs, strict=True)]
        sides = like.sides if like else tuple(Rows(rows.values[:0].copy(), codecs=rows.codecs) for rows in by_side)
        values = np.array([numbers for numbers, _ in encoded]).T
        problems = by_side[1].problems | by_side[0].problems
        return Rows(values, None, problems, tuple(codec for _, codec in encoded), sides=sides)

    def as_user_frame(self, table: pa.Table, rows: Rows, passed: pd.DataFrame | None) -> pd.DataFrame | None:
        """Return both sides' frames, side by side."""
        frames = [
            side.as_user_frame(table, side.encode(table, like), None)
            for side, like in zip(self.sides, rows.sides, strict=True)
        ]
        return pd.concat(frames, axis=1)

    @cached_property
    def places(self) -> list[np.ndarray]:
        """Return the indices of each side's features among the features of both."""
        index_of = {name: index for index, name in enumerate(self.features)}
        return [np.array([index_of[name] for name in side.features]) for side in self.sides]

    def rows_of_side(self, number: int, rows: Rows) -> Rows:
        """Encode the rows again for side 0 or 1, by that model's own rules."""
        side = self.sides[number]
        features = self.places[number]
        columns = [_decode_column(rows.values[:, feature], rows.codecs[feature]) for feature in features]
        encoded = side.encode(pa.Table.from_arrays(columns, side.features), rows.sides[number])
        if encoded.problems:
            raise ModelRaised(next(iter(encoded.problems.values())).text)
        start = len(self.places[0]) if number else 0
        return (
            encoded
            if rows.user_frame is None
            else replace(encoded, user_frame=rows.user_frame.iloc[:, start : start + len(features)])
        )


@dataclass(frozen=True)
class Difference(Predictor):
    gives_job_output: ClassVar[bool] = True  # each side has its own link and points

    spec: ModelSettings
    sides: tuple[Model, Model]
    encoder: DifferenceEncoder

    def score(self, rows: Rows, linked: bool) -> np.ndarray:
        first, second = (side.predict(its_rows) for side, its_rows in self._sides_with_rows(rows))
        return first - np.transpose(self._align_classes(list(second.T)))

    def describe(self, linked: bool) -> list[Score]:
        root = Inputs.of_features(lambda rows: rows, len(self.encoder.features))
        scores = []
        for index, side in enumerate(self.sides):
            if not side.structure:
                raise Unsupported(f"of {('the model', 'model.minus')[index]}, {side.unsupported}")
            inputs = root.then(partial(self.encoder.rows_of_side, index), self.encoder.places[index], linear=True)
            scores.append(rebased(side.structure.scores, inputs))
        return [first - second for first, second in zip(scores[0], self._align_classes(scores[1]), strict=True)]

    def probed(self, model: Model, rows: Rows) -> Model:
        (first, first_rows), (second, second_rows) = self._sides_with_rows(rows)
        first = first.probed(first_rows)
        if isinstance(first.predictor, Loss) and isinstance(second.predictor, Loss):  # they share one centre
            second = replace(second, predictor=replace(second.predictor, centre=first.predictor.centre))
        second = second.probed(second_rows)
        return model if (first, second) == self.sides else difference(self.spec, first, second)

    def check_assumptions(self, model: Model, typical_rows: Callable[[], pa.Table]) -> None:
        for side in self.sides:
            side.check_assumptions(typical_rows)
        if self.class_order is None:
            first_classes, second_classes = map(_class_names, self.sides)
            example = ", ".join(f"{label}: {other}" for label, other in zip(second_classes, first_classes, strict=True))
            raise JobRefused(
                f"the model has the classes {listed(first_classes)}, and model.minus has {listed(second_classes)}. "
                "Say which of the model's classes each of those is, in model.minus.classes. "
                f"In the same order, that is {{{example}}}"
            )

    def may_round(self, model: Model) -> bool:
        return any(side.predictor.may_round(side) for side in self.sides)

    def rounding(self, model: Model, rows: Rows, predictions: np.ndarray) -> np.ndarray:
        """Add up the sides' rounding. A difference does not say how large its terms were, so they are scored again."""
        total = np.zeros_like(predictions)
        for side, its_rows in self._sides_with_rows(rows):
            if side.predictor.may_round(side):
                total += side.rounding(its_rows, side.predict(its_rows)).max(axis=1, keepdims=True)
        return total

    def user_models(self, model: Model, rows: Rows) -> list[tuple[Model, Rows]]:
        return [
            pair
            for side, its_rows in self._sides_with_rows(rows)
            for pair in side.predictor.user_models(side, its_rows)
        ]

    def _sides_with_rows(self, rows: Rows) -> list[tuple[Model, Rows]]:
        return [(side, self.encoder.rows_of_side(index, rows)) for index, side in enumerate(self.sides)]

    @cached_property
    def class_order(self) -> list[int] | None:
        """Return the index of each of the first model's classes among the second's, or None if they do not match."""
        stated = self.spec.minus.classes if self.spec.minus else {}
        renamed = {plain_label(label): plain_label(other) for label, other in stated.items()}
        first_classes, second_classes = ([plain_label(name) for name in _class_names(side)] for side in self.sides)
        second_classes = [renamed.get(name, "") for name in second_classes] if renamed else second_classes
        return (
            [second_classes.index(name) for name in first_classes]
            if sorted(first_classes) == sorted(second_classes)
            else None
        )

    def _align_classes(self, outputs: Sequence[Amount]) -> Sequence[Amount]:
        """Reorder the second model's outputs to match the first model's classes."""
        first, second = self.sides
        if len(first.outputs) != len(second.outputs):
            raise JobRefused(f"model.minus has the outputs {listed(second.outputs)}, not {listed(first.outputs)}.")
        order = self.class_order
        if order is None or order == sorted(order):
            return outputs
        if len(outputs) == len(order):
            return [outputs[index] for index in order]
        if len(outputs) > 1:
            raise JobRefused("the two models score opposite classes, so their squared errors cannot be compared.")
        # Its one output is for the other class: 1 - p, or the margin's negative.
        ends = second.scale.in_points(np.array([0.0, float(second.gives_probability)]))
        return [-outputs[0] + float(ends.sum())]


def _class_names(model: Model) -> Sequence[str]:
    return model.outputs if len(model.outputs) > 1 and not isinstance(model.predictor, Loss) else model.classes


def _refuse_other_units(first: Model, second: Model) -> None:
    """Refuse to subtract a margin and a probability, unless the job gives them different `points`."""
    if first.gives_probability == second.gives_probability or first.spec.points != second.spec.points:
        return
    other = second if first.gives_probability else first
    is_margin = other.spec.output == "log_odds" or (other.task_is_known and other.has_probability)
    if is_margin or first.spec.output == second.spec.output == "raw":
        raise JobRefused(
            "one model's output is a probability, and the other's is not. Set model.output: probability, for both."
        )


def _decode_column(numbers: np.ndarray, codec: ColumnCodec) -> pa.Array:
    missing = np.isnan(numbers)
    if codec.levels is not None:
        return codec.levels.take(pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing))
    column = pa.array(numbers, mask=missing)
    kind = value_type(codec.kind)
    whole = is_number(kind) and not pa.types.is_floating(kind) and (missing | (numbers == np.floor(numbers))).all()
    return column.cast(pa.int64(), safe=False) if whole and pa.types.is_integer(kind) else column
