"""The steps from a row's base value to its prediction."""

from dataclasses import dataclass

from shapjobs.common.text import brief, distinct_labels
from shapjobs.reports.rows import Row, Share


@dataclass(frozen=True)
class Step:
    label: str
    start: float
    value: float
    std_error: float | None  # None for the sum of the smallest


def steps(row: Row, most: int) -> list[Step]:
    ranked = sorted(row.attributions, key=lambda share: -abs(share.value))
    shown, rest = (ranked, []) if len(ranked) <= most + 1 else (ranked[:most], ranked[most:])
    found = []
    position = row.base_value
    for share, name in zip(shown, distinct_labels(share.feature for share in shown), strict=True):
        found.append(Step(_label(name, share, row.has_inputs), position, share.value, share.std_error))
        position += share.value
    if rest:
        found.append(Step(f"{len(rest)} others", position, sum(share.value for share in rest), None))
    return found


def title(row: Row) -> str:
    parts = [f"{brief(name)} {brief(value, 60)}" for name, value in row.key.items()]
    if row.date:
        parts.append(str(row.date))
    if row.output != "value":
        parts.append(f"output {brief(row.output)}")
    return ", ".join(parts)


def _label(name: str, share: Share, has_inputs: bool) -> str:
    if not has_inputs:
        return name
    held = ", ".join(map(brief, share.input)) if isinstance(share.input, list) else share.input
    return f"{name} = {brief(held, 24)}"
