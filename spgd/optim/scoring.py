"""Evaluating a closure without side effects."""

import math
import random
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

Closure = Callable[[], Tensor]


class PointScore(NamedTuple):
    """For stacked models: scores all points in one call, and promises to have no side effects."""

    losses: Callable[..., Tensor]
    """From a tensor [point, cell, …] for each weight to the losses, [point, cell]."""


Score = Closure | PointScore


@contextmanager
def without_side_effects(
    closure: Closure, params: Sequence[Tensor], owners: Sequence[nn.Module]
) -> Iterator[Closure]:
    """Wrap `closure` so that calling it leaves buffers, gradients and random state as they were.

    Every call therefore sees the same dropout masks and batch-norm statistics.
    """
    snapshot = _Snapshot(params)

    def score() -> Tensor:
        # Autocast would go on using its low-precision copies of the weights from before they moved.
        torch.clear_autocast_cache()
        try:
            loss = closure()
            if isinstance(loss, Tensor):
                return loss.detach().clone()  # The closure may reuse its tensor.
            return torch.tensor(math.nan if loss is None else loss, dtype=torch.float64)
        finally:
            snapshot.restore()

    try:
        for owner in owners:
            snapshot.add(owner)
        # Such gradients live in DDP's buckets, which the next backward pass overwrites.
        if any(vars(owner).get("gradient_as_bucket_view") for owner in owners):
            snapshot.copy_gradients()
        # For modules that hold none of the weights, such as a frozen backbone.
        with _on_module_call(snapshot.add):
            yield score
    finally:
        snapshot.restore_gradients()


@contextmanager
def restoring(params: Sequence[Tensor], owners: Sequence[nn.Module]) -> Iterator[None]:
    """Put the same things back once, after a block."""
    with without_side_effects(lambda: torch.zeros(()), params, owners) as restore:
        try:
            yield
        finally:
            restore()


@contextmanager
def _on_module_call(notify: Callable[[nn.Module], None]) -> Iterator[None]:
    thread = threading.get_ident()

    def hook(module: nn.Module, _inputs: object) -> None:
        if not torch.compiler.is_compiling() and threading.get_ident() == thread:
            notify(module)

    with register_module_forward_pre_hook(hook) as handle, warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are")
        # Compiled code guards on the ids of the hooks, so a new id would recompile it at each
        # phase. The handle's attributes are undocumented; without them, only that time is lost.
        with suppress(AttributeError):
            if (hooks := handle.hooks_dict_ref()) and thread not in hooks:
                hooks[thread], handle.id = hooks.pop(handle.id), thread
        yield


class _Snapshot:
    """The random state, and the buffers and gradients of each module from before its first call."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self.restorers: list[Callable[[], object]] = [*random_states({p.device for p in params})]
        self.modules: set[int] = set()
        self.gradients: dict[Tensor, Tensor | None] = {}
        self._stash_gradients(params)

    def add(self, root: nn.Module) -> None:
        if id(root) in self.modules:
            return
        self._stash_gradients(list(root.parameters()))
        for module in root.modules():
            if id(module) not in self.modules:
                self.modules.add(id(module))
                self.restorers.append(_module_state(module))

    def restore(self) -> None:
        for restore in self.restorers:
            restore()

    def copy_gradients(self) -> None:
        for param, gradient in self.gradients.items():
            self.gradients[param] = None if gradient is None else gradient.clone()

    def restore_gradients(self) -> None:
        for param, gradient in self.gradients.items():
            param.grad = gradient

    def _stash_gradients(self, params: Sequence[Tensor]) -> None:
        for param in params:
            if param not in self.gradients:
                self.gradients[param], param.grad = param.grad, None


def random_states(devices: set[torch.device]) -> list[partial[Any]]:
    """A function for each global generator that puts it back to where it is now."""
    restorers: list[partial[Any]] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(random.setstate, random.getstate()),
    ]
    if numpy := sys.modules.get("numpy.random"):
        restorers.append(partial(numpy.set_state, numpy.get_state()))
    for device in devices - {torch.device("cpu")}:
        backend = torch.get_device_module(device)
        restorers.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    return restorers


def _module_state(module: nn.Module) -> Callable[[], None]:
    """A function that puts a module's buffers back, and the attributes that may describe them."""
    attributes, buffers = dict(vars(module)), _own_buffers(module)
    declared = set(dir(module)) - attributes.keys()  # Only `dir` lists buffers that are None.
    writable = filter(_is_writable, buffers.values())
    values = [(buffer.data, buffer, buffer.detach().clone()) for buffer in writable]

    def restore() -> None:
        current = _own_buffers(module)
        for name in current.keys() - buffers.keys():
            if name in declared:
                setattr(module, name, None)
            else:
                delattr(module, name)
        for name in vars(module).keys() - attributes.keys():
            del vars(module)[name]
        vars(module).update(attributes)
        for name, buffer in buffers.items():
            if current.get(name) is not buffer:
                # Registering a buffer that still exists would make it persistent.
                assign = module.__setattr__ if hasattr(module, name) else module.register_buffer
                assign(name, buffer)
        for original, buffer, value in values:
            if buffer.shape != value.shape:
                buffer.data = original
            original.copy_(value)

    return restore


def _own_buffers(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_buffers(recurse=False, remove_duplicate=False))


def _is_writable(buffer: Tensor) -> bool:
    """Sparse, expanded and inference tensors serve as constants, and cannot be copied into."""
    if buffer.layout != torch.strided or buffer.is_inference():
        return False
    return all(step or size <= 1 for size, step in zip(buffer.shape, buffer.stride(), strict=True))
