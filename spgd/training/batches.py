"""The batch of each step. It follows from the seed alone, so every optimizer gets the same."""

import math
from collections.abc import Iterator
from itertools import count
from typing import Any

import torch

from spgd.errors import UserError
from spgd.optim.streams import stream, stream_seed
from spgd.testbeds.core.problem import Problem
from spgd.training.averaging import running_norms
from spgd.training.devices import seed_globally


def batches(problem: Problem, seeds: list[int], size: int | None) -> Iterator[Any]:
    """With a `size` below that of the training part, this also sets `problem.steps_per_epoch`."""
    if size and not hasattr(problem, "train_size"):
        name = type(problem).__name__
        raise UserError(f"batch_size: {name} must set self.train_size, or have an array train_y")
    if size and size < problem.train_size:
        # Batch norm cannot handle a last batch of one row.
        kept = problem.train_size - bool(problem.train_size % size == 1 and running_norms(problem))
        problem.steps_per_epoch = min(math.ceil(kept / size), problem.steps)
        return _minibatches(problem, seeds, size, kept)
    if type(problem).batches is Problem.batches:
        return iter(problem.batches())
    return _own_batches(problem, seeds[0])


def _minibatches(problem: Problem, seeds: list[int], size: int, kept: int) -> Iterator[Any]:
    """Each epoch takes the rows in a new order, and keeps its last, smaller batch."""
    for epoch in count():
        # Drawn on the CPU, so that every device sees the same batches.
        rngs = (stream(seed, "order", epoch) for seed in seeds)
        order = torch.stack([torch.randperm(problem.train_size, generator=rng) for rng in rngs])
        for rows in order[:, :kept].to(problem.weights[0].device).split(size, dim=1):
            yield problem.minibatch(rows if problem.stacked else rows[0])


def _own_batches(problem: Problem, seed: int) -> Iterator[Any]:
    """A loader may shuffle by the global generators, which an optimizer may have used."""
    device = problem.weights[0].device
    seed_globally(stream_seed(seed, "batch", 0), device)
    for step, batch in enumerate(problem.batches(), 1):
        yield batch
        seed_globally(stream_seed(seed, "batch", step), device)
