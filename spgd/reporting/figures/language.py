"""Figures of the language testbed."""

from spgd.reporting.figures.curves import loss_views
from spgd.reporting.figures.dots import paired_deltas

FIGURES = {"loss": loss_views, "deltas": paired_deltas}
