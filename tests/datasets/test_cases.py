"""A small file of each kind that was once refused or misread."""

from pathlib import Path

import pytest

from spgd.datasets.entries import dataset_of, with_task
from spgd.datasets.sources import Access, fetch

CASES = Path(__file__).with_name("cases")
THREE = "30 rows; 3 numeric columns"


def understood(entry, kind):
    dataset = dataset_of(entry, kind)
    return fetch(dataset, Access(), dataset.path)


@pytest.mark.parametrize(
    ("file", "target", "expected"),
    [
        ("headerless.csv", 3, THREE),
        ("headerless.csv", -1, THREE),
        ("named-class.csv", "spam", "30 rows; 2 numeric columns (a, b); 2 classes of spam"),
        ("commas.dat", "label", THREE),
        ("spaces.data", "label", THREE),
        ("sparse.libsvm", None, THREE),
        ("packed.csv.gz", "label", THREE),
        ("codes.csv", "label", "left out: booking (an id"),
        ("case-classes.arff", "label", "2 classes of label (MA 15, mA 15)"),
        ("ranged.arff", "label", "30 rows; 2 numeric columns"),
        ("town-case.csv", "label", "read leeds as Leeds in town"),
        ("lone-class.csv", "label", "(0 15, 1 15, 2 1); in one row only"),
        ("prices.csv", "price", "regression on price"),
    ],
)
def test_a_table(file, target, expected):
    entry = {"path": str(CASES / file)} | ({} if target is None else {"target": target})
    assert expected in understood(with_task(entry), "table")


@pytest.mark.parametrize("file", ["ratings-spaces.txt", "ratings-colons.txt", "ratings-twice.csv"])
def test_ratings(file):
    said = understood({"path": str(CASES / file)}, "matrix")
    assert said.startswith("30 ratings")
    assert ("the last stands" in said) == ("twice" in file)
