"""The look that all figures share, and how they are saved."""

from collections.abc import Iterable, Sequence
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.font_manager import findSystemFonts
from matplotlib.lines import Line2D
from matplotlib.text import Text

from spgd.analysis.labels import Labels
from spgd.reporting.fonts import families_for, has_glyph
from spgd.store.files import write_bytes

TEXT_WIDTH = 6.5  # inches, as in the PDF, so that type is printed at its true size

NOISE = "#E6C96A"
# For surfaces: pale enough that every optimizer's colour shows on it.
PALE = LinearSegmentedColormap.from_list("pale", ["#fffdf2", "#e3e6e0", "#9fadbb"])
# SGD often coincides with a perturbed method; dashed and on top, it hides nothing.
_LINES: dict[str, dict[str, Any]] = {
    name: {"linestyle": (0, (3, 2.5)), "zorder": 3} for name in ("sgd", "descent")
}

matplotlib.rcParams.update(
    {
        "font.size": 8,
        "axes.titlesize": 8.5,
        "axes.linewidth": 0.6,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "grid.color": "#e8e8e8",
        "grid.linewidth": 0.5,
        "xtick.labelsize": 7,
        "ytick.labelsize": 7,
        "lines.linewidth": 1.2,
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "savefig.dpi": 200,
    }
)


def plain(text: str) -> str:
    """A user's text, which Matplotlib must not take for mathematics."""
    return text.replace("$", r"\$")


def name_of(labels: Labels, optimizer: str) -> str:
    return plain(labels.optimizer(optimizer))


def line_style(labels: Labels, optimizer: str) -> dict[str, Any]:
    return {"color": labels.colour(optimizer)} | _LINES.get(optimizer, {})


def panels(rows: int, columns: int, row_height: float, **shared: Any) -> tuple[Figure, np.ndarray]:
    """A figure as wide as the text, and its axes as a 2-D array."""
    figure = Figure(figsize=(TEXT_WIDTH, rows * row_height + 0.4), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **shared)


def task_panels(count: int, columns: int, row_height: float) -> tuple[Figure, np.ndarray]:
    """That many panels, in rows of at most `columns`, as a flat array."""
    figure, grid = panels(-(-count // columns), min(count, columns), row_height)
    for unused in grid.flat[count:]:
        unused.remove()
    return figure, grid.flat[:count]


def marker(symbol: str, label: str, colour: str = "black", **style: Any) -> Line2D:
    """A legend entry for a marker."""
    return Line2D([], [], marker=symbol, linestyle="", color=colour, label=label, **style)


def legend_lines(labels: Labels, optimizers: Iterable[str]) -> list[Line2D]:
    """A legend entry for each optimizer."""
    return [
        Line2D([], [], label=name_of(labels, name), **line_style(labels, name))
        for name in optimizers
    ]


def add_legend(figure: Figure, handles: Sequence[Artist]) -> None:
    """One legend above the panels, where it can cover no data."""
    figure.legend(
        handles=handles, loc="outside upper center", ncols=len(handles), columnspacing=1.3
    )


def rendered(figure: Figure) -> dict[str, bytes]:
    """The content of its files, by their suffixes."""
    for text in figure.findobj(Text):
        if odd := [c for c in text.get_text() if not (c.isascii() or has_glyph("DejaVu Sans", c))]:
            text.set_fontfamily(["DejaVu Sans", *families_for("".join(odd))])
    figure.savefig(png := BytesIO(), format="png", metadata={"Software": None})
    figure.set_layout_engine("none")
    # Without a date, the same figure gives the same bytes.
    figure.savefig(pdf := BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {".png": png.getvalue(), ".pdf": pdf.getvalue()}


@cache
def renderer() -> list[object]:
    """What a figure's looks depend on outside spgd."""
    # Asking for the backend would load one.
    style = [str(matplotlib.rcParams[name]) for name in matplotlib.rcParams if name != "backend"]
    return [matplotlib.__version__, style, sorted(findSystemFonts())]


def save(figure: Figure, stem: Path) -> None:
    for suffix, content in rendered(figure).items():
        write_bytes(stem.with_suffix(suffix), content)
