"""Low-rank matrix completion. It starts next to the saddle point U = V = 0."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from spgd.datasets.catalog import Dataset
from spgd.datasets.entries import dataset_of
from spgd.store.arrays import Arrays
from spgd.study.rules import NonNegative, Positive, Share, Steps, data_entry, integer, number
from spgd.testbeds.core.problem import LossAndGradient, Problem, stack, stack_weights
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

VECTOR = 16
"""The floats in a CPU's widest register. A dot product of fewer takes ten times as long."""

Batch = tuple[Tensor, Tensor]
"""The places and values of some entries."""


class Entries:
    """Each seed's known entries, as one block-diagonal sparse matrix sorted by row."""

    def __init__(self, places: Tensor, values: Tensor, shape: list[int]) -> None:
        self.cells = len(places)
        blocks = torch.arange(self.cells, device=places.device)[:, None]
        rows, columns = ((places[..., axis] + blocks * shape[axis]).flatten() for axis in (0, 1))
        self.shape = height, width = self.cells * shape[0], self.cells * shape[1]
        by_row = (rows * width + columns).argsort(stable=True)
        self.rows, self.columns = rows[by_row], columns[by_row]
        self.values = values.flatten()[by_row]
        sorted_columns, self.by_column = self.columns.sort(stable=True)
        self.rows_by_column = self.rows[self.by_column]
        self.row_starts = _starts(self.rows, height)
        self.column_starts = _starts(sorted_columns, width)

    def errors(self, left: Tensor, right: Tensor) -> Tensor:
        """UVᵀ minus the known entries, as [seed, entry]."""
        left, right = left.flatten(0, 1), right.flatten(0, 1)
        if suits_sparse_kernel(left):
            u, v = (functional.pad(each, (0, -each.shape[1] % VECTOR)) for each in (left, right))
            errors = torch.sparse.sampled_addmm(self._matrix, u, v.T, beta=-1).values()
        else:
            errors = -self.values
            for u, v in zip(left.T.contiguous(), right.T.contiguous(), strict=True):
                errors.addcmul_(u.index_select(0, self.rows), v.index_select(0, self.columns))
        return errors.view(self.cells, -1)

    def products(self, errors: Tensor, left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
        """EV and EᵀU for the sparse matrix E of `errors`, where autograd would scatter slowly."""
        by_row = errors.flatten()
        by_column = by_row.index_select(0, self.by_column)
        return (
            _sparse_product(self.row_starts, self.columns, by_row, right).view_as(left),
            _sparse_product(self.column_starts, self.rows_by_column, by_column, left).view_as(
                right
            ),
        )

    @cached_property
    def _matrix(self) -> Tensor:
        starts = functional.pad(self.row_starts, (0, 1), value=len(self.values))
        with warnings.catch_warnings(action="ignore"):  # That the format is in beta.
            return torch.sparse_csr_tensor(starts, self.columns, self.values, self.shape)


def suits_sparse_kernel(factor: Tensor) -> bool:
    """It is three times as fast, but has no second derivative, and is untried in a CUDA graph."""
    return factor.is_cpu and not (torch.is_grad_enabled() and factor.requires_grad)


def _mean_square(errors: Tensor) -> Tensor:
    return errors.square().mean(dim=1)


def _starts(sorted_indices: Tensor, count: int) -> Tensor:
    return torch.searchsorted(sorted_indices, torch.arange(count, device=sorted_indices.device))


def _sparse_product(starts: Tensor, indices: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    """Multiply a matrix in compressed-row form by a dense one."""
    rows = dense.flatten(0, 1)
    return functional.embedding_bag(indices, rows, starts, mode="sum", per_sample_weights=values)


class Factorisation(Problem):
    pure = dense_gradients = replayable = True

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
        self.shape = shape = data[0]["shape"].tolist()
        self.places, self.values = stack(data, "train_x", device), stack(data, "train_y", device)
        self.train = Entries(self.places, self.values, shape)
        self.test = Entries(stack(data, "test_x", device), stack(data, "test_y", device), shape)
        rngs = (torch.Generator().manual_seed(seed) for seed in seeds)
        factors = (
            [init_std * torch.randn(size, rank, generator=rng) for size in shape] for rng in rngs
        )
        self.weights = stack_weights(factors, device)

    def minibatch(self, rows: Tensor) -> Batch:
        return self.places.take_along_dim(rows[..., None], 1), self.values.take_along_dim(rows, 1)

    def loss(self, batch: Batch | None) -> Tensor:
        return _mean_square(self._entries(batch).errors(*self.weights))

    def penalty(self) -> Tensor:
        return self._penalty(*self.weights)

    def objective_at(self, batch: Batch | None, points: Tensor) -> Tensor:
        """A minibatch is sorted once for all points."""
        entries, (_, height, rank) = self._entries(batch), self.weights[0].shape
        factors = (each.unflatten(1, (-1, rank)).tensor_split([height], 1) for each in points)
        return torch.stack([_mean_square(entries.errors(*f)) + self._penalty(*f) for f in factors])

    def loss_and_gradient(self, batch: Batch | None) -> LossAndGradient:
        errors = (entries := self._entries(batch)).errors(*self.weights)
        products = entries.products(errors, *self.weights)
        gradients = [
            product.mul_(2 / errors.shape[1]).add_(factor, alpha=2 * self.ridge / factor[0].numel())
            for product, factor in zip(products, self.weights, strict=True)
        ]
        loss = _mean_square(errors)
        # Escape is judged on all entries, since a minibatch's loss can fall by chance.
        return LossAndGradient(loss + self.penalty(), self.loss(None) if batch else loss, gradients)

    def scores(self) -> dict[str, Tensor]:
        test_mse = _mean_square(self.test.errors(*self.weights))
        return {"train_mse": self.loss(None), "test_rmse": test_mse.sqrt()}

    def _penalty(self, *factors: Tensor) -> Tensor:
        left, right = (factor.square().mean(dim=(1, 2)) for factor in factors)
        return self.ridge * (left + right)

    def _entries(self, batch: Batch | None) -> Entries:
        return Entries(*batch, self.shape) if batch else self.train


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Factorisation
    compared = ("test_rmse", "train_mse", "escape_step")
    independent_rows = True
    starts_on_plateau = True

    dataset: Annotated[Any, data_entry("matrix")]
    test_share: Share
    rank: Annotated[int, integer(1, 1_000)]
    init_std: Positive
    ridge: NonNegative
    steps: Steps
    escape_drop: Annotated[float, number("between 0 and 1", lambda drop: 0 < drop < 1)]

    def tasks(self) -> list[Task]:
        setup = {name: getattr(self, name) for name in ("steps", "rank", "init_std", "ridge")}
        return [Task(name=m.name, data=m.name, hyper=self, setup=setup) for m in self.sources()]

    def sources(self) -> list[Dataset]:
        return [dataset_of(self.dataset, "matrix")]

    def prepare(self, data: str, seed: int) -> Arrays:
        from spgd.datasets.splits import split_entries

        return split_entries(dict(np.load(self.sources()[0].path)), self.test_share, seed)
