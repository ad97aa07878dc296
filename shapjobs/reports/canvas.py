"""The look of every chart, and its way into a page."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

UP, DOWN, INK, FAINT = "#d6455d", "#2b7bba", "#263238", "#b0bec5"
WIDE, HALF = 11.0, 5.4  # inches

_STYLE: Any = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "svg.fonttype": "none",  # the browser draws the text, in whatever script it is
    "text.parse_math": False,  # a name may hold a dollar sign
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": FAINT,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "xtick.color": INK,
    "ytick.color": INK,
    "legend.frameon": False,
    "date.converter": "concise",
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def embedded(chart: Figure) -> str:
    """As the address of an image, inside which no script can run."""
    chart.savefig(content := io.BytesIO(), format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(content.getvalue()).decode()
