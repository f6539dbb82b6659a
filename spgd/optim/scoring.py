"""Evaluating a closure without side effects."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook

Closure = Callable[[], Tensor]


@contextmanager
def traceless(closure: Closure, params: Sequence[Tensor]) -> Iterator[Closure]:
    """Wrap `closure` so that calling it leaves buffers, gradients and random state as they were.

    Every call therefore sees the same dropout masks and batch-norm statistics.
    """
    buffers = _BufferSnapshot()
    cpu_state = torch.get_rng_state()
    gpus = {param.device for param in params if param.is_cuda}
    gpu_states = {gpu: torch.cuda.get_rng_state(gpu) for gpu in gpus}
    gradients = [param.grad for param in params]

    def score() -> Tensor:
        try:
            return torch.as_tensor(closure()).detach()
        finally:
            buffers.restore()
            torch.set_rng_state(cpu_state)
            for gpu, state in gpu_states.items():
                torch.cuda.set_rng_state(state, gpu)

    # An optimizer is not told which modules the closure runs, so watch them being called.
    with register_module_forward_pre_hook(buffers.remember):
        try:
            for param in params:
                param.grad = None
            yield score
        finally:
            for param, gradient in zip(params, gradients, strict=True):
                param.grad = gradient


class _BufferSnapshot:
    """The buffers of each module as they were before its first call."""

    def __init__(self) -> None:
        self.seen: set[int] = set()
        self.saved: list[tuple[nn.Module, str, Tensor, Tensor]] = []

    def remember(self, root: nn.Module, _inputs: object) -> None:
        if id(root) in self.seen:
            return
        for module in root.modules():
            if id(module) not in self.seen:
                self.seen.add(id(module))
                for name, buffer in module.named_buffers(recurse=False):
                    self.saved.append((module, name, buffer, buffer.clone()))

    def restore(self) -> None:
        for module, name, buffer, value in self.saved:
            buffer.data.copy_(value)
            if getattr(module, name) is not buffer:
                setattr(module, name, buffer)
