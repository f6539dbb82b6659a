"""Several seeds of an ordinary `nn.Module` as one stack, through `torch.func.vmap`.

`study/stacking.py` finds out beforehand whether a model allows that.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.func import functional_call, vmap
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from spgd.optim.streams import stream
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack_weights
from spgd.testbeds.core.trees import joined, mapped, unbound

if TYPE_CHECKING:
    from spgd.testbeds.core.network import Batch, Network


class Ensemble(Problem):
    """The first network's model computes for all, with each seed's parameters and buffers."""

    pure = dense_gradients = True
    step, has_stepped = 0, False

    def __init__(self, seeds: Sequence[int], networks: Sequence["Network"]) -> None:
        first, models = networks[0], [each.model for each in networks]
        self.seeds, self.networks, self.model = seeds, networks, first.model
        self.steps, self.train_size = first.steps, first.train_size
        self.weights = stack_weights((each.weights for each in networks), first.device)
        self.buffers = [
            torch.stack(each) for each in zip(*(m.buffers() for m in models), strict=True)
        ]
        state = [*self.weights, *self.buffers]
        self.lanes = torch.arange(len(seeds), device=first.device)

        # A tensor that layers share has several names.
        places = {id(each): n for n, each in enumerate([*first.weights, *self.model.buffers()])}
        parameters = list(self.model.named_parameters(remove_duplicate=False))
        named_buffers = list(self.model.named_buffers(remove_duplicate=False))
        self.places = {name: places[id(each)] for name, each in parameters + named_buffers}
        for name, _ in named_buffers:  # Where checkpoints look for them.
            owner, _, attribute = name.rpartition(".")
            setattr(self.model.get_submodule(owner), attribute, state[self.places[name]])

        self.train = self._read(lambda each: each.minibatch(torch.arange(self.train_size)))
        self.test = self._read(lambda each: list(each.test_batches()))

    def seed_step(self, step: int) -> None:
        self.step, self.has_stepped = step, False

    def minibatch(self, rows: Tensor) -> "Batch":
        return mapped(lambda each: each[self.lanes[:, None], rows], self.train)

    def loss(self, batch: "Batch | None") -> Tensor:
        return self._loss([each.clone() for each in self.buffers], batch)[0]

    def loss_and_gradient(self, batch: "Batch | None") -> LossAndGradient:
        """Only the first of a step updates the buffers, such as batch norm's statistics."""
        forward = self.objective if self.has_stepped else partial(self._loss, self.buffers)
        self.has_stepped = True
        return self._differentiate(forward, batch)

    def scores(self) -> dict[str, Tensor]:
        tested = self._for_each_seed(self.networks[0].test_on, self.buffers, self.test)
        # One by one, since a user's scores may leave torch.
        scores = [
            each.scores_of(own) for each, own in zip(self.networks, unbound(tested), strict=True)
        ]
        return {
            name: torch.stack([torch.as_tensor(each[name]).double().view(()) for each in scores])
            for name in scores[0]
        }

    def _loss(self, buffers: list[Tensor], batch: "Batch | None") -> tuple[Tensor, Tensor]:
        loss = self._for_each_seed(self.networks[0].loss, buffers, batch or self.train)[:, 0]
        return loss, loss

    def _read(self, read: Callable[["Network"], Any]) -> Any:
        """With the seeds along axis 0. Data that they share is read and held once."""
        if self.networks[0].seeded_split:
            return joined(list(map(read, self.networks)), torch.stack)
        return mapped(lambda x: x.expand(len(self.seeds), *x.shape), read(self.networks[0]))

    def _for_each_seed(self, method: Callable[..., Any], buffers: list[Tensor], data: Any) -> Any:
        def one_seed(lane: Tensor, state: list[Tensor], data: Any) -> Any:
            def model(*inputs: Any) -> Any:
                return functional_call(self.model, named, inputs, tie_weights=False)

            named = {name: state[place] for name, place in self.places.items()}
            with _AsIfAlone(self.seeds, self.step, lane):
                return method(data, model)

        return vmap(one_seed, randomness="same")(self.lanes, [*self.weights, *buffers], data)


class _AsIfAlone(TorchFunctionMode):
    """Stands in for the functions that `vmap` would give another meaning."""

    def __init__(self, seeds: Sequence[int], step: int, lane: Tensor) -> None:
        super().__init__()
        self.seeds, self.step, self.lane = seeds, step, lane

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        own: dict[Any, Any] = {functional.dropout: self._dropout, functional.embedding: _embedding}
        return own.get(func, func)(*args, **kwargs or {})

    def _dropout(self, x: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
        """With the masks that each seed would draw alone on a CPU."""
        if not (training and p):
            return x
        masks = torch.empty(len(self.seeds), *x.shape, dtype=x.dtype)
        for mask, rng in zip(masks, self._streams, strict=True):
            mask.bernoulli_(1 - p, generator=rng)
        own = masks.div_(1 - p).to(x.device)[self.lane[None]][0]
        return x.mul_(own) if inplace else x * own

    @cached_property
    def _streams(self) -> list[torch.Generator]:
        return [stream(seed, "dropout", self.step) for seed in self.seeds]


def _embedding(indices: Tensor, weight: Tensor, padding_idx: int | None, **options: Any) -> Tensor:
    """Under `vmap`, torch keeps the gradient from the padding of the first seed only."""
    rows = functional.embedding(indices, weight, **options)
    if padding_idx is None:
        return rows
    return rows.detach().where((indices == padding_idx % len(weight))[..., None], rows)
