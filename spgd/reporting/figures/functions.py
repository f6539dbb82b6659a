"""Figures of the functions testbed."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from spgd.analysis.curves import BEST
from spgd.analysis.labels import function_label
from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import PALE, add_legend, marker, name_of, panels, task_panels
from spgd.store.arrays import Arrays
from spgd.study.metric import metric_of

OPTIMA = {"rosenbrock": (1, 1), "peaks": (0.228, -1.626), "easom": (np.pi, np.pi), "levi13": (1, 1)}
STAR = {"color": "#F0E442", "mec": "black", "mew": 0.5, "ms": 9}


def trajectories(inputs: Inputs) -> Figure | None:
    testbed, labels = inputs.testbed, inputs.labels
    tasks = [task for task in testbed.tasks if task.setup["dimension"] == 2]
    if not tasks:
        return None
    figure, grid = panels(
        len(tasks), len(testbed.optimizers), min(2, 6.2 / len(testbed.optimizers))
    )
    for task, row in zip(tasks, grid, strict=True):
        function = task.setup["function"]
        for optimizer, axes in zip(testbed.optimizers, row, strict=True):
            _trajectory(axes, inputs.landscape(task, optimizer), labels.colour(optimizer))
            axes.plot(*OPTIMA.get(function, (0, 0)), "*", zorder=2.5, **STAR)
        row[0].set_ylabel(f"{function_label(function)}\n$x_2$")
    for optimizer, top, bottom in zip(testbed.optimizers, grid[0], grid[-1], strict=True):
        top.set_title(name_of(labels, optimizer))
        bottom.set_xlabel("$x_1$")
    star = marker("*", "optimum")
    star.set(**STAR)
    ends = [marker("s", "end", ms=4), marker("X", "diverged from here")]
    add_legend(figure, [marker("o", "start", fillstyle="none", ms=5), *ends, star])
    return figure


def _trajectory(axes: Axes, view: Arrays, colour: str) -> None:
    x, y, path = view["x"], view["y"], view["path"]
    # Shading by rank shows the valleys of a gentle function and of a steep one alike.
    levels = np.unique(np.quantile(view["loss"], np.linspace(0, 1, 12) ** 1.6))
    bands = np.digitize(view["loss"], levels[1:-1])
    axes.imshow(bands, extent=(x[0], x[-1], y[0], y[-1]), origin="lower", cmap=PALE)
    axes.plot(*path.T, color=colour, linewidth=0.8)
    axes.plot(*path[0], "o", color="white", mec="black", mew=0.6, ms=3.8, zorder=3)
    end, size = ("X", 6) if view["diverged"] else ("s", 3.2)
    axes.plot(*path[-1], end, color=colour, mec="white", mew=0.4, ms=size, zorder=4)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(3, symmetric=True, steps=[1, 2, 5, 10]))
    axes.tick_params(labelsize=6, length=2, pad=1.5)
    axes.grid(visible=False)


def running_minimum(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    tasks = sorted(testbed.tasks, key=lambda task: task.setup["dimension"])
    figure, used = task_panels(len(tasks), min(len(testbed.settings["names"]), 3), 1.4)
    for task, axes in zip(tasks, used, strict=True):
        function, dimension = task.setup["function"], task.setup["dimension"]
        draw_curves(axes, labels, testbed.runs(task), BEST)
        axes.set_yscale("symlog", linthresh=testbed.settings["success_below"], linscale=0.5)
        _label_symlog(axes)
        axes.set_title(f"{function_label(function)}, $d$ = {dimension}")
        axes.set(xlabel="", ylabel="")
    figure.supxlabel("Step", fontsize=8)
    figure.supylabel(metric_of(BEST).heading(), fontsize=8)
    add_curve_legend(figure, labels, testbed.optimizers)
    return figure


def _label_symlog(axes: Axes) -> None:
    low, high = axes.dataLim.intervaly
    if low > high:  # Every start overflowed, so nothing was drawn.
        return
    axes.set_ylim(0.9 * low, 1.1 * high + 1e-6)
    if high < 30 * low:  # Powers of ten alone would leave too few labels.
        ticks = MaxNLocator(4).tick_values(low, high)
        ticks = ticks[(ticks >= 0.9 * low) & (ticks <= 1.1 * high)]
        axes.set_yticks(ticks, [f"{tick:g}" for tick in ticks])


def success_rates(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    rates = 100 * inputs.cells.pivot_table("success", "task", "optimizer", sort=False)
    figure, ((axes,),) = panels(1, 1, 1.9)
    width = 0.86 / len(testbed.optimizers)
    for place, optimizer in enumerate(testbed.optimizers):
        centres = np.arange(len(rates)) - 0.43 + width * (place + 0.5)
        bars = axes.bar(centres, rates[optimizer], width, color=labels.colour(optimizer))
        axes.bar_label(bars, fmt="%.0f", fontsize=min(4.8, 45 / len(rates)), padding=1)
    names = [
        f"{function_label(task.setup['function'])}\n$d$ = {task.setup['dimension']}"
        for task in testbed.tasks
    ]
    axes.set_xticks(range(len(rates)), names, fontsize=min(7, 63 / len(rates)))
    axes.set(ylabel=metric_of("success").heading(), ylim=(0, 108), xlim=(-0.55, len(rates) - 0.45))
    axes.grid(visible=False, axis="x")
    patches = [
        Patch(color=labels.colour(name), label=name_of(labels, name)) for name in testbed.optimizers
    ]
    add_legend(figure, patches)
    return figure


FIGURES = {"trajectories": trajectories, "minimum": running_minimum, "success": success_rates}
