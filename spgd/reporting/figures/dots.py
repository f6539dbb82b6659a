"""Figures with a dot for each seed."""

import json

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import NOISE, add_legend, marker, name_of, panels, task_panels
from spgd.study.metric import metric_of

COLUMNS = 3


def per_task(inputs: Inputs) -> Figure:
    """The headline metric of each optimizer, in a panel for each task."""
    testbed, labels = inputs.testbed, inputs.labels
    column, tasks = testbed.compared[0], testbed.tasks
    metric = metric_of(column)
    figure, used = task_panels(len(tasks), COLUMNS, 1.9)
    for task, axes in zip(tasks, used, strict=True):
        names = []
        for place, optimizer in enumerate(testbed.optimizers):
            values = metric.scale * inputs.values(task, optimizer, column).to_numpy(float)
            spread = values.std(ddof=1) if len(values) > 1 else 0
            summary = values.mean() + spread * np.array([-1, 0, 1])
            _column(axes, place, values, summary, labels.colour(optimizer))
            names.append(_name(name_of(labels, optimizer), values))
        _label_columns(axes, names)
        axes.set_title(task.name, parse_math=False)
        axes.set_ylabel(metric.heading())
    _legend(figure, "mean ± one standard deviation")
    return figure


def paired_deltas(inputs: Inputs) -> Figure | None:
    """The candidate minus each baseline on a testbed's only task, in a panel for each metric."""
    if inputs.paired.empty:
        return None
    by_metric, labels = inputs.paired.groupby("metric", sort=False), inputs.labels
    figure, grid = panels(1, len(by_metric), 2.1)
    for (column, comparisons), axes in zip(by_metric, grid.flat, strict=True):
        metric, names = metric_of(column), []
        axes.axhline(0, color="black", linewidth=0.7)
        floor = metric.scale * comparisons["noise_floor"].iloc[0]
        if np.isfinite(floor):
            axes.axhspan(-floor, floor, color=NOISE, alpha=0.6, linewidth=0)
        for place, row in enumerate(comparisons.itertuples()):
            deltas = metric.scale * np.array(json.loads(row.deltas), dtype=float)
            summary = metric.scale * np.array([row.ci_low, row.effect, row.ci_high])
            _column(axes, place, deltas, summary, labels.colour(row.baseline))
            names.append(_name(name_of(labels, row.baseline), deltas))
        _label_columns(axes, names)
        axes.set(
            title=metric.heading(delta=True),
            xlabel="Baseline",
            ylabel=f"{name_of(labels, row.candidate)} − baseline",
        )
    floors = [Patch(color=NOISE, label="noise floor")] * int(
        inputs.paired["noise_floor"].notna().any()
    )
    _legend(figure, "effect with its interval", *floors)
    return figure


def _column(axes: Axes, place: int, values: np.ndarray, summary: np.ndarray, colour: str) -> None:
    """The seeds, and beside them the summary: its lower end, its middle and its upper end."""
    across = place + np.linspace(-0.3, -0.05, len(values))
    axes.plot(across, values, "o", color=colour, markersize=3.5, fillstyle="none", mew=0.8)
    axes.plot([place + 0.15] * 3, summary, "D-", color=colour, markersize=3.5, markevery=[1])


def _name(label: str, values: np.ndarray) -> str:
    missing = int(np.isnan(values).sum())
    return label + (f"\n{missing}†" if missing else "")


def _label_columns(axes: Axes, names: list[str]) -> None:
    axes.set_xticks(range(len(names)), [each.replace(" ", "\n", 1) for each in names], fontsize=6.5)
    axes.set_xlim(-0.6, len(names) - 0.5)
    axes.grid(visible=False, axis="x")


def _legend(figure: Figure, summary: str, *more: Patch) -> None:
    entries = [marker("o", "one seed", fillstyle="none", ms=4), marker("D", summary, ms=4)]
    if any("†" in tick.get_text() for axes in figure.axes for tick in axes.get_xticklabels()):
        entries.append(marker("", "† seeds with no value"))
    add_legend(figure, [*entries, *more])
