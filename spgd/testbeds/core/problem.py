"""What a testbed gives the training loop: weights, batches, a loss and scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import repeat
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from spgd.errors import UserError
from spgd.store.arrays import Arrays


class LossAndGradient(NamedTuple):
    objective: Tensor
    loss: Tensor
    """The objective without the penalty, on which escape is judged."""
    gradients: Sequence[Tensor | None]
    """Of the objective, for each weight that it depends on."""


class Problem(ABC):
    """One task, set up for a group of seeds. Losses and scores have one entry for each seed.

    A subclass is built as `Subclass(seeds, data, device, **task.setup)`, with the prepared
    arrays of each seed in `data`. It must derive all its randomness from the seeds.
    """

    stacked: ClassVar[bool] = True
    """Whether the weights come from `stack_weights`. If not, it gets one seed at a time."""
    seeded_split: ClassVar[bool] = True
    """Whether each seed has prepared data of its own."""
    large: ClassVar[bool] = False
    """Whether it may be too costly for the checks that are asked for on `full-batch` tasks."""
    pure: ClassVar[bool] = False
    """Whether the loss changes no state and draws nothing, so that scoring need not undo either."""
    dense_gradients: ClassVar[bool] = False
    """Whether every weight has a gradient at every step, so that all can step as one tensor."""
    resumable: ClassVar[bool] = False
    """Whether all that training changes is in its weights and modules, as it is if `pure`."""
    replayable: bool = False
    """Whether its gradient suits a CUDA graph: it never reads a tensor's value into Python."""

    weights: list[Tensor]
    steps: int
    steps_per_epoch: int = 1
    train_size: int
    """The rows that minibatches are drawn from; by default, those of `train_y`."""
    precision: str = "float32"
    """That of the gradient."""

    @classmethod
    def stack_of(cls, seeds: Sequence[int], problems: Sequence[Any]) -> "Problem":
        """If it is not `stacked`: one that is, from a problem for each seed."""
        raise NotImplementedError

    def batches(self) -> Iterable[Any]:
        """Yield what `loss` needs at each step. On the full batch, that is nothing."""
        return repeat(None, self.steps)

    def seed_step(self, step: int) -> None:  # noqa: B027
        """Told before each step, for one that draws from streams of its own."""

    def minibatch(self, rows: Tensor) -> Any:
        """What `loss` needs for those training rows, which are [seed, row] if it is stacked."""
        raise NotImplementedError

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The training loss, without the penalty."""

    def penalty(self) -> Tensor | None:
        return None

    def scores(self) -> dict[str, Tensor]:
        """Measure the current weights, for example on test data. Modules are in eval mode."""
        return {}

    def objective(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Return what the optimizer minimises, and the same without the penalty."""
        loss, penalty = self.loss(batch), self.penalty()
        return (loss if penalty is None else loss + penalty), loss

    def loss_and_gradient(self, batch: Any) -> LossAndGradient:
        """Differentiate by autograd. On a small model a formula is up to three times faster."""
        return self._differentiate(self.objective, batch)

    def compiled_gradient(self) -> Callable[[Any], LossAndGradient] | None:
        """`loss_and_gradient` through `torch.compile`, where that repays the wait."""
        return None

    @property
    def position(self) -> Tensor:
        """All stacked weights as [cell, coordinate]. Writing to it moves them."""
        assert isinstance(self.weights, StackedWeights)
        return self.weights.position

    def check(self) -> None:
        name, weights = type(self).__name__, getattr(self, "weights", None)
        if not isinstance(getattr(self, "steps", None), int) or self.steps < 1:
            raise UserError(f"{name} must set self.steps to an integer of at least 1")
        if not (isinstance(weights, list) and weights):
            raise UserError(f"{name} must set self.weights to a list of tensors")
        if self.stacked and not isinstance(weights, StackedWeights):
            raise UserError(f"{name} must set stacked = False, or take weights from stack_weights")
        for weight in () if self.stacked else weights:
            tracked(weight)

    def modules(self) -> list[nn.Module]:
        return [each for each in vars(self).values() if isinstance(each, nn.Module)]

    @contextmanager
    def eval_mode(self) -> Iterator[None]:
        modes = {each: each.training for root in self.modules() for each in root.modules()}
        for module in self.modules():
            module.eval()
        yield
        for module, training in modes.items():
            module.training = training

    def snapshot(self) -> Tensor:
        """A copy of the weights as [cell, coordinate], whether or not they are stacked."""
        weights = self.weights if self.stacked else [weight[None] for weight in self.weights]
        return flatten(weights).detach().clone()

    @torch.no_grad()
    def objective_at(self, batch: Any, points: Tensor) -> Tensor:
        """Map other positions, [point, cell, coordinate], to their objectives, [point, cell]."""
        here, values = self.position.clone(), []
        for point in points:
            self.position.copy_(point)
            values.append(self.objective(batch)[0])
        self.position.copy_(here)
        return torch.stack(values)

    def _differentiate(
        self, forward: Callable[[Any], tuple[Tensor, Tensor]], batch: Any
    ) -> LossAndGradient:
        for weight in self.weights:
            tracked(weight).grad = None
        with torch.enable_grad():
            objective, loss = forward(batch)
            # Cells share no weights, so the gradient of the sum is each cell's own.
            objective.sum().backward()
        return LossAndGradient(objective.detach(), loss.detach(), [w.grad for w in self.weights])


def tracked(weight: Tensor) -> Tensor:
    """A plain tensor need not ask for its gradient. A parameter that does not is frozen."""
    return weight if isinstance(weight, nn.Parameter) else weight.requires_grad_()


class StackedWeights(list[Tensor]):
    """Views of one matrix, so that an optimizer has a single tensor to update."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        position = flatten(tensors).detach()
        parts = position.split([tensor[0].numel() for tensor in tensors], dim=1)
        super().__init__(p.view_as(t).detach() for p, t in zip(parts, tensors, strict=True))
        self.position = position.detach().requires_grad_()


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    """Lay stacked tensors side by side, as [cell, coordinate]."""
    if len(tensors) == 1 and tensors[0].ndim == 2:
        return tensors[0]
    return torch.cat(
        [each.flatten(1) if each.ndim > 1 else each[:, None] for each in tensors], dim=1
    )


def stack(data: Sequence[Arrays], name: str, device: torch.device) -> Tensor:
    """Put each seed's array of that name along a new axis 0."""
    return torch.from_numpy(np.stack([arrays[name] for arrays in data])).to(device)


def stack_weights(each_seed: Iterable[Sequence[Tensor]], device: torch.device) -> list[Tensor]:
    """Turn each seed's initial weights into tensors with the seeds along axis 0."""
    return StackedWeights([torch.stack(each).to(device) for each in zip(*each_seed, strict=True)])
