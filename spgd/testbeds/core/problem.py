"""What a testbed gives the training loop: weights, batches, a loss and scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from spgd.storage import Arrays


class Problem(ABC):
    """One task, set up for a group of seeds. Losses and scores have one entry for each seed.

    A subclass is built as `Subclass(seeds, data, device, **task.setup)`, with the prepared
    arrays of each seed in `data`. It must derive all its randomness from the seeds.
    """

    stacked: ClassVar[bool] = True
    """Whether axis 0 of every weight runs over seeds. If not, it gets one seed at a time."""
    seeded_split: ClassVar[bool] = True
    """Whether each seed has prepared data of its own."""

    weights: list[Tensor]
    steps: int
    steps_per_epoch: int = 1

    def batches(self) -> Iterable[Any]:
        """Yield what `loss` needs at each step. On the full batch, that is nothing."""
        return repeat(None, self.steps)

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The training loss, without the penalty."""

    def penalty(self) -> Tensor | None:
        return None

    def scores(self) -> dict[str, Tensor]:
        """Measure the current weights, for example on test data. Called off the clock."""
        return {}

    def objective(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Return what the optimizer minimises, and the same without the penalty."""
        loss, penalty = self.loss(batch), self.penalty()
        return (loss if penalty is None else loss + penalty), loss


def data_key(problem: type[Problem], data: str, seed: int) -> str:
    """The group of the prepared file that holds a seed's arrays."""
    return f"{data}/{seed}" if problem.seeded_split else data


def stack(data: Sequence[Arrays], name: str, device: torch.device) -> Tensor:
    """Put each seed's array of that name along a new axis 0."""
    return torch.from_numpy(np.stack([arrays[name] for arrays in data])).to(device)


def stack_weights(each_seed: Iterable[Sequence[Tensor]], device: torch.device) -> list[Tensor]:
    """Turn each seed's initial weights into trainable tensors with the seeds along axis 0."""
    return [
        torch.stack(tensors).detach().to(device).requires_grad_()
        for tensors in zip(*each_seed, strict=True)
    ]
