"""Validation curves with their targets, and the performance profile."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.analysis.speedups import performance_profile
from spgd.analysis.times import COSTS, budget_ends
from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.style import add_legend, legend_lines, line_style, marker, task_panels
from spgd.study.cell import PlannedTask
from spgd.study.metric import metric_of
from spgd.study.plan import PlannedTestbed, Study

_COUNTED = COSTS[:2]
_TARGET = {"color": "#777777", "linestyle": ":", "linewidth": 1}


def validation(study: Study, metrics: Metrics) -> Figure | None:
    if not (tasks := study.validated_tasks):
        return None
    labels, targets = Labels.of(study), metrics.times.groupby(["testbed", "task"])["target"].first()
    figure, all_axes = task_panels(
        2 * len(tasks), 4 if len(tasks) > 2 else 2, 1.45 if len(tasks) > 2 else 2.2
    )
    for (testbed, task), pair in zip(tasks, all_axes.reshape(-1, 2), strict=True):
        for axes, cost in zip(pair, _COUNTED, strict=True):
            _draw_task(axes, labels, testbed, task, cost, targets.get((testbed.name, task.name)))
        pair[1].set_ylabel("")
    extra = [Line2D([], [], label="target", **_TARGET)] if len(targets) else []  # type: ignore[arg-type]
    extra += [marker("o", "end of a budget", ms=3)] * any(task.budgets for _, task in tasks)
    add_curve_legend(figure, labels, tasks[0][0].optimizers, extra)
    return figure


def profile(study: Study, metrics: Metrics) -> Figure | None:
    times = metrics.times.merge(metrics.speedups[["testbed", "task"]].drop_duplicates())
    if times.empty:
        return None
    labels, optimizers = Labels.of(study), times["optimizer"].unique()
    figure, all_axes = task_panels(2, 2, 2)
    for axes, cost in zip(all_axes, _COUNTED, strict=True):
        steps = performance_profile(times, cost)
        end = 1.2 * np.max(steps["ratio"].to_numpy(), initial=2)
        for name in optimizers:
            own = steps[steps["optimizer"] == name]
            shares = [0, *own["share"]]
            axes.step(
                [1, *own["ratio"], end],
                [*shares, shares[-1]],
                where="post",
                **line_style(labels, name),
            )
        axes.set_xscale("log", base=2)
        axes.set(xlabel=f"{cost.capitalize()}, as a multiple of the fewest", ylim=(-0.02, 1.02))
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    all_axes[0].set_ylabel("Runs at the target")
    add_legend(figure, legend_lines(labels, optimizers))
    return figure


def _draw_task(
    axes: Axes,
    labels: Labels,
    testbed: PlannedTestbed,
    task: PlannedTask,
    cost: str,
    target: float | None,
) -> None:
    metric, runs = metric_of(testbed.compared[0]), testbed.runs(task, task.leading)
    draw_curves(axes, labels, runs, metric.name, cost=cost == "evaluations")
    for name, ends in budget_ends(testbed, task).items():
        spent = ends.costs[..., COSTS.index(cost)].mean(axis=0)
        axes.plot(spent, ends.values.mean(axis=0), "o", ms=3, color=labels.colour(name))
        axes.margins(x=0.04)
    if target is not None:
        axes.axhline(target, **_TARGET)  # type: ignore[arg-type]
    # The first few values would dwarf the differences that matter.
    lines = (np.asarray(line.get_ydata(), float) for line in axes.lines)
    late = np.concatenate([y[len(y) // 6 :] for y in lines])
    if len(late := late[np.isfinite(late)]) and (room := 0.15 * np.ptp(late)):
        axes.set_ylim(late.min() - room, late.max() + room)
    if metric.scale == 100:
        axes.yaxis.set_major_formatter(PercentFormatter(1, symbol=""))
    axes.set_xlabel(cost.capitalize())
    axes.set_title(task.name + " (tuned)" * bool(task.leading), parse_math=False)
    axes.locator_params(axis="x", nbins=3)
