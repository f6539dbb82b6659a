"""Figures of the classical solvers."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from spgd.analysis.labels import BLUE, VERMILION
from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import add_legend, panels
from spgd.store.results import Run
from spgd.study.metric import metric_of

LINES: dict[str, dict[str, Any]] = {
    "before": {"color": "grey", "linestyle": "--"},
    "after": {"color": "black"},
}
CLASSES = {1: ("^", VERMILION), -1: ("o", BLUE)}
MAX_POINTS = 1_000


def decision_lines(inputs: Inputs) -> Figure:
    runs = {run.optimizer: run for run in inputs.testbed.runs()}
    shown = {
        "descent": "Logistic, steepest descent",
        "newton": "Logistic, Newton",
        "projected-gradient": "SVM, projected gradient",
    }
    figure, (row,) = panels(1, len(shown), 2.1, sharey=True)
    for (method, title), axes in zip(shown.items(), row, strict=True):
        _points_and_lines(axes, runs[method])
        axes.set(title=title, xlabel="$x_1$", aspect="equal")
    row[0].set_ylabel("$x_2$")
    add_legend(figure, row[0].get_legend_handles_labels()[0])
    return figure


def _points_and_lines(axes: Axes, run: Run) -> None:
    points, classes = (run.traces[name][0, :MAX_POINTS] for name in ("points", "labels"))
    for label, (symbol, colour) in CLASSES.items():
        name = f"$y = {label:+}$"
        axes.plot(*points[classes == label].T, symbol, color=colour, ms=2.8, mew=0, label=name)
    for (name, style), w in zip(LINES.items(), run.traces["ends"][0], strict=True):
        if np.isfinite(w).all() and w.any():
            axes.axline((0, 0), tuple([-w[1], w[0]] / np.abs(w).max()), label=name, **style)
    reach = 1.08 * np.abs(points).max()
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))


def logistic(inputs: Inputs) -> Figure:
    runs = inputs.testbed.runs(inputs.testbed.tasks[0])
    figure, ((losses, distances),) = panels(1, 2, 2.0)
    draw_curves(losses, inputs.labels, runs, "loss")
    draw_curves(distances, inputs.labels, runs, "distance", log=True)
    for axes in (losses, distances):
        _label_steps(axes, "Epoch")
    add_curve_legend(figure, inputs.labels, [run.optimizer for run in runs])
    return figure


def svm(inputs: Inputs) -> Figure:
    runs = inputs.testbed.runs(inputs.testbed.tasks[1])
    figure, ((objectives, gaps),) = panels(1, 2, 2.0)
    colours = {"loss": VERMILION, "dual_objective": BLUE}
    for name, colour in colours.items():
        draw_curves(objectives, inputs.labels, runs, name, color=colour)
    objectives.set_yscale("symlog", linthresh=100)
    objectives.set_ylabel("Objective")
    draw_curves(gaps, inputs.labels, runs, "duality_gap", log=True)
    gaps.set_ylabel(metric_of("duality_gap").label.capitalize() + " / primal")
    for axes in (objectives, gaps):
        axes.set_xlabel("Iteration")
    names = ("primal", "dual")
    lines = [Line2D([], [], color=c, label=n) for n, c in zip(names, colours.values(), strict=True)]
    add_legend(figure, lines)
    return figure


def _label_steps(axes: Axes, name: str) -> None:
    # Newton's method is done within a few epochs, which a linear axis would hide.
    axes.set_xscale("symlog", linthresh=1, linscale=0.4)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=name, xlim=(0, None))


FIGURES = {"lines": decision_lines, "logistic": logistic, "svm": svm}
