"""Ratings as people save them."""

import re

import numpy as np
import pandas as pd
import pytest

from spgd.errors import UserError

RATINGS = pd.DataFrame(
    [(f"u{n // 5}", 10 ** (n % 5), n % 9 / 2 + 0.5, 880_000_000 + n) for n in range(25)],
    columns=["userId", "movieId", "rating", "timestamp"],
)


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("r.csv", RATINGS.to_csv(), {}),
        (
            "r.csv",
            "My ratings\n" + RATINGS.iloc[:, ::-1].to_csv(index=False, sep=";", decimal=","),
            {},
        ),
        ("u.data", RATINGS.to_csv(index=False, header=False, sep="\t"), {}),
        ("r.txt", RATINGS.to_csv(index=False, header=False, sep=" "), {}),
        ("r.txt", RATINGS.to_csv(index=False, header=False).replace(",", "::"), {}),
        (
            "r.csv",
            RATINGS.iloc[:, ::-1].to_csv(index=False, header=False),
            {"user": -1, "item": 2, "rating": 1},
        ),
        ("r.csv", pd.concat([RATINGS[6:8].assign(rating=1), RATINGS]).to_csv(index=False), {}),
        ("r.dat", RATINGS.to_csv(index=False, header=False).replace(",", "::"), {}),
        (
            "r.csv",
            RATINGS.set_axis([*"abcd"], axis=1).to_csv(),
            {"user": "a", "item": "b", "rating": "c"},
        ),
    ],
    ids=range(9),
)
def test_ratings_may_have_any_ids_and_layout(read, name, content, options):
    arrays, understood = read(content, name, "matrix", **options)
    expected = {
        "rows": np.arange(25) // 5,
        "columns": np.arange(25) % 5,
        "values": RATINGS["rating"],
    }
    np.testing.assert_equal(dict(arrays), {key: np.array(each) for key, each in expected.items()})
    assert re.fullmatch(
        r"25 ratings \(.+\) from 0.5 to 4.5, by 5 users .+ of 5 items .+", understood
    )


@pytest.mark.parametrize(
    ("ratings", "cause"),
    [
        (RATINGS.replace(1.0, np.nan).assign(movieId=range(2, 27)), "has no rating in 3 rows"),
        (RATINGS.set_axis([*"abcd"], axis=1), "has the columns a, b, c, d; name three"),
    ],
)
def test_ratings_that_cannot_work_are_named(read, ratings, cause):
    with pytest.raises(UserError, match=rf"^r\.csv {cause}"):
        read(ratings.to_csv(index=False), "r.csv", "matrix")
