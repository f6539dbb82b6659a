"""Classification of tables by a ReLU network."""

from dataclasses import dataclass
from typing import Annotated

from spgd.datasets import catalog
from spgd.storage import Arrays
from spgd.testbeds.core.classifier import Classifier
from spgd.testbeds.core.rules import Share, Steps, Widths, list_of, one_of
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Classifier
    compared = ("test_accuracy", "final_loss")

    datasets: Annotated[list[str], list_of(one_of(*catalog.names("table")))]
    test_share: Share
    hidden: Widths
    steps: Steps

    def tasks(self) -> list[Task]:
        setup = {"steps": self.steps, "hidden": self.hidden, "binary": False}
        return [Task(name=name, data=name, hyper=self, setup=setup) for name in self.datasets]

    def prepare(self, data: str, seed: int) -> Arrays:
        import pandas as pd

        from spgd.datasets.splits import split_table

        return split_table(pd.read_parquet(catalog.CATALOG[data].path), self.test_share, seed)
