"""The files in metrics/, read back."""

from dataclasses import dataclass, fields
from pathlib import Path

import pandas as pd

from spgd import paths
from spgd.analysis import speedups, times
from spgd.analysis.cells import rows_of
from spgd.analysis.views import CONFIGURED
from spgd.store.tables import read_table

# From the metrics of earlier releases.
_MAY_BE_ABSENT = {"times": times.COLUMNS, "speedups": speedups.COLUMNS}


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
    times: pd.DataFrame
    speedups: pd.DataFrame

    @property
    def compared(self) -> pd.DataFrame:
        """The comparisons of all views."""
        tables = (self.paired.assign(view=CONFIGURED), self.extra_paired)
        return pd.concat([each for each in tables if len(each)] or tables, ignore_index=True)

    def of(self, testbed: str) -> "Metrics":
        return Metrics(*(rows_of(table, testbed) for table in vars(self).values()))


def read_metrics(root: Path = Path()) -> Metrics:
    def read(name: str) -> pd.DataFrame:
        file = root / paths.METRICS / f"{name}.csv"
        absent = name in _MAY_BE_ABSENT and not file.exists()
        return pd.DataFrame(columns=_MAY_BE_ABSENT[name]) if absent else read_table(file)

    return Metrics(*(read(each.name) for each in fields(Metrics)))
