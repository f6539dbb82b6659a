"""What a figure is drawn from."""

from dataclasses import dataclass

import pandas as pd

from spgd.analysis.labels import Labels
from spgd.store.arrays import Arrays
from spgd.study.cell import PlannedTask
from spgd.study.plan import PlannedTestbed


@dataclass(frozen=True)
class Inputs:
    """One testbed's traces, with its rows of cells.csv and paired.csv."""

    testbed: PlannedTestbed
    cells: pd.DataFrame
    paired: pd.DataFrame
    landscapes: dict[str, Arrays]
    labels: Labels

    def values(self, task: PlannedTask, optimizer: str, column: str) -> pd.Series:
        cells = self.cells
        return cells.loc[(cells["task"] == task.name) & (cells["optimizer"] == optimizer), column]

    def landscape(self, task: PlannedTask, optimizer: str) -> Arrays:
        return self.landscapes[f"{self.testbed.name}/{task.name}/{optimizer}"]
