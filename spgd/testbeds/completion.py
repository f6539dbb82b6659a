"""Low-rank matrix completion. It starts next to the saddle point U = V = 0."""

from collections.abc import Sequence
from dataclasses import dataclass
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

SCORED_AT_ONCE = 10_000_000
"""Entries times points."""

Batch = tuple[Tensor, Tensor]
"""The places and values of some entries."""


class Entries:
    """Each seed's known entries, as one block-diagonal sparse matrix sorted by row."""

    def __init__(self, places: Tensor, values: Tensor, shape: list[int]) -> None:
        self.cells = len(places)
        blocks = torch.arange(self.cells, device=places.device)[:, None]
        rows, columns = ((places[..., axis] + blocks * shape[axis]).flatten() for axis in (0, 1))
        self.rows, by_row = rows.sort(stable=True)
        self.columns, self.values = columns[by_row], values.flatten()[by_row]
        sorted_columns, self.by_column = self.columns.sort(stable=True)
        self.rows_by_column = self.rows[self.by_column]
        height, width = (self.cells * size for size in shape)
        self.row_starts = _starts(self.rows, height)
        self.column_starts = _starts(sorted_columns, width)

    def errors(self, left: Tensor, right: Tensor) -> Tensor:
        """UVᵀ minus the known entries, as [seed, entry], and any further axis of the factors."""
        points = left.shape[3:]
        errors = -self.values.view(-1, *[1] * len(points)).expand(-1, *points)
        factors = (each.flatten(0, 1).transpose(0, 1).contiguous() for each in (left, right))
        for u, v in zip(*map(torch.unbind, factors), strict=True):
            errors.addcmul_(u.index_select(0, self.rows), v.index_select(0, self.columns))
        return errors.unflatten(0, (self.cells, -1))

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
        """With the points along the last axis, one look-up of an entry's factors serves several."""
        entries, parts = self._entries(batch), [each[0].numel() for each in self.weights]
        objectives = []
        for some in points.split(max(1, SCORED_AT_ONCE // len(entries.values))):
            left, right = (
                part.unflatten(1, weight.shape[1:])
                for part, weight in zip(
                    some.movedim(0, 2).split(parts, 1), self.weights, strict=True
                )
            )
            objectives += [_mean_square(entries.errors(left, right)) + self._penalty(left, right)]
        return torch.cat(objectives, dim=1).T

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
