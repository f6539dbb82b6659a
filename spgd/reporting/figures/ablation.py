"""Figures of the ablation testbed."""

import numpy as np
from matplotlib.figure import Figure

from spgd.analysis.ablation import grid_table
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import panels
from spgd.study.metric import metric_of

# Each colour map is turned so that darker is better.
PANELS = {
    "test_accuracy": ("Blues", "{:.1f}"),
    "final_loss": ("Blues_r", "{:#.3g}"),
    "evaluations": ("Blues_r", "{:,.0f}"),
}


def heatmaps(inputs: Inputs) -> Figure:
    grid = grid_table(inputs.testbed, inputs.cells)
    rows, columns = grid["n_p"].nunique(), grid["iter_p"].nunique()
    figure, (row,) = panels(1, len(PANELS), 0.45 + 0.33 * rows)
    for (column, (colours, layout)), axes in zip(PANELS.items(), row, strict=True):
        metric = metric_of(column)
        table = metric.scale * grid.pivot(index="n_p", columns="iter_p", values=column)
        image = axes.imshow(table, cmap=colours, aspect="auto", origin="lower")
        for (y, x), value in np.ndenumerate(table.to_numpy()):
            red, green, blue, _ = image.to_rgba(np.array(value))
            dark = not np.isnan(value) and 0.3 * red + 0.59 * green + 0.11 * blue < 0.55
            text = "diverged" if np.isnan(value) else layout.format(value)
            size = min(6.3, 26 / columns)
            axes.text(x, y, text, ha="center", va="center", size=size, c="w" if dark else "k")
        axes.set_xticks(range(columns), table.columns)
        axes.set_yticks(range(rows), table.index)
        axes.set(title=metric.heading(), xlabel="Steps between phases", ylabel="Candidates")
        axes.grid(visible=False)
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    return figure


FIGURES = {"heatmaps": heatmaps}
