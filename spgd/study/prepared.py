"""Preparing a testbed's data, and describing it so that cells can be named without reading it."""

from typing import Any

import torch
from torch import Tensor

from spgd import paths
from spgd.store.arrays import Arrays, write_groups
from spgd.store.files import write_json
from spgd.testbeds.core.problem import Problem, data_key
from spgd.testbeds.core.testbed import Testbed
from spgd.training.data import describe_arrays
from spgd.training.stacks import width_for
from spgd.training.trainer import build_problem


def write_prepared(name: str, testbed: Testbed, groups: dict[str, Arrays]) -> None:
    """Write the arrays, and beside them an index of their hashes and of each task's stacks."""
    kind, seed = testbed.problem, testbed.seeds[0]
    stacks = {
        task.name: stacking(kind, task.setup, seed, groups[data_key(kind, task.data, seed)])
        for task in testbed.tasks()
    }
    described = {group: describe_arrays(arrays) for group, arrays in groups.items()}
    write_groups(paths.PREPARED / f"{name}.npz", groups)
    write_json(paths.PREPARED / f"{name}.json", {"tasks": stacks, "groups": described})


def stacking(
    kind: type[Problem], setup: dict[str, Any], seed: int, arrays: Arrays
) -> dict[str, Any]:
    """How large a cell's step is, and so how many cells to stack."""
    if not kind.stacked:
        return {"size": 0, "width": 1}
    saved: dict[int, int] = {}

    def count(tensor: Tensor) -> Tensor:
        saved[tensor.data_ptr()] = tensor.numel()
        return tensor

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
