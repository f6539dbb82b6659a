"""Figures for a testbed that has none of its own."""

from spgd.reporting.figures.curves import loss_views
from spgd.reporting.figures.dots import per_task

FIGURES = {"results": per_task, "loss": loss_views}
