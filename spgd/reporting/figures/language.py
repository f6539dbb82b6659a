"""Figures of the language testbed, which are those of images."""

from spgd.reporting.figures import images

FIGURES = images.FIGURES
