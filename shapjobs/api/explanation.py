"""Defines `Explanation`, which holds attributions as arrays and converts them for pandas, Arrow and shap."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from shapjobs.errors import JobRefused, listed, suggest

_ZERO_WIDTH_SPACE = "\u200b"  # appended to a category such as "3", so that shap does not take it for a number
_PER_ROW_FIELDS = ("sample_counts", "stopped_short", "unmatched_shares")
_AXES = {  # of each array field of an `Explanation`, before any slicing
    **dict.fromkeys(["values", "std_errors"], ("rows", "features", "outputs")),
    **dict.fromkeys(["base_values", "predictions"], ("rows", "outputs")),
    **dict.fromkeys(["interactions", "interaction_std_errors"], ("rows", "features", "features", "outputs")),
    **dict.fromkeys(_PER_ROW_FIELDS, ("rows",)),
}


class Reason(NamedTuple):
    """Represents one thing that counts against a row."""

    code: str  # from `reasons.codes`, or else the feature's name
    text: str  # what a letter says
    value: float  # in the job's unit
    close_call: bool  # whether its rank is within the sampling error


class PlayerInputs(NamedTuple):
    """Holds the inputs that a plot shows beside the values."""

    numbers: np.ndarray  # (rows, players), with NaN where a value is missing or not known
    given: Sequence[pa.ChunkedArray | None]  # each player's input column, or None for a group or an unknown input
    is_category: np.ndarray  # (players,)


class ResultSource(Protocol):
    """Supplies an `Explanation` with its row labels, tables and inputs. Slicing the result does not slice these."""

    @property
    def labels(self) -> Any:
        """Return a pandas index for the rows, or None if they go by their positions."""

    def to_arrow(self, name: str) -> pa.Table: ...

    def inputs(self) -> PlayerInputs: ...


@dataclass(frozen=True, eq=False)
class Explanation:
    """Represents the attributions of some rows.

    Shapes are shap's: (rows, features), with one more axis last if the model has several outputs. It is sliced as
    shap's is, by position, mask or name: `result[0]`, `result[:100]`, `result[:, "age"]` or `result[:, :, "billing"]`.
    """

    values: np.ndarray  # the Shapley values
    std_errors: np.ndarray  # their standard errors, which are 0 where they are exact
    base_values: np.ndarray  # for each row. With the row's values, it adds up to the prediction
    predictions: np.ndarray  # from the model's own library
    sample_counts: np.ndarray  # for each row
    stopped_short: np.ndarray  # whether a row's samples ran out before it reached its target
    unmatched_shares: np.ndarray | None  # of the coalitions for which the estimator `matching` found no row
    interactions: np.ndarray | None  # (rows, features, features): symmetric, each cell the pair's whole effect
    interaction_std_errors: np.ndarray | None  # in the same shape
    features: tuple[str, ...]  # the players: features and groups
    outputs: tuple[str, ...]  # the classes or targets
    scale: str  # the unit of the values, such as raw or probability
    fill: str  # its kind
    fill_id: str  # values can be compared only where this agrees
    background_size: int  # in rows
    method: str  # tree, additive, exact or sampled
    model_id: str | None  # None for a model that has no file
    reasons: list[Any] | None  # a list of `Reason` for each row, the worst first. None without a `reasons` section
    _source: ResultSource = field(repr=False)
    # For each axis that has been sliced, the original indices that remain. A 0-d array means that the axis is gone.
    _kept_indices: dict[str, np.ndarray] = field(default_factory=dict, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the shape of `values`."""
        return np.shape(self.values)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        sizes = " × ".join(f"{size:,} {axis}" for axis, size in zip(self._axes, self.shape, strict=True))
        return f"<Explanation of {sizes or 'one value'}: {self.scale} scale, {self.fill} fill, method {self.method}>"

    @property
    def _axes(self) -> list[str]:
        """Return the names of the axes that `values` has."""
        left = [axis for axis in ("rows", "features", "outputs") if np.ndim(self._kept_indices.get(axis, [])) == 1]
        return left[: len(self.shape)]

    def __getitem__(self, index: Any) -> "Explanation":
        indices, axes = list(index) if isinstance(index, tuple) else [index], self._axes
        if dots := [position for position, part in enumerate(indices) if part is Ellipsis]:
            indices[dots[0] : dots[0] + 1] = [slice(None)] * (len(axes) - len(indices) + 1)
        if len(indices) > len(axes):
            raise IndexError(f"this explanation has {len(axes)} axes: {', '.join(axes) or 'none'}.")
        result = self
        for axis, part in zip(axes, indices, strict=False):
            result = result if isinstance(part, slice) and part == slice(None) else result._slice_axis(axis, part)
        return result

    def _slice_axis(self, axis: str, index: Any) -> "Explanation":
        """Apply `index` to one named axis, in every field that has that axis."""
        axes, size = self._axes, self.shape[self._axes.index(axis)]
        names = {"features": self.features, "outputs": self.outputs}.get(axis, ())
        chosen = np.asarray(np.arange(size)[_names_to_positions(index, names, axis)])
        changes: dict[str, Any] = {
            "_kept_indices": self._kept_indices | {axis: self._kept_indices.get(axis, np.arange(size))[chosen]}
        }
        for name, field_axes in _AXES.items():
            changes[name] = getattr(self, name)
            present = [axis_name for axis_name in field_axes if axis_name in axes] if changes[name] is not None else []
            for dimension in reversed([dimension for dimension, axis_name in enumerate(present) if axis_name == axis]):
                changes[name] = np.take(changes[name], chosen, dimension)
        if names:
            changes[axis] = tuple(names[position] for position in chosen.ravel())
        elif self.reasons is not None:
            changes["reasons"] = (
                [self.reasons[position] for position in chosen] if chosen.ndim else self.reasons[chosen]
            )
        return replace(self, **changes)

    def to_arrow(self, table: str = "explanations") -> pa.Table:
        """Return these rows as the nightly table `explanations`, `reasons` or `interactions` would have them.

        It has the job's keys where the rows have them. Otherwise a column `row` gives each row's position.
        """
        if self._kept_indices:
            raise JobRefused("a slice has no tables. Call to_arrow on the whole result, or to_pandas on the slice.")
        return self._source.to_arrow(table)

    def to_pandas(self, output: str | None = None) -> Any:
        """Return the values as a pandas frame with a column for each feature.

        Its index is that of the frame that was explained, or the day and the keys of published rows. For a model with
        several outputs, `output` picks one. Without it, each row has a line for each of its outputs.
        """
        import pandas as pd

        if output is not None and ("outputs" in self._axes or str(output) not in self.outputs):
            _names_to_positions(str(output), self.outputs, "outputs")
            return self._slice_axis("outputs", str(output)).to_pandas()
        values = np.reshape(self.values, (-1, len(self.features), len(self.outputs)))
        rows = np.ravel(self._kept_indices.get("rows", np.arange(len(values))))
        labels = pd.Index(rows) if self._source.labels is None else self._source.labels[rows]
        lines = values.swapaxes(1, 2).reshape(-1, len(self.features))
        frame = pd.DataFrame(lines, labels.repeat(len(self.outputs)), list(self.features))
        if "outputs" in self._axes:
            frame = frame.set_index(pd.Index(np.tile(self.outputs, len(rows)), name="output"), append=True)
        return frame.dropna(how="all")  # the classes that `top_classes` has left out

    def to_shap(self) -> Any:
        """Return a `shap.Explanation` for shap's plots, in which categories are grey. It needs shap to be installed."""
        import shap

        inputs = self._source.inputs()
        rows = self._kept_indices.get("rows", slice(None))
        features = self._kept_indices.get("features", np.arange(len(self.features)))
        data, shown = _for_plots(inputs, np.ravel(features))
        data, shown = (array[rows] if features.ndim else array[rows, 0] for array in (data, shown))
        values, base_values = np.asarray(self.values, np.float64), self.base_values
        if "rows" in self._axes and "outputs" not in self._axes and np.isnan(base_values).any():
            is_written = ~np.isnan(base_values)  # `top_classes` has left this class out of the other rows
            values, base_values, data, shown = (array[is_written] for array in (values, base_values, data, shown))
        return shap.Explanation(
            values=values if values.ndim else float(values),
            base_values=base_values,
            data=data,
            display_data=shown,
            feature_names=list(self.features) if features.ndim else self.features[0],
            output_names=list(self.outputs) if "outputs" in self._axes else None,
        )


