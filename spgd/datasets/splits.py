"""Turning a data set and a seed into training and test arrays."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GroupShuffleSplit, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from spgd.errors import UserError
from spgd.store.arrays import Arrays


def stratified_split(labels: np.ndarray, test_share: float, seed: int) -> list[np.ndarray]:
    """Return the row numbers of the training part and of the test part."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # A class of one row cannot be on both sides, and trains.
    rows, lone = (np.flatnonzero((counts[classes] == 1) == alone) for alone in (False, True))
    if min(test_share, 1 - test_share) * len(rows) < (counts > 1).sum():
        raise UserError(
            f"test_share: {test_share} of {len(rows):,} rows cannot leave each of "
            f"{(counts > 1).sum():,} classes on both sides of the split"
        )
    options = {"test_size": test_share, "random_state": seed, "stratify": labels[rows]}
    train, test = train_test_split(rows, **options)
    return [np.concatenate([train, lone]), test]


def split_points(points: np.ndarray, labels: np.ndarray, test_share: float, seed: int) -> Arrays:
    train, test = stratified_split(labels, test_share, seed)
    return _labelled(points[train], labels[train], points[test], labels[test])


def split_table(
    table: pd.DataFrame, test_share: float, seed: int, regression: bool = False
) -> Arrays:
    """Split a table whose last column is the target, fitting the encoding on the training part.

    The reader names features by their numbers, so columns called `split` and `groups` are those.
    """
    features = table.iloc[:, :-1].drop(columns=["split", "groups"], errors="ignore")
    target = table.iloc[:, -1].to_numpy()
    labels = None if regression else table.iloc[:, -1].factorize(sort=True)[0]
    train, test = _table_rows(table, labels, test_share, seed)
    numeric = make_pipeline(SimpleImputer(strategy="mean"), StandardScaler())
    categorical = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    encoder = make_column_transformer(
        (numeric, make_column_selector(dtype_include="number")),
        (categorical, make_column_selector(dtype_exclude="number")),
    )
    train_x = encoder.fit_transform(features.iloc[train])
    test_x = encoder.transform(features.iloc[test])
    groups = {"row_groups": table["groups"].to_numpy()[train]} if "groups" in table else {}
    if labels is not None:
        return _labelled(train_x, labels[train], test_x, labels[test]) | groups
    std = target[train].std() or 1
    values = (target - target[train].mean()) / std
    arrays = {
        "train_x": train_x,
        "train_y": values[train],
        "test_x": test_x,
        "test_y": values[test],
    }
    floats = {name: each.astype(np.float32) for name, each in arrays.items()}
    return floats | groups | {"target_std": np.array(std, np.float64)}


def _table_rows(
    table: pd.DataFrame, labels: np.ndarray | None, test_share: float, seed: int
) -> Sequence[np.ndarray]:
    rows = np.arange(len(table))
    if "split" in table:
        return rows[~table["split"]], rows[table["split"]]
    if "groups" in table:
        count = table["groups"].nunique()
        held_out = int(np.clip(round(test_share * count), 1, count - 2))  # Tuning needs two more.
        splitter = GroupShuffleSplit(1, test_size=held_out, random_state=seed)
        return next(splitter.split(rows, groups=table["groups"]))
    if labels is None:
        return train_test_split(rows, test_size=test_share, random_state=seed)
    return stratified_split(labels, test_share, seed)


def split_entries(matrix: Arrays, test_share: float, seed: int) -> Arrays:
    """Hold out some known entries of a matrix, and subtract the mean of the others from all."""
    order = np.random.default_rng(seed).permutation(len(matrix["values"]))
    test, train = np.split(order, [int(test_share * len(order))])
    places = np.stack([matrix["rows"], matrix["columns"]], axis=1)
    values = (matrix["values"] - matrix["values"][train].mean()).astype(np.float32)
    return {
        "shape": places.max(axis=0) + 1,
        "train_x": places[train],
        "train_y": values[train],
        "test_x": places[test],
        "test_y": values[test],
    }


def _labelled(
    train_x: np.ndarray, train_y: np.ndarray, test_x: np.ndarray, test_y: np.ndarray
) -> Arrays:
    return {
        "classes": np.array(max(train_y.max(), test_y.max()) + 1),
        "train_x": train_x.astype(np.float32),
        "train_y": train_y.astype(np.int64),
        "test_x": test_x.astype(np.float32),
        "test_y": test_y.astype(np.int64),
    }
