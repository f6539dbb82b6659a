"""Figures of the convex testbed's negative control."""

from matplotlib.figure import Figure

from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import panels


def curves(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    figure, ((losses, distances),) = panels(1, 2, 2.0)
    draw_curves(losses, labels, testbed.runs(), "loss")
    draw_curves(distances, labels, testbed.runs(), "distance", log=True)
    add_curve_legend(figure, labels, testbed.optimizers)
    return figure


FIGURES = {"curves": curves}
