"""Our own CSV files."""

from pathlib import Path
from typing import TextIO

import pandas as pd

from spgd.store.files import write_text

_NAMES = ["testbed", "task", "optimizer", "candidate", "baseline", "metric"]


def read_table(path: Path | TextIO) -> pd.DataFrame:
    """Only an empty field is a missing value."""
    texts = dict.fromkeys([*_NAMES, "torch", "needs"], str)
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=texts)
    return _renamed(table, "^'", "")


def write_table(path: Path, table: pd.DataFrame, digits: int = 10) -> None:
    # A spreadsheet would take such a name for a formula.
    table = _renamed(table, "^(['=+@-])", r"'\1")
    write_text(path, table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n"))


def _renamed(table: pd.DataFrame, old: str, new: str) -> pd.DataFrame:
    names = (name for name in _NAMES if name in table)
    return table.assign(
        **{n: table[n].astype(str).str.replace(old, new, regex=True) for n in names}
    )
