"""The figure of the first page: a line for each testbed, which can be read without a legend."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.analysis.views import headlines
from spgd.reporting import wording
from spgd.reporting.figures.forest import COLOURS, MARGIN, shortened
from spgd.reporting.figures.style import TEXT_WIDTH
from spgd.study.metric import metric_of
from spgd.study.plan import Study

ROW_HEIGHT = 0.31
# Where each column starts, as a share of the width.
TESTBED, AGAINST, CHART, EFFECT, VERDICT = 0, 0.19, 0.37, 0.7, 0.89
CENTRE, REACH = 0.52, 0.15
GREY = "#555555"


def answer(study: Study, metrics: Metrics) -> Figure | None:
    rows, label = list(headlines(study, metrics.verdicts).itertuples()), Labels.of(study).optimizer
    if not rows:
        return None
    figure = Figure(figsize=(TEXT_WIDTH, ROW_HEIGHT * (len(rows) + 1)))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(len(rows) - 0.45, -1.4))
    axes.set_axis_off()
    heads = {
        TESTBED: "Testbed",
        AGAINST: "Strongest baseline",
        EFFECT: "Effect",
        VERDICT: "Verdict",
    }
    for x, head in heads.items():
        _text(axes, x, -0.9, head, weight="bold")
    _text(axes, CENTRE - 0.008, -0.9, "← worse", weight="bold", ha="right")
    _text(axes, CENTRE + 0.008, -0.9, "better →", weight="bold")
    axes.hlines(np.arange(len(rows) + 1) - 0.5, 0, 1, "#cccccc", linewidth=0.5)
    axes.vlines(CENTRE, -0.5, len(rows) - 0.5, "black", linewidth=0.6, zorder=2)
    for y, row in enumerate(rows):
        cells = {
            TESTBED: (shortened(row.testbed, 20), shortened(metric_of(row.metric).label, 24)),
            AGAINST: (shortened(label(row.baseline), 18), row.tuning),
            EFFECT: (wording.effect(row), wording.bounds(row).replace("—", "no interval yet")),
        }
        for x, (first, second) in cells.items():
            _text(axes, x, y - 0.17, first)
            _text(axes, x, y + 0.24, second, color=GREY, size=6.5)
        _text(axes, VERDICT, y, row.verdict, color=COLOURS[row.verdict], weight="bold")
        _interval(axes, y, row)
    return figure


def _interval(axes: Axes, y: int, row: Any) -> None:
    """Each line has a scale of its own, on which its interval and margin just fit."""
    gains = np.array([row.gain_low, row.gain, row.gain_high])
    widest = np.max(np.abs(gains), where=np.isfinite(gains), initial=row.margin) or 1
    low, gain, high = CENTRE + REACH * np.clip(gains / widest, -1.05, 1.05)
    half = REACH * row.margin / widest
    axes.barh(y, 2 * half, 0.8, CENTRE - half, color=MARGIN, linewidth=0)
    colour = COLOURS[row.verdict]
    axes.plot([low, high], [y, y], color=colour, linewidth=1.6, solid_capstyle="butt", zorder=3)
    axes.plot(gain, y, "o", color=colour, ms=4.5, zorder=4)


def _text(axes: Axes, x: float, y: float, text: str, **style: Any) -> None:
    axes.text(x, y, text, va="center", parse_math=False, **style)
