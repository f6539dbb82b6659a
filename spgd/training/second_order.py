"""Gradients that can be differentiated again, as after `backward(create_graph=True)`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from spgd.testbeds.core.problem import Problem

Product = Callable[[Sequence[Tensor]], Sequence[Tensor]]
"""The Hessian times a vector. Both have a part for each weight."""


@torch.enable_grad()
def attach_graph(params: Sequence[Tensor], product: Product) -> None:
    """`product` is called only if the optimizer asks, so that it pays for no more than that."""
    values = [torch.zeros_like(param) if param.grad is None else param.grad for param in params]
    for param, gradient in zip(params, _Gradient.apply(product, values, *params), strict=True):
        param.grad = None if param.grad is None else gradient


@torch.enable_grad()
def hessian_product(problem: Problem, batch: Any, vector: Sequence[Tensor]) -> list[Tensor]:
    """For a problem with one seed."""
    before = [weight.requires_grad for weight in problem.weights]
    weights = [weight.requires_grad_() for weight in problem.weights]
    objective = twice_differentiable(problem, batch)
    gradients = torch.autograd.grad(objective, weights, create_graph=True, materialize_grads=True)
    along = torch.stack([(g * part).sum() for g, part in zip(gradients, vector, strict=True)]).sum()
    products = torch.autograd.grad(along, weights, materialize_grads=True)
    for weight, required in zip(weights, before, strict=True):
        weight.requires_grad_(required)  # Written gradients work in place.
    return [each.view_as(part) for each, part in zip(products, vector, strict=True)]


def twice_differentiable(problem: Problem, batch: Any) -> Tensor:
    """The summed objective, without the fused kernels that have no second derivative."""
    with sdpa_kernel(SDPBackend.MATH):
        return problem.objective(batch)[0].sum()


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, product: Product, values: list[Tensor], *params: Tensor) -> Any:
        ctx.product = product
        return tuple(value.clone() for value in values)

    @staticmethod
    def backward(ctx: Any, *vector: Tensor) -> Any:
        return None, None, *ctx.product(vector)
