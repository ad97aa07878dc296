"""Checks for `model.must_match` that the score which production stored is this model's."""

import numpy as np
import pyarrow as pa

from shapjobs.common.columns import as_numbers
from shapjobs.errors import JobRefused, OtherScore, listed
from shapjobs.models.encoding.rows import Rows
from shapjobs.models.model import Model
from shapjobs.models.scale import Scale


def check_stored_score(model: Model, table: pa.Table, rows: Rows, prediction: np.ndarray, places: np.ndarray) -> None:
    """Raise OtherScore unless the stored scores match the model's predictions, on one scale for all rows.

    The scale may be the job's output, with or without points, or the raw score or the response, with or without the
    offset. `places` holds each row's index among all that the caller has passed.
    """
    wanted, outputs = model.spec.must_match, model.outputs
    assert wanted is not None
    if len(outputs) > 1 and wanted.output not in outputs:
        raise JobRefused(f"model.must_match.output must say which output is stored: {listed(outputs)}.")
    output = outputs.index(str(wanted.output)) if len(outputs) > 1 else 0
    stored = as_numbers(table[wanted.column], wanted.column)

    def differs(scores: np.ndarray) -> np.ndarray:
        return ~(np.abs(scores - stored) <= wanted.tolerance * np.maximum(1, np.abs(scores)))

    scores = prediction[:, output]
    if differs(scores).any():
        others = [form[:, output] for form in _other_scores(model, rows)]
        forms = [scores, model.scale.from_points(scores), *others]
        scores = min(forms, key=lambda form: (differs(form).sum(), np.nansum(np.abs(form - stored))))
    if differs(scores).any():
        row = differs(scores).argmax()
        error = OtherScore(
            f"model.must_match: column {wanted.column!r} holds {stored[row]:.7g} where this model gives "
            f"{scores[row]:.7g}. The rows were scored by another model or from other inputs."
        )
        error.row, error.column = int(places[row]), wanted.column
        raise error


def _other_scores(model: Model, rows: Rows) -> list[np.ndarray]:
    """Return the raw score and the response, and both with the rows' offsets if those are not yet included."""
    scores = [model.score(rows, linked) for linked in (False, True)]
    if rows.offset is not None and not model.adds_offset:
        scores.append(scores[0] + rows.offset[:, None])
        if model.link and model.link.kind in ("exp", "sigmoid"):
            response = Scale(model.spec.model_copy(update={"output": "response", "points": None}), model.link, "")
            scores.append(response.shifted(scores[1], rows.offset))
        elif model.link:
            scores.append(model.link.on_numbers(scores[-1]))
    return scores
