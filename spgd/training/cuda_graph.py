"""Launching a whole forward and backward pass at once, as a CUDA graph."""

import gc
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

import torch
from torch import Tensor

Batch = tuple[Tensor, ...] | None
Output = TypeVar("Output")

# Libraries set up their workspaces in the first calls, which a graph cannot record.
WARM_UP_CALLS = 2
_refused: list[torch.cuda.CUDAGraph] = []
"""Kept, because the allocator of torch 2.11 goes on pointing at them."""


class CudaGraph(Generic[Output]):
    """Stands in for a function of a batch. Its output is overwritten by the next call.

    The warm-up calls are real ones, and recording runs nothing, so the function acts exactly once
    for each call. An epoch's last, smaller batch gets a graph of its own.
    """

    def __init__(self, function: Callable[[Batch], Output]) -> None:
        self.function, self.stream = function, torch.cuda.Stream()
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, Batch, Output]] = {}

    def __call__(self, batch: Batch) -> Output:
        shapes = batch_shapes(batch)
        self.calls[shapes] += 1
        if self.calls[shapes] < WARM_UP_CALLS:
            with self._own_stream():
                return self.function(batch)
        if self.calls[shapes] == WARM_UP_CALLS:
            # A wait fails cleanly here. While recording, it would make CUDA refuse the graph.
            with self._own_stream(), _forbidding_waits():
                return self.function(batch)
        if shapes not in self.graphs:
            self.graphs[shapes] = self._record(batch)
        graph, inputs, output = self.graphs[shapes]
        for recorded, tensor in zip(inputs or (), batch or (), strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return output

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            torch.cuda.current_stream().wait_stream(self.stream)

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Output]:
        inputs = batch and tuple(tensor.clone() for tensor in batch)
        graph = torch.cuda.CUDAGraph()
        try:
            with _no_collection(), self._own_stream(), torch.cuda.graph(graph, stream=self.stream):
                output = self.function(inputs)
        except Exception:
            # torch 2.11's generator stays in recording mode until a recording succeeds.
            _refused.append(graph)
            with self._own_stream(), torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self.stream):
                torch.zeros(1, device=self.stream.device)
            raise
        return graph, inputs, output


def batch_shapes(batch: Batch) -> tuple:
    return tuple(tensor.shape for tensor in batch or ())


@contextmanager
def _no_collection() -> Iterator[None]:
    """Destroying an old graph would spoil the one that is being recorded."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


@contextmanager
def _forbidding_waits() -> Iterator[None]:
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(mode)
