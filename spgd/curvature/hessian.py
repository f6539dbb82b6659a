"""The smallest and largest eigenvalue of a problem's Hessian, from Hessian-vector products."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.sparse.linalg import ArpackError, LinearOperator, eigsh
from torch import Tensor

from spgd.store.cells import FEW_WEIGHTS
from spgd.testbeds.core.problem import Problem, tracked
from spgd.training.second_order import twice_differentiable

# Of a residual, as a share of the spectrum's radius. An eigenvalue's own error is far smaller.
TOLERANCE, FINEST = 1e-4, 1e-6
RESTARTS = 100

Product = Callable[[Tensor], Tensor]


class Curvature(NamedTuple):
    """Each field has a value for each cell."""

    grad_norm: np.ndarray
    smallest: np.ndarray
    largest: np.ndarray


def curvature_at(problem: Problem, points: Tensor, batch: Any, eps: float) -> Curvature:
    """At `points`, [cell, coordinate]. Only a model with few weights may have several cells."""
    gradient, product = _derivatives(problem, points, batch)
    cells, size = gradient.shape
    if size <= FEW_WEIGHTS:
        directions = torch.eye(size)[:, None].expand(-1, cells, -1).to(gradient)
        hessians = torch.stack([product(each) for each in directions], dim=1).cpu().numpy()
        finite = np.isfinite(hessians).all(axis=(1, 2))
        ends = np.full((cells, 2), np.nan)
        ends[finite] = np.linalg.eigvalsh(hessians[finite])[:, [0, -1]]
    else:
        ends = _lanczos(product, gradient, _flat(float(gradient.norm()), eps))[None]
    return Curvature(gradient.norm(dim=1).cpu().numpy(), *ends.T)


def label(smallest: float, grad_norm: float, eps: float) -> str:
    """Saddle, minimum or flat, by the smallest eigenvalue.

    Beside a valley of minima, as at nearly zero loss, there is negative curvature of about the
    gradient's size. It vanishes with the gradient, so only more than that makes a saddle.
    """
    if np.isnan(smallest):
        return ""
    flat = _flat(grad_norm, eps)
    return "saddle" if smallest < -flat else "minimum" if smallest > flat else "flat"


def _flat(grad_norm: float, eps: float) -> float:
    return float(np.clip(grad_norm, eps / 100, eps))


def _derivatives(problem: Problem, points: Tensor, batch: Any) -> tuple[Tensor, Product]:
    """Along the weights that train: a frozen parameter is a constant."""
    cells = len(points)
    parts = points.split([weight.numel() // cells for weight in problem.weights], dim=1)
    for weight, part in zip(problem.weights, parts, strict=True):
        weight.detach().copy_(part.reshape(weight.shape))
    weights = [weight for weight in map(tracked, problem.weights) if weight.requires_grad]

    def derivative(of: Tensor, **options: Any) -> Tensor:
        parts = torch.autograd.grad(of, weights, materialize_grads=True, **options)
        return torch.cat([part.to_dense().reshape(cells, -1) for part in parts], dim=1)

    gradient = derivative(twice_differentiable(problem, batch), create_graph=True)
    if not gradient.requires_grad:  # The loss is linear.
        return gradient, torch.zeros_like
    return gradient.detach(), lambda vector: derivative(
        (gradient * vector).sum(), retain_graph=True
    )


def _lanczos(product: Product, like: Tensor, flat: float) -> np.ndarray:
    """Both ends of the spectrum; NaN if the Hessian overflows or they do not converge."""
    size = like.numel()
    start = np.random.default_rng(0).standard_normal(size).astype(np.float32)

    def times(vector: np.ndarray) -> np.ndarray:
        return product(torch.from_numpy(vector).to(like).view(1, -1)).cpu().numpy().ravel()

    def furthest_from(centre: float, basis: int, tolerance: float = TOLERANCE) -> float:
        shifted = LinearOperator((size, size), lambda v: times(v) - centre * v, dtype=np.float32)
        options = {"v0": start, "ncv": basis, "tol": tolerance, "maxiter": RESTARTS}
        return centre + float(eigsh(shifted, k=1, return_eigenvectors=False, **options)[0])

    if not times(start).any():
        return np.zeros(2)
    if np.isfinite(times(start)).all():
        with suppress(ArpackError):
            # ARPACK's tolerance is relative, so an end near 0 converges only seen from the other.
            first = furthest_from(0, basis=12)
            second = furthest_from(first, basis=40)
            # Among many zeros, a slightly negative eigenvalue is found only by looking closely.
            if min(first, second) >= -flat and (needed := flat / abs(first) / 30) < TOLERANCE:
                second = furthest_from(first, basis=64, tolerance=max(needed, FINEST))
            return np.sort([first, second])
    return np.full(2, np.nan)
