"""Figures of the completion testbed."""

from matplotlib.figure import Figure

from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.dots import paired_deltas
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.style import panels


def errors(inputs: Inputs) -> Figure:
    testbed, labels = inputs.testbed, inputs.labels
    figure, ((train, test),) = panels(1, 2, 2.1)
    draw_curves(train, labels, testbed.runs(), "data_loss")
    draw_curves(test, labels, testbed.runs(), "test_rmse")
    train.set_ylabel("Training MSE")
    for axes in (train, test):
        axes.set_title(testbed.tasks[0].name, parse_math=False)
    add_curve_legend(figure, labels, testbed.optimizers)
    return figure


FIGURES = {"errors": errors, "deltas": paired_deltas}
