"""Low-rank matrix completion. It starts next to the saddle point U = V = 0."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spgd.datasets import catalog
from spgd.storage import Arrays
from spgd.testbeds.core.problem import Problem, stack, stack_weights
from spgd.testbeds.core.rules import NonNegative, Positive, Share, Steps, number, one_of, whole
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


class Entries:
    """Each seed's known entries, as one block-diagonal sparse matrix sorted by row."""

    def __init__(self, places: Tensor, values: Tensor, shape: Tensor) -> None:
        self.cells = len(places)
        blocks = torch.arange(self.cells, device=places.device)[:, None, None] * shape
        rows, columns = (places + blocks).flatten(0, 1).T.contiguous()
        self.rows, by_row = rows.sort(stable=True)
        self.columns, self.values = columns[by_row], values.flatten()[by_row]
        sorted_columns, self.by_column = self.columns.sort(stable=True)
        self.rows_by_column = self.rows[self.by_column]
        height, width = (self.cells * shape).tolist()
        self.row_starts = _starts(self.rows, height)
        self.column_starts = _starts(sorted_columns, width)

    def mse(self, left: Tensor, right: Tensor) -> Tensor:
        errors = _Errors.apply(left.flatten(0, 1), right.flatten(0, 1), self)
        return errors.view(self.cells, -1).square().mean(dim=1)


class _Errors(torch.autograd.Function):
    """UVᵀ minus the known entries. Its gradient is two sparse products, not two slow scatters."""

    @staticmethod
    def forward(ctx: Any, left: Tensor, right: Tensor, known: Entries) -> Tensor:
        ctx.save_for_backward(left, right)
        ctx.known = known
        errors = -known.values
        for u, v in zip(left.T.contiguous(), right.T.contiguous(), strict=True):
            errors.addcmul_(u.index_select(0, known.rows), v.index_select(0, known.columns))
        return errors

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        (left, right), known = ctx.saved_tensors, ctx.known
        transposed = grad.index_select(0, known.by_column)
        return (
            _sparse_product(known.row_starts, known.columns, grad, right),
            _sparse_product(known.column_starts, known.rows_by_column, transposed, left),
            None,
        )


def _starts(sorted_indices: Tensor, count: int) -> Tensor:
    return torch.searchsorted(sorted_indices, torch.arange(count, device=sorted_indices.device))


def _sparse_product(starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """Multiply a matrix in compressed-row form by a dense one."""
    return functional.embedding_bag(indices, dense, starts, mode="sum", per_sample_weights=values)


class Factorisation(Problem):
    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        rank: int,
        init_std: float,
        ridge: float,
    ) -> None:
        self.steps, self.ridge = steps, ridge
        shape = torch.from_numpy(data[0]["shape"]).to(device)
        self.train = Entries(stack(data, "train_x", device), stack(data, "train_y", device), shape)
        self.test = Entries(stack(data, "test_x", device), stack(data, "test_y", device), shape)
        rngs = (torch.Generator().manual_seed(seed) for seed in seeds)
        factors = (
            [init_std * torch.randn(size, rank, generator=rng) for size in shape.tolist()]
            for rng in rngs
        )
        self.weights = stack_weights(factors, device)

    def loss(self, batch: None) -> Tensor:
        return self.train.mse(*self.weights)

    def penalty(self) -> Tensor:
        left, right = (factor.square().mean(dim=(1, 2)) for factor in self.weights)
        return self.ridge * (left + right)

    def scores(self) -> dict[str, Tensor]:
        return {"train_mse": self.loss(None), "test_rmse": self.test.mse(*self.weights).sqrt()}


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Factorisation
    compared = ("test_rmse", "train_mse", "escape_step")
    starts_on_plateau = True

    dataset: Annotated[str, one_of(*catalog.names("matrix"))]
    test_share: Share
    rank: Annotated[int, whole(1, 1_000)]
    init_std: Positive
    ridge: NonNegative
    steps: Steps
    escape_drop: Annotated[float, number("between 0 and 1", lambda drop: 0 < drop < 1)]

    def tasks(self) -> list[Task]:
        setup = {name: getattr(self, name) for name in ("steps", "rank", "init_std", "ridge")}
        return [Task(name=self.dataset, data=self.dataset, hyper=self, setup=setup)]

    def prepare(self, data: str, seed: int) -> Arrays:
        from spgd.datasets.splits import split_entries

        return split_entries(dict(np.load(catalog.CATALOG[data].path)), self.test_share, seed)
