"""The user's own tables and ratings."""

from pathlib import Path

import numpy as np

from spgd.datasets.catalog import Dataset
from spgd.datasets.readers.grid import Unusable, match_column, read_grid
from spgd.datasets.readers.ratings import read_ratings
from spgd.datasets.readers.tables import clean_table
from spgd.datasets.sources import Access
from spgd.errors import UserError
from spgd.paths import locate


def fetch(dataset: Dataset, access: Access, target: Path) -> str:
    options = dataset.options
    path = locate(options["path"])
    try:
        if dataset.kind == "matrix":
            arrays, understood = read_ratings(path, options)
            np.savez(target, allow_pickle=False, **arrays)
        else:
            frame = read_grid(
                path, options, lambda row: match_column(row, options["target"]) in row
            )
            table, understood = clean_table(frame, options)
            table.to_parquet(target)
    except Unusable as cause:
        raise UserError(f"{options['path']} {cause}") from None
    return understood
