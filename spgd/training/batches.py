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
        drawn = _minibatches(problem, seeds, size, kept)
        return drawn if problem.pure else _seeded(problem, drawn, seeds[0])
    if type(problem).batches is Problem.batches:
        return iter(problem.batches())
    return _seeded(problem, _own_batches(problem), seeds[0])


def _minibatches(problem: Problem, seeds: list[int], size: int, kept: int) -> Iterator[Any]:
    """Each epoch takes the rows in a new order, and keeps its last, smaller batch."""
    # Those of the meta device would have no values to look examples up by.
    device = "cpu" if problem.weights[0].is_meta else problem.weights[0].device
    for epoch in count():
        # Drawn on the CPU, so that every device sees the same batches.
        rngs = (stream(seed, "order", epoch) for seed in seeds)
        order = torch.stack([torch.randperm(problem.train_size, generator=rng) for rng in rngs])
        for rows in order[:, :kept].to(device).split(size, dim=1):
            yield problem.minibatch(rows if problem.stacked else rows[0])


def _own_batches(problem: Problem) -> Iterator[Any]:
    """A generator, so that `problem.batches` is called only once the seed is set."""
    yield from problem.batches()


def _seeded(problem: Problem, drawn: Iterator[Any], seed: int) -> Iterator[Any]:
    """Shuffling and augmenting may use the global generators, and so may an optimizer."""
    device = problem.weights[0].device
    seed_globally(stream_seed(seed, "batch", 0), device)
    for step, batch in enumerate(drawn, 1):
        yield batch
        seed_globally(stream_seed(seed, "batch", step), device)
