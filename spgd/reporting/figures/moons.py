"""Figures of the moons testbed."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from spgd.analysis.curves import curve
from spgd.reporting.figures.curves import POINTS, add_curve_legend, draw_curves
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import PALE, add_legend, legend_lines, line_style, marker, panels


def surface(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    (task,) = testbed.tasks
    views = {name: inputs.landscape(task, name) for name in testbed.optimizers}
    plane = views[testbed.optimizers[0]]
    figure, ((axes,),) = panels(1, 1, 3.1)

    visited = np.concatenate([curve(run, "loss", POINTS).values[0] for run in testbed.runs()])
    visited = visited[visited > 0]
    low, high = (visited.min(), visited.max()) if len(visited) else (1, 1)
    levels = np.geomspace(low, max(high, 1.01 * low), 15)
    shown = plane["loss"].clip(min=low / 2)
    filled = axes.contourf(
        plane["x"], plane["y"], shown, levels, norm=LogNorm(), cmap=PALE, extend="both"
    )
    bar = figure.colorbar(filled, label="Training loss", ticks=levels[::2], format="%.3g")
    bar.minorticks_off()

    outline = [withStroke(linewidth=2.4, foreground="white")]
    for name, view in views.items():
        effects = [] if name == "sgd" else outline
        axes.plot(*view["path"].T, path_effects=effects, **line_style(labels, name))
        end = "X" if view["diverged"] else "s"
        size, layer = (4, 5) if name == "sgd" else (7, 4)
        axes.plot(
            *view["path"][-1], end, c=labels.colour(name), mec="w", mew=0.5, ms=size, zorder=layer
        )
    axes.plot(0, 0, "o", color="white", mec="black", ms=6, zorder=3.5)
    first, second = (f"{share:.0%} of the displacement" for share in plane["share"])
    axes.set(xlabel=f"First direction ({first})", ylabel=f"Second direction ({second})")
    axes.yaxis.set_major_locator(MaxNLocator(6))
    axes.grid(visible=False)
    extra = [marker("o", "start", fillstyle="none"), marker("s", "end")]
    if any(view["diverged"] for view in views.values()):
        extra.append(marker("X", "diverged"))
    add_legend(figure, [*legend_lines(labels, testbed.optimizers), *extra])
    return figure


def curves(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    figure, ((losses, norms),) = panels(1, 2, 2.1)
    draw_curves(losses, labels, testbed.runs(), "loss", log=True)
    threshold = {"color": "grey", "linestyle": ":"}
    norms.axhline(testbed.settings["eps"], **threshold)
    draw_curves(norms, labels, testbed.runs(), "grad_norm", log=True)
    add_curve_legend(figure, labels, testbed.optimizers, [Line2D([], [], label="ε", **threshold)])  # type: ignore[arg-type]
    return figure


FIGURES = {"surface": surface, "curves": curves}
