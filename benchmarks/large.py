"""SPGD beside the plain loop on inputs far larger than the study's, for a hundred steps."""

import argparse
from contextlib import chdir
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed import compare
from benchmarks.timing import HEADER, print_header
from benchmarks.workspace import planned
from spgd.datasets.splits import split_entries, split_table
from spgd.store.arrays import Arrays

SEEDS = 2
CHANGES = {
    "device": "cpu",
    "optimizers": ["spgd"],
    "tuning.tasks": "none",
    "functions.seeds": 300,
    "functions.dimensions": [1000],
    "tabular.datasets": ["wine"],
    "tabular.seeds": SEEDS,
    "completion.seeds": SEEDS,
} | {f"{name}.steps": 100 for name in ("functions", "tabular", "completion")}


def random_table(rows: int, seed: int) -> Arrays:
    features = np.random.default_rng(0).standard_normal((rows, 40))
    return split_table(pd.DataFrame(features).assign(y=features[:, :5].argmax(axis=1)), 0.2, seed)


def random_ratings(count: int, seed: int) -> Arrays:
    rng, (users, items) = np.random.default_rng(0), (6040, 3706)
    rows, columns = np.divmod(rng.choice(users * items, count, replace=False), items)
    ratings = {"rows": rows, "columns": columns, "values": rng.integers(1, 6, count)}
    return split_entries(ratings, 0.2, seed)


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    print_header(*HEADER)
    cases: list[tuple[str, str, Any, int]] = [
        ("functions", "300 seeds, d = 1,000", None, 0),
        ("tabular", "a table of 10,000 rows", random_table, 10_000),
        ("tabular", "a table of 100,000 rows", random_table, 100_000),
        ("completion", "100,000 ratings", random_ratings, 100_000),
        ("completion", "1,000,000 ratings", random_ratings, 1_000_000),
    ]
    for testbed, title, make, size in cases:
        with TemporaryDirectory() as folder, chdir(folder):
            data = {"tabular": "wine", "completion": "china-photo"}.get(testbed)
            groups = make and {f"{data}/{seed}": make(size, seed) for seed in range(SEEDS)}
            compare(title, planned(testbed, CHANGES, groups), testbed)
