"""Building the optimizer that a cell names."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from spgd.optim.perturbed import PerturbedDescent
from spgd.store.loading import resolve
from spgd.study.cell import Optimizer, names_code

ADVICE = (
    "if it needs groups of weights, a model or another optimizer, let path name a function that "
    "builds it from the list of weights (see Extending in the manual)"
)


def build_optimizer(
    planned: Optimizer,
    params: list[Tensor],
    seed: int | list[int],
    key: Callable[[str], str] = str,
) -> torch.optim.Optimizer:
    """A list of seeds means that the weights are stacked. `key` is applied to arguments' names."""
    arguments = {n: resolve(v) if names_code(n, v) else v for n, v in planned.arguments.items()}
    settings = {name: arguments.pop(name) for name in planned.set_later if name in arguments}
    if planned.base:
        own = arguments["base"] | ({"lr": arguments["lr"]} if "lr" in arguments else {})
        base = replace(planned.base, arguments=own)
        arguments["base"] = lambda params, lr: build_optimizer(base, params, seed)
        arguments.setdefault("lr", 0.0)
    elif planned.stacking == "layers":
        arguments["stacked"] = isinstance(seed, list)
    if planned.perturbed and not planned.custom:
        arguments["seed"] = seed
    if arguments.get("fused") and isinstance(seed, list) and len(params) > 1:
        arguments["fused"] = False  # Its kernel would overlook the gaps in views of a stack.

    optimizer = resolve(planned.path)(params, **{key(n): v for n, v in arguments.items()})
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError("it is not a torch.optim.Optimizer")
    if planned.custom and isinstance(optimizer, PerturbedDescent):
        for group in (optimizer.defaults, *optimizer.param_groups):
            group.update(settings, seed=seed)
    return optimizer
