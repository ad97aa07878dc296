"""What `shapjobs.explain` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa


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
