"""The files in metrics/, read back."""

from dataclasses import dataclass, fields
from pathlib import Path

import pandas as pd

from spgd import paths
from spgd.analysis.cells import rows_of
from spgd.analysis.views import CONFIGURED
from spgd.store.tables import read_table


@dataclass(frozen=True)
class Metrics:
    """Each field is the file of that name."""

    cells: pd.DataFrame
    paired: pd.DataFrame
    verdicts: pd.DataFrame
    extra_cells: pd.DataFrame
    extra_paired: pd.DataFrame
    trials: pd.DataFrame
    curvature: pd.DataFrame

    @property
    def compared(self) -> pd.DataFrame:
        """The comparisons of all views."""
        tables = (self.paired.assign(view=CONFIGURED), self.extra_paired)
        return pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)

    def of(self, testbed: str) -> "Metrics":
        return Metrics(*(rows_of(table, testbed) for table in vars(self).values()))


def read_metrics(root: Path = Path()) -> Metrics:
    files = (root / paths.METRICS / f"{each.name}.csv" for each in fields(Metrics))
    return Metrics(*map(read_table, files))
