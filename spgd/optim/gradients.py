"""Getting gradients out of either kind of closure, and the plain step along them."""

import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from spgd.optim.scoring import Closure


def differentiate(closure: Closure, params: Sequence[Tensor]) -> tuple[Tensor, bool]:
    """Call `closure`, and `backward` if it did not. Return the loss, and whether that was so."""
    # Weak references, so that clearing a gradient still frees it.
    before = [
        None if (grad := param.grad) is None else (weakref.ref(grad), grad._version)
        for param in params
    ]
    with torch.enable_grad():
        loss = closure()
        if loss is None or any(map(_has_new_gradient, params, before)):
            return loss, False
        if not (isinstance(loss, Tensor) and loss.requires_grad):
            raise RuntimeError(
                "the closure left no gradients: it must call loss.backward(), "
                "or return the loss without detaching it"
            )
        for param in params:
            param.grad = None
        loss.sum().backward()
    return loss, True


def _has_new_gradient(param: Tensor, before: tuple[weakref.ref[Tensor], int] | None) -> bool:
    grad = param.grad
    return grad is not None and (
        not before or before[0]() is not grad or before[1] != grad._version
    )


def gradient_norm(params: Sequence[Tensor]) -> float:
    grads = [param.grad for param in params if param.grad is not None]
    dense = [grad.coalesce().values() if grad.is_sparse else grad for grad in grads]
    return torch.nn.utils.get_total_norm(dense).item()


@torch.no_grad()
def descend(groups: Sequence[dict[str, Any]]) -> None:
    """The step of `torch.optim.SGD`, without the cost of a second optimizer around it."""
    for group in groups:
        params = [param for param in group["params"] if param.grad is not None]
        grads = [param.grad for param in params]
        sgd(
            params,
            grads,
            [None] * len(params),
            has_sparse_grad=any(grad.is_sparse for grad in grads),
            lr=group["lr"],
            weight_decay=0,
            momentum=0,
            dampening=0,
            nesterov=False,
            maximize=False,
        )
