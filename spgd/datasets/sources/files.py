"""The user's own tables, ratings and texts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.formats import Options, Unusable
from spgd.datasets.readers.ratings import read_ratings
from spgd.datasets.readers.tables import clean_table, read_table, with_names, with_test_rows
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
            return write_table(read_table(locate(name), options), options, target)
        if dataset.kind == "text":
            text = read_text(locate(name), options.get("encoding", "utf-8"))
            arrays, understood = tokenise(text, name)
        else:
            arrays, understood = read_ratings(locate(name), options)
    np.savez(target, allow_pickle=False, **arrays)
    return understood


def write_table(frame: pd.DataFrame, options: Options, target: Path) -> str:
    """With the rows of its test file, if it has one. Return what was understood."""
    named = with_names(frame, options)
    if "test" in options:
        with _naming(options["test"]):
            test = read_table(locate(options["test"]), options)
            if test.equals(frame):
                raise Unusable("is named as test, but has the same rows as the training file")
            frame, named = with_test_rows(frame, test, named)
    table, understood = clean_table(frame, named)
    table.to_parquet(target)
    return understood


def detect_task(dataset: Dataset) -> str:
    """For the plan, which must know a table's metric. What is wrong with it is said in `fetch`."""
    try:
        frame = read_table(locate(dataset.options["path"]), dataset.options)
        options = with_names(frame, dataset.options)
        # Other columns may tell what a comma means.
        columns = interpret(frame.loc[:, ~frame.columns.isin(options["drop"])], options)
    except Unusable:
        return "classification"
    (target,) = (each for each in columns if each.name == options["target"])
    return "regression" if is_continuous(target) else "classification"


@contextmanager
def _naming(file: str) -> Iterator[None]:
    try:
        yield
    except Unusable as cause:
        raise UserError(f"{file} {cause}") from None
