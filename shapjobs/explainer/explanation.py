"""What `shapjobs.explain` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from shapjobs.explainer.explainer import Explained, Explainer


@dataclass(frozen=True)
class Explanation:
    """Shapes are shap's: (rows, features), with one more axis last if the model has several outputs."""

    values: np.ndarray
    std_errors: np.ndarray
    base_values: np.ndarray
    predictions: np.ndarray
    sample_counts: np.ndarray
    stopped_short: np.ndarray
    unmatched_shares: np.ndarray | None
    interactions: np.ndarray | None  # (rows, features, features): symmetric, each cell the pair's whole effect
    interaction_std_errors: np.ndarray | None
    features: tuple[str, ...]  # the players: features and groups
    outputs: tuple[str, ...]
    scale: str
    fill: str
    fill_id: str
    background_size: int
    method: str
    _inputs: pa.Table = field(repr=False)
    _numbers: np.ndarray = field(repr=False)

    def to_shap(self) -> Any:
        """A `shap.Explanation`, for shap's plots. Needs shap to be installed."""
        import shap

        return shap.Explanation(
            values=self.values.astype(np.float64),
            base_values=self.base_values,
            data=self._numbers,
            display_data=self._inputs.to_pandas().astype(object).to_numpy(),
            feature_names=list(self.features),
            output_names=list(self.outputs) if len(self.outputs) > 1 else None,
        )


def explanation_of(explainer: Explainer, explained: Explained) -> Explanation:
    table, attributions = explained.table, explained.attributions
    model = explainer.model
    count = len(explainer.players)

    def shaped(array: np.ndarray) -> np.ndarray:
        return np.moveaxis(array, 1, -1) if len(model.reported) > 1 else array[:, 0]

    def square(pairs: np.ndarray) -> np.ndarray:
        matrix = np.zeros((*pairs.shape[:2], count, count), pairs.dtype)
        first, second = np.triu_indices(count, 1)
        matrix[..., first, second] = matrix[..., second, first] = pairs
        return shaped(matrix)

    pairs = None if attributions.pairs is None else square(attributions.pairs)
    pair_errors = None if pairs is None else np.zeros_like(pairs)
    if attributions.pair_errors is not None:
        pair_errors = square(attributions.pair_errors)
    column = np.unique(explainer.fill.players.of, return_index=True)[1]
    alone = np.bincount(explainer.fill.players.of) == 1  # a group has no one value to show
    values = shaped(attributions.values)
    return Explanation(
        values=values,
        std_errors=np.zeros(values.shape, np.float32) if attributions.errors is None else shaped(attributions.errors),
        base_values=shaped(attributions.base_value),
        predictions=shaped(attributions.prediction),
        sample_counts=attributions.sample_count,
        stopped_short=attributions.stopped_short,
        unmatched_shares=attributions.unmatched,
        interactions=pairs,
        interaction_std_errors=pair_errors,
        features=explainer.players,
        outputs=model.reported,
        scale=model.scale.name,
        fill=explainer.fill.spec.kind,
        fill_id=explainer.fill.id,
        background_size=explainer.fill.size,
        method=explainer.solver.method,
        _inputs=pa.table(
            [
                table[model.features[i]] if one else pa.repeat("", len(table))
                for i, one in zip(column, alone, strict=True)
            ],
            explainer.players,
        ),
        _numbers=np.where(alone, model.encoder.encode(table, explainer.fill.rows).values[:, column], np.nan),
    )
