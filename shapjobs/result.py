"""What a run reports."""

from dataclasses import dataclass


@dataclass(frozen=True)
class RunResult:
    """Rows read = rows explained + rows filtered out + rows set aside."""

    name: str
    output: str
    fill: str
    fill_id: str
    background_size: int
    method: str
    rows_read: int
    rows_explained: int
    rows_filtered: int
    rows_rejected: int
    rows_stopped_short: int  # explained, but without reaching method.target_std_error
    top_features: dict[str, float]  # by mean absolute value, largest first
