"""Launching a whole forward and backward pass at once, as a CUDA graph."""

from collections import Counter
from collections.abc import Callable
from typing import Generic, TypeVar

import torch
from torch import Tensor

Batch = tuple[Tensor, ...] | None
Output = TypeVar("Output")

# Libraries set up their workspaces in the first calls, which a graph cannot record.
WARM_UP_CALLS = 3


class CudaGraph(Generic[Output]):
    """Stands in for a function of a batch. Its output is overwritten by the next call.

    The warm-up calls are real steps, and recording runs nothing, so the function acts exactly once
    for each call. An epoch's last, smaller batch gets a graph of its own.
    """

    def __init__(self, function: Callable[[Batch], Output]) -> None:
        self.function, self.stream = function, torch.cuda.Stream()
        self.calls: Counter[tuple] = Counter()
        self.graphs: dict[tuple, tuple[torch.cuda.CUDAGraph, Batch, Output]] = {}

    def __call__(self, batch: Batch) -> Output:
        shapes = tuple(tensor.shape for tensor in batch or ())
        self.calls[shapes] += 1
        if self.calls[shapes] <= WARM_UP_CALLS:
            return self._warm_up(batch)
        if shapes not in self.graphs:
            self.graphs[shapes] = self._record(batch)
        graph, inputs, output = self.graphs[shapes]
        for recorded, tensor in zip(inputs or (), batch or (), strict=True):
            recorded.copy_(tensor)
        graph.replay()
        return output

    def _warm_up(self, batch: Batch) -> Output:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            output = self.function(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        return output

    def _record(self, batch: Batch) -> tuple[torch.cuda.CUDAGraph, Batch, Output]:
        inputs = batch and tuple(tensor.clone() for tensor in batch)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=self.stream):
            output = self.function(inputs)
        return graph, inputs, output
