"""Perturbed gradient descent as `torch.optim` optimizers. Needs only torch."""

from spgd.optim.methods import PGD, RPGD, SPGD
from spgd.optim.perturbed import PerturbedDescent

__all__ = ["PGD", "RPGD", "SPGD", "PerturbedDescent"]
