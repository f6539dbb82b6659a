"""Steepest perturbed gradient descent, its controls, and the pipeline that compares them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spgd.optim import PGD, RPGD, SPGD

__version__ = "0.3.0"
__all__ = ["PGD", "RPGD", "SPGD"]


def __getattr__(name: str) -> Any:
    # Loaded on demand, so that the command line and the analysis start without torch.
    if name in __all__:
        return getattr(import_module("spgd.optim"), name)
    raise AttributeError(f"module 'spgd' has no attribute {name!r}")
