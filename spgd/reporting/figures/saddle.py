"""Figures of the positive control."""

from matplotlib.figure import Figure

from spgd.analysis.saddle import closed_form_table
from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.dots import per_task
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import panels


def escape(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    times = closed_form_table(testbed, inputs.cells)
    figure, (row,) = panels(1, len(testbed.tasks) + (not times.empty), 1.7)
    for task, axes in zip(testbed.tasks, row, strict=False):
        draw_curves(axes, labels, testbed.runs(task), "loss")
        axes.set(
            title=f"$d$ = {task.setup['dimension']}", ylabel="" if axes is not row[0] else "Value"
        )
    if not times.empty:
        row[-1].plot(times["predicted"], times["escape_step"], "o", color="#333333", ms=2)
        row[-1].axline(
            (times["predicted"].fillna(0).max(),) * 2, slope=1, color="grey", linewidth=0.5
        )
        row[-1].set(title="SGD's escape step", xlabel="Closed form", ylabel="Measured")
    add_curve_legend(figure, labels, testbed.optimizers)
    return figure


FIGURES = {"escape": escape, "results": per_task}
