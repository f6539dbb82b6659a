"""Getting gradients out of either kind of closure, and the plain step along them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from spgd.optim.scoring import Closure

WasModified = Callable[[Tensor], bool]


def differentiate(closure: Closure, params: Sequence[Tensor], first: bool) -> tuple[Tensor, bool]:
    """Call `closure`, and `backward` if it did not. Return the loss, and whether that was so.

    The `first` call is checked more closely. Later, a loss of None is a batch that was skipped.
    """
    with torch.enable_grad():
        # Weak references, so that clearing a gradient still frees it.
        before = [
            None if (grad := param.grad) is None else (weakref.ref(grad), _watch(grad))
            for param in params
        ]
        loss = closure()
        if first and loss is None and any(param.grad is not None for param in params):
            raise RuntimeError("the closure must compute and return the loss, but it returned None")
        pairs = zip(params, before, strict=True)
        if loss is None or any(_has_new_gradient(*pair, first) for pair in pairs):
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


def _has_new_gradient(
    param: Tensor, before: tuple[weakref.ref[Tensor], WasModified] | None, first: bool
) -> bool:
    grad = param.grad
    if grad is None or not before or before[0]() is not grad:
        return grad is not None
    # Zeroing in place counts as a change too. Once a closure is known to be forward-only, it
    # gets no gradient to zero, so only the first call has to look at the values.
    return before[1](grad) and (not first or bool(grad.any()))


def _watch(grad: Tensor) -> WasModified:
    """A function that is later given `grad` again, and says if it was modified in place."""
    if (version := getattr(grad, "_version", None)) is not None:
        return lambda same: same._version != version
    # The public way to the same counter costs a copy: autograd refuses a modified saved tensor.
    factor = torch.ones((), device=grad.device, requires_grad=True)
    product = grad * factor

    def was_modified(same: Tensor) -> bool:
        try:
            torch.autograd.grad(product, factor, same)
        except RuntimeError:
            return True
        return False

    return was_modified


def total_norm(grads: Sequence[Tensor | None]) -> Tensor:
    """The 2-norm of all gradients together, of which some may be absent or sparse."""
    present = (grad for grad in grads if grad is not None)
    dense = [grad.coalesce().values() if grad.is_sparse else grad for grad in present]
    return torch.nn.utils.get_total_norm(dense)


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
