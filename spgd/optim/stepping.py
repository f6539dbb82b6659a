"""One contract for stepping any optimizer: the gradient is there, and the closure is on offer."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, optim

from spgd.optim.scoring import Closure

ELEMENTWISE = (
    *(optim.Adadelta, optim.Adagrad, optim.Adam, optim.Adamax, optim.AdamW),
    *(optim.NAdam, optim.RAdam, optim.RMSprop, optim.Rprop, optim.SGD),
)
"""These classes need no closure, and move each number by its own gradients alone."""

Step = Callable[..., Any]
Watch = Callable[[], Callable[[], bool]]
"""Notes the weights, and returns a test of whether they are still the same."""


def take_step(
    optimizer: optim.Optimizer,
    params: Sequence[Tensor],
    loss: Tensor,
    evaluate: Closure,
    recall: Closure | None = None,
    watch: Watch | None = None,
) -> None:
    """Step from weights whose `loss` and gradients have just been computed.

    Most optimizers call their closure first of all, only to get these. That call costs nothing,
    and keeps what a hook has done to the gradients. Every other call goes to `evaluate`.
    `recall` is a cheaper way to put the same gradients back, if the optimizer has cleared them,
    and `watch` a cheaper way to tell that the weights are still those.
    """
    offer, direct = _offer(type(optimizer).step), direct_step(optimizer)
    if type(optimizer) in ELEMENTWISE or not offer:
        (direct or optimizer.step)()
        return
    checks = [watch() if watch else _watched(params)]
    after_hooks: list[bool] = []

    def closure() -> Tensor:
        if not (checks and checks.pop()()):
            return evaluate()
        # An optimizer that has cleared the gradients wants them anew. A hook that has, does not.
        if _cleared(params) and after_hooks[:1] != [True]:
            return (recall or evaluate)()
        for param in params:  # New objects, by which a caller can tell that they were computed.
            if param.grad is not None and not param.grad.requires_grad:
                param.grad = param.grad.detach()
        return loss

    if direct and recall:  # No hook clears the gradients, and putting them back is free.
        offer(direct, closure)
        return
    with ExitStack() as stack:
        with suppress(AttributeError):  # Some wrappers never initialise `Optimizer`.
            note = optimizer.register_step_pre_hook(lambda *_: after_hooks.append(_cleared(params)))
            stack.enter_context(note)
        offer(optimizer.step, closure)


def direct_step(optimizer: optim.Optimizer) -> Step | None:
    """Its `step` without torch's wrapper, if that has no hook to run. It saves 50 µs a call."""
    with suppress(AttributeError):
        step: Any = optimizer.step
        own, module = step.__self__, sys.modules[optim.Optimizer.__module__]
        hooks = (own._optimizer_step_pre_hooks, own._optimizer_step_post_hooks)
        shared = (module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks)
        if step.__code__ is _wrapper_code() and not any(hooks + shared):
            return partial(step.__wrapped__, own)
    return None


def is_identical(first: Tensor, second: Tensor) -> bool:
    return torch.equal(first, second) or torch.allclose(first, second, 0, 0, equal_nan=True)


def _watched(params: Sequence[Tensor]) -> Callable[[], bool]:
    start = [param.detach().clone() for param in params]
    return lambda: all(map(is_identical, start, params))


def _cleared(params: Sequence[Tensor]) -> bool:
    return not any(param.grad is not None and param.grad.any() for param in reversed(params))


@cache
def _wrapper_code() -> object:
    return optim.Optimizer.profile_hook_step(print).__code__


@cache
def _offer(step: Step) -> Callable[[Step, Closure], object] | None:
    """How to hand such a `step` a closure, if it takes one."""
    _, *taken = inspect.signature(step).parameters.values()
    names = [each.name for each in taken]
    if "closure" not in names and "loss" in names:
        return lambda step, closure: step(loss=closure())
    if "closure" in names or any(each.kind is each.VAR_KEYWORD for each in taken):
        return lambda step, closure: step(closure=closure)
    if taken and taken[0].default in (None, taken[0].empty):
        return lambda step, closure: step(closure)
    return None
