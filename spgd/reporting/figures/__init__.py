"""The figures. A module named like a testbed draws that testbed's; the rest get `generic`."""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec

from matplotlib.figure import Figure

from spgd.reporting.figures import generic
from spgd.reporting.figures.answer import answer
from spgd.reporting.figures.checks import costs, sensitivity
from spgd.reporting.figures.forest import forest
from spgd.reporting.figures.inputs import Inputs
from spgd.reporting.figures.speedups import profile, validation
from spgd.study.plan import PlannedTestbed

Drawing = Callable[[Inputs], Figure | None]

STUDY_FIGURES = {
    "answer": answer,
    "costs": costs,
    "forest": forest,
    "sensitivity": sensitivity,
    "validation": validation,
    "profile": profile,
}


def drawings(testbed: PlannedTestbed) -> dict[str, Drawing]:
    """A testbed's figures, by file name. A drawing returns None if it has nothing to show."""
    own = f"{__name__}.{testbed.section}"
    figures = getattr(import_module(own), "FIGURES", None) if find_spec(own) else None
    return {
        f"{testbed.name}-{name}": drawing for name, drawing in (figures or generic.FIGURES).items()
    }
