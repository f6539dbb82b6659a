"""Classification and regression on tables, by a ReLU network or a user's model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.nn import functional

from spgd.datasets.catalog import Dataset
from spgd.datasets.entries import dataset_of, with_task
from spgd.store.arrays import Arrays
from spgd.store.loading import resolve
from spgd.study.rules import Share, Steps, Widths, data_entry, list_of
from spgd.testbeds.core.mlp import Classifier, Regressor, mlp_size
from spgd.testbeds.core.models import is_path, model_rule
from spgd.testbeds.core.network import Batch, Network, Objective, accuracy
from spgd.testbeds.core.problem import Problem
from spgd.testbeds.core.testbed import Hyperparameters, Size, Task, Testbed

TEST_BATCH = 4096


class TableNetwork(Network):
    batches_are_rows = True

    def __init__(
        self,
        seeds: Sequence[int],
        data: Sequence[Arrays],
        device: torch.device,
        *,
        steps: int,
        model: str,
    ) -> None:
        self.steps, (arrays,) = steps, data
        self.data = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}
        self.train_size, features = arrays["train_x"].shape
        outputs = int(arrays.get("classes", 1))
        parts = (_cross_entropy, accuracy) if "classes" in arrays else (_squared_error, self._rmse)
        objective = Objective(*parts)
        build = partial(resolve(model), features, outputs)
        super().__init__(build, objective, device, output_shape=(outputs,) * ("classes" in arrays))

    def minibatch(self, rows: Tensor) -> Batch:
        return self.data["train_x"][rows], self.data["train_y"][rows]

    def test_batches(self, size: int | None = None) -> Iterator[Batch]:
        parts = (self.data[name].split(size or TEST_BATCH) for name in ("test_x", "test_y"))
        return zip(*parts, strict=True)

    def _rmse(self, outputs: Tensor, targets: Tensor) -> dict[str, Tensor]:
        return {"test_rmse": _squared_error(outputs, targets).sqrt() * self.data["target_std"]}


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Under `vmap`, torch's own is fifteen small operations. The long axis last is vectorised."""
    return -logits.T.log_softmax(dim=0).gather(0, labels[None]).mean()


def _squared_error(outputs: Tensor, targets: Tensor) -> Tensor:
    return functional.mse_loss(outputs.reshape(targets.shape), targets)


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    independent_rows = True

    datasets: Annotated[list[Any], list_of(data_entry("table"))]
    test_share: Share
    model: Annotated[str, model_rule(["mlp"])] = "mlp"
    hidden: Widths
    steps: Steps

    @property
    def problem(self) -> type[Problem]:  # type: ignore[override]
        return TableNetwork if self.model_paths() else Regressor if self._regresses else Classifier

    @property
    def compared(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("test_rmse" if self._regresses else "test_accuracy", "final_loss")

    def split_by_metric(self) -> dict[str, Testbed]:
        """Accuracies and errors cannot be pooled."""
        by_task: dict[str, list[Any]] = {"": [], "regression": []}
        for entry in map(with_task, self.datasets):
            by_task["regression" * dataset_of(entry, "table").is_regression].append(entry)
        if not all(by_task.values()):
            by_task = {"": by_task[""] or by_task["regression"]}
        return {name: replace(self, datasets=entries) for name, entries in by_task.items()}

    def tasks(self) -> list[Task]:
        own = (
            {"model": self.model}
            if self.model_paths()
            else {"hidden": self.hidden, "binary": False}
        )
        return [
            Task(
                name=table.name,
                data=table.name,
                hyper=self,
                setup={"steps": self.steps, **own},
                given_split=table.has_split,
                size=Size() if self.model_paths() else mlp_size(self.hidden),
            )
            for table in self.sources()
        ]

    def sources(self) -> list[Dataset]:
        return [dataset_of(entry, "table") for entry in self.datasets]

    def model_paths(self) -> list[str]:
        return [self.model] if is_path(self.model) else []

    def prepare(self, data: str, seed: int) -> Arrays:
        import pandas as pd

        from spgd.datasets.splits import split_table

        (table,) = (each for each in self.sources() if each.name == data)
        return split_table(pd.read_parquet(table.path), self.test_share, seed, table.is_regression)

    @property
    def _regresses(self) -> bool:
        return self.sources()[0].is_regression
