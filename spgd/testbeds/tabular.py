"""Classification of tables by a ReLU network."""

from dataclasses import dataclass
from typing import Annotated, Any

from spgd.datasets.catalog import Dataset
from spgd.datasets.entries import dataset_of
from spgd.store.arrays import Arrays
from spgd.study.rules import Share, Steps, Widths, data_entry, list_of
from spgd.testbeds.core.classifier import Classifier
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Classifier
    compared = ("test_accuracy", "final_loss")
    independent_rows = True

    datasets: Annotated[list[Any], list_of(data_entry("table"))]
    test_share: Share
    hidden: Widths
    steps: Steps

    def tasks(self) -> list[Task]:
        setup = {"steps": self.steps, "hidden": self.hidden, "binary": False}
        return [Task(name=t.name, data=t.name, hyper=self, setup=setup) for t in self.sources()]

    def sources(self) -> list[Dataset]:
        return [dataset_of(entry, "table") for entry in self.datasets]

    def prepare(self, data: str, seed: int) -> Arrays:
        import pandas as pd

        from spgd.datasets.splits import split_table

        (table,) = (each for each in self.sources() if each.name == data)
        return split_table(pd.read_parquet(table.path), self.test_share, seed)
