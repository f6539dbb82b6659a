"""What a figure is drawn from."""

from dataclasses import dataclass

import pandas as pd

from spgd.analysis.study import Task, Testbed
from spgd.store.arrays import Arrays


@dataclass(frozen=True)
class Inputs:
    """One testbed's traces, with its rows of cells.csv and paired.csv."""

    testbed: Testbed
    cells: pd.DataFrame
    paired: pd.DataFrame
    landscapes: dict[str, Arrays]

    def values(self, task: Task, optimizer: str, column: str) -> pd.Series:
        cells = self.cells
        return cells.loc[(cells["task"] == task.name) & (cells["optimizer"] == optimizer), column]

    def landscape(self, task: Task, optimizer: str) -> Arrays:
        return self.landscapes[f"{self.testbed.name}/{task.name}/{optimizer}"]