def _names_to_positions(index: Any, names: Sequence[str], axis: str) -> Any:
    """Turn a name, or the names in a list, into positions."""
    if isinstance(index, list):
        return [_names_to_positions(item, names, axis) for item in index]
    if not isinstance(index, str):
        return index
    if index not in names:
        hint = suggest(index, names) or (f" They are {listed(names, 30)}." if names else " Rows go by position.")
        raise JobRefused(f"there is no {index!r} among the {axis}.{hint}")
    return names.index(index)


def _for_plots(inputs: PlayerInputs, players: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return shap's `data` and `display_data` for some players. shap colours whatever it can read as a number."""
    has_categories = inputs.is_category[players].any()
    data = inputs.numbers[:, players].astype(object if has_categories else np.float64)
    shown = np.full(data.shape, "", object)
    for column, player in enumerate(players):
        if (input_column := inputs.given[player]) is not None:
            shown[:, column] = input_column.to_pandas().astype(object).to_numpy()
        if inputs.is_category[player]:
            data[:, column] = shown[:, column] = _as_labels(shown[:, column])
    return data, shown


def _as_labels(values: np.ndarray) -> np.ndarray:
    """Turn categories into strings that shap cannot read as numbers. A null becomes "missing"."""
    import pandas as pd

    codes, levels = pd.factorize(values)
    labels = [str(level).removesuffix(".0") if isinstance(level, float) else str(level) for level in levels]
    are_numbers = pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce").notna()
    labels = [
        label + _ZERO_WIDTH_SPACE if is_number else label for label, is_number in zip(labels, are_numbers, strict=True)
    ]
    return np.array([*labels, "missing"], object)[codes]
