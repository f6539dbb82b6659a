"""Steepest perturbed gradient descent, its controls, and the pipeline that compares them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spgd.analysis.loading import load
    from spgd.optim import PGD, RPGD, SPGD
    from spgd.verdicts.frames import compare

__version__ = "0.3.0"
__all__ = ["PGD", "RPGD", "SPGD", "compare", "load"]
_MODULES = {"compare": "spgd.verdicts.frames", "load": "spgd.analysis.loading"}


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that the analysis starts without torch, and training without pandas.
    if name in __all__:
        return getattr(import_module(_MODULES.get(name, "spgd.optim")), name)
    raise AttributeError(f"module 'spgd' has no attribute {name!r}")
