"""Figures. They use no global pyplot state, and never read a class name as mathematics."""

import base64
import io
import textwrap
import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from torch import Tensor

from gcpl_med.files import atomic

INK = "#1f5f8b"
MOST_CURVES = 8
_STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "pdf.fonttype": 42,  # journals refuse the default, Type 3
}


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield Figure((width, height), layout="constrained")


def save(canvas: Figure, path: Path, dpi: int = 150) -> None:
    with atomic(path) as scratch:
        canvas.savefig(scratch, dpi=dpi)


def _in_percent(canvas: Figure, axes: Axes) -> str:
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    canvas.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"


def reliability_diagram(bins: Sequence[Mapping[str, float]]) -> str:
    confidence, accuracy = ([b[key] for b in bins] for key in ("confidence", "accuracy"))
    most = max(b["images"] for b in bins)
    with figure(4.2, 3.4) as canvas:
        axes = canvas.subplots()
        axes.plot([0, 1], [0, 1], "--", color="grey")
        axes.plot(confidence, accuracy, color=INK)
        axes.scatter(confidence, accuracy, [8 + 160 * b["images"] / most for b in bins], INK)
        axes.set(xlabel="Stated confidence", ylabel="Accuracy")
        return _in_percent(canvas, axes)


def coverage_curve(points: Sequence[Mapping[str, float]]) -> str:
    with figure(4.2, 3.4) as canvas:
        axes = canvas.subplots()
        axes.plot([p["coverage"] for p in points], [p["accuracy"] for p in points], color=INK)
        axes.set(xlabel="Share kept, most confident first", ylabel="Accuracy", xlim=(0, 1))
        axes.set_ylim(top=min(axes.get_ylim()[1], 1.005))  # no accuracy above 100%
        return _in_percent(canvas, axes)


def roc_curves(figures: Mapping[str, Any], chosen: Collection[str]) -> str:
    """A curve and the point in use for the `chosen` classes, then those with the least area."""
    classes, curves = figures["classes"], figures["roc"]
    order = sorted(curves, key=lambda name: (name not in chosen, classes[name]["auroc"]))
    labels = {name: textwrap.fill(name, 30, max_lines=3) for name in order[:MOST_CURVES]}
    legend_lines = sum(label.count("\n") + 1 for label in labels.values())
    with figure(4.2, 3.9 + 0.2 * legend_lines) as canvas:
        axes, lines = canvas.subplots(), []
        axes.plot([0, 1], [0, 1], "--", color="grey")
        for name in labels:
            curve, point = curves[name], classes[name]
            lines += axes.plot([1 - value for value in curve["specificity"]], curve["sensitivity"])
            marker, size = ("*", 16) if name in chosen else ("o", 7)
            place = 1 - point["specificity"], point["sensitivity"]
            axes.plot(*place, marker, color=lines[-1].get_color(), ms=size, mec="black")
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        # Given outright, a label may begin with an underscore.
        canvas.legend(lines, labels.values(), loc="outside lower center", frameon=False)
        return _in_percent(canvas, axes)


def save_grid(pictures: Tensor, names: Sequence[str], title: str, path: Path) -> None:
    """[C, count, 3, S, S] pictures, one row a class."""
    rows, columns = pictures.shape[:2]
    with figure(1.5 * columns + 2, 1.5 * rows + 0.4) as canvas:
        axes = canvas.subplots()
        sheet = pictures.permute(0, 3, 1, 4, 2).flatten(0, 1).flatten(1, 2)
        axes.imshow((sheet * 255).byte().numpy(), extent=(0, columns, rows, 0))
        axes.set_yticks([row + 0.5 for row in range(rows)], names)
        axes.set(xticks=[], title=title, frame_on=False)
        save(canvas, path)
