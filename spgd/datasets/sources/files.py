"""The user's own tables, ratings and texts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.grid import Options, Unusable, match_column, read_grid
from spgd.datasets.readers.ratings import read_ratings
from spgd.datasets.readers.tables import clean_table, with_test_rows
from spgd.datasets.readers.targets import is_continuous
from spgd.datasets.readers.text import read_text, tokenise
from spgd.datasets.readers.values import interpret
from spgd.datasets.sources import Access
from spgd.errors import UserError
from spgd.paths import locate


def fetch(dataset: Dataset, access: Access, target: Path) -> str:
    options, name = dataset.options, dataset.options["path"]
    with _naming(name):
        if dataset.kind == "table":
            frame = _read_table(name, options)
            if "test" in options:
                with _naming(options["test"]):
                    test = _read_table(options["test"], options)
                    frame, options = with_test_rows(frame, test, options)
            table, understood = clean_table(frame, options)
            table.to_parquet(target)
            return understood
        if dataset.kind == "text":
            text = read_text(locate(name), options.get("encoding", "utf-8"))
            arrays, understood = tokenise(text, name)
        else:
            arrays, understood = read_ratings(locate(name), options)
    np.savez(target, allow_pickle=False, **arrays)
    return understood


def detect_task(dataset: Dataset) -> str:
    """For the plan, which must know a table's metric. What is wrong with it is said in `fetch`."""
    options = dataset.options
    try:
        frame = _read_table(options["path"], options)
        target = match_column(list(frame), options["target"])
        # Other columns may tell what a comma means.
        kept = frame.loc[:, ~frame.columns.isin(options.get("drop", []))]
        columns = [each for each in interpret(kept, options) if each.name == target]
    except Unusable:
        return "classification"
    return "regression" if any(map(is_continuous, columns)) else "classification"


def _read_table(name: str, options: Options) -> pd.DataFrame:
    return read_grid(locate(name), options, lambda row: match_column(row, options["target"]) in row)


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except Unusable as cause:
        raise UserError(f"{file} {cause}") from None
