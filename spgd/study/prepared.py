"""Preparing a testbed's data, and describing it so that cells can be named without reading it."""

import warnings
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from spgd import paths
from spgd.store.arrays import Arrays, write_groups
from spgd.store.files import write_json
from spgd.testbeds.core.network import Network
from spgd.testbeds.core.problem import Problem
from spgd.testbeds.core.testbed import Size, Testbed
from spgd.training.batches import batches
from spgd.training.data import describe_arrays
from spgd.training.stacks import width_for
from spgd.training.trainer import build_problem

COUNTED_EXACTLY = 100_000_000


def write_prepared(
    name: str, testbed: Testbed, groups: dict[str, Arrays], batch_size: int | None = None
) -> None:
    """Write the arrays, and beside them an index of their hashes and of each task's stacks."""
    kind, seed = testbed.problem, testbed.seeds[0]
    stacks = {
        task.name: stacking(
            kind, task.setup, seed, groups[testbed.prepared_as(name, task).group(seed)], batch_size
        )
        for task in testbed.tasks()
    }
    described = {group: describe_arrays(arrays) for group, arrays in groups.items()}
    write_groups(paths.PREPARED / f"{name}.npz", groups)
    write_json(paths.PREPARED / f"{name}.json", {"tasks": stacks, "groups": described})


def stacking(
    kind: type[Problem],
    setup: dict[str, Any],
    seed: int,
    arrays: Arrays,
    batch_size: int | None = None,
) -> dict[str, Any]:
    """How large a cell's step is, and so how many cells to stack."""
    if issubclass(kind, Network):
        network = _network_size(kind, setup, seed, arrays, batch_size)
        return {"size": sum(network), "width": 1, "memory": network.memory()}
    if not kind.stacked:
        return {"size": 0, "width": 1}
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor | None:
        saved[tensor.data_ptr()] = tensor.numel()
        # While it is kept, no other gets its address. But all together may not fit.
        return tensor if sum(saved.values()) < COUNTED_EXACTLY else None

    def start(global_seed: int) -> Tensor:
        saved.clear()
        problem = build_problem(kind, setup, [seed], [arrays], torch.device("cpu"), global_seed)
        for weight in problem.weights:
            count(weight.requires_grad_())
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            loss = problem.objective(next(iter(problem.batches())))[0]
        return torch.cat([problem.snapshot().flatten(), loss.detach().flatten()]).nan_to_num()

    # What a problem draws from the global generators would depend on its neighbours' seeds.
    independent = torch.equal(start(0), start(1))
    size = sum(saved.values())
    return {"size": size, "width": width_for(size) if independent else 1}


def _network_size(
    kind: type[Network], setup: dict[str, Any], seed: int, arrays: Arrays, batch_size: int | None
) -> Size:
    """On the meta device, which allocates nothing. A model that cannot run there has no size."""
    saved: dict[int, torch.UntypedStorage] = {}

    def count(tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        saved[id(storage)] = storage
        return tensor

    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        problem = build_problem(kind, setup, [seed], [arrays], torch.device("meta"))
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            problem.loss(next(batches(problem, [seed], batch_size)))
        for weight in problem.weights:
            saved.pop(id(weight.untyped_storage()), None)
        activations = sum(storage.nbytes() for storage in saved.values()) // 4
        return Size(sum(weight.numel() for weight in problem.weights), activations)
    return Size()
