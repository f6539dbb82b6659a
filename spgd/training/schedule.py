"""The learning rate over the steps, as torch's LinearLR and CosineAnnealingLR would set it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from torch.optim import Optimizer

from spgd.errors import UserError
from spgd.study.recipe import Recipe

UNSCHEDULABLE = (
    'ignores or sets the lr of its parameter groups; have it only read group["lr"], at each step, '
    "or leave out schedule and warmup"
)
WSD_DECAY = 0.2
"""The share of the steps after warm-up that warm-up-stable-decay ends by decaying over."""

# From the share of the steps that are done to the share of the decay that is left.
_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda done: 1.0,
    "cosine": lambda done: (1 + math.cos(math.pi * done)) / 2,
    "linear": lambda done: 1 - done,
    "wsd": lambda done: min(1.0, (1 - done) / WSD_DECAY),
}


def rate_share(recipe: Recipe, step: int, steps: int) -> float:
    """The rate of that step, as a share of the peak. It is never 0."""
    warmup = round(recipe.warmup * steps)
    if step < warmup:
        return (step + 1) / (warmup + 1)
    left = _DECAYS[recipe.schedule]((step - warmup) / (steps - warmup))
    return recipe.final_lr + (1 - recipe.final_lr) * left


@contextmanager
def scheduled(
    optimizers: Sequence[Optimizer], recipe: Recipe, step: int, steps: int
) -> Iterator[None]:
    """Around a step. The rates go by a factor on the last ones, so a checkpoint holds all."""
    before = rate_share(recipe, step - 1, steps) if step else 1.0
    scale_rates(optimizers, rate_share(recipe, step, steps) / before)
    expected = rates(optimizers)
    yield
    if rates(optimizers) != expected:
        raise UserError(f"schedule: {type(optimizers[0]).__name__} {UNSCHEDULABLE}")


def rates(optimizers: Sequence[Optimizer]) -> list[float]:
    groups = (group for optimizer in optimizers for group in optimizer.param_groups)
    return [float(group["lr"]) for group in groups if group.get("lr") is not None]


def scale_rates(optimizers: Sequence[Optimizer], factor: float) -> None:
    for group in (group for optimizer in optimizers for group in optimizer.param_groups):
        if group.get("lr") is not None:
            group["lr"] = group["lr"] * factor
