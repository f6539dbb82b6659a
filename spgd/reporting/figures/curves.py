"""Curves over training: the mean over seeds, in a band of one standard deviation."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from spgd.analysis.curves import curve
from spgd.analysis.labels import Labels
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import add_legend, legend_lines, line_style, marker, panels
from spgd.store.results import Run
from spgd.study.metric import metric_of

POINTS = 250


def draw_curves(
    axes: Axes,
    labels: Labels,
    runs: Iterable[Run],
    name: str,
    log: bool = False,
    cost: bool = False,
    **own_style: Any,
) -> None:
    for run in runs:
        shown, style = curve(run, name, POINTS), line_style(labels, run.optimizer) | own_style
        colour = style["color"]
        on_chart = np.logical_and.accumulate(np.isfinite(shown.mean))
        steps, values = shown.steps[on_chart], shown.values[:, on_chart]
        steps = run.evaluations.mean(axis=0)[steps] if cost else steps
        mean = values.mean(axis=0)
        axes.plot(steps, mean, marker="." if len(steps) == 1 else "", **style)
        if len(values) > 1:
            spread = values.std(axis=0, ddof=1)
            # Cut at the lowest seed, or the band of a loss could fall below zero.
            low = np.maximum(mean - spread, values.min(axis=0))
            axes.fill_between(steps, low, mean + spread, color=colour, alpha=0.1, linewidth=0)
        if not on_chart.all():
            axes.plot(steps[-1:], mean[-1:], marker="x", color=colour, zorder=4, gid="diverged")
    axes.set(xlabel="Step", ylabel=metric_of(name).heading())
    axes.margins(x=0.015)
    if log and axes.dataLim.y1 > 0:
        _log_scale(axes)


def add_curve_legend(
    figure: Figure, labels: Labels, optimizers: list[str], extra: Sequence[Artist] = ()
) -> None:
    diverged = figure.findobj(lambda artist: artist.get_gid() == "diverged")
    marks = [marker("x", "diverged")] if diverged else []
    add_legend(figure, [*legend_lines(labels, optimizers), *extra, *marks])


def loss_views(inputs: Inputs) -> Figure:
    """Each task's loss twice, because Adam's can dwarf the differences among the others."""
    testbed, labels = inputs.testbed, inputs.labels
    without_adam = "adam" in testbed.optimizers and len(testbed.optimizers) > 1
    figure, grid = panels(len(testbed.tasks), 2, 2.1 if len(testbed.tasks) == 1 else 1.55)
    for task, (left, right) in zip(testbed.tasks, grid, strict=True):
        runs = testbed.runs(task)
        draw_curves(left, labels, runs, "loss", log=True)
        rest = [run for run in runs if run.optimizer != "adam"] if without_adam else runs
        draw_curves(right, labels, rest, "loss")
        left.set_title(f"{task.name}: log scale", parse_math=False)
        scale = "linear, without Adam" if without_adam else "linear scale"
        right.set_title(f"{task.name}: {scale}", parse_math=False)
    add_curve_legend(figure, labels, testbed.optimizers)
    return figure


def _log_scale(axes: Axes) -> None:
    axes.set_yscale("log")
    low, high = axes.get_ylim()
    if high < 100 * low:  # Powers of ten alone would leave too few labels.
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_minor_formatter(NullFormatter())
