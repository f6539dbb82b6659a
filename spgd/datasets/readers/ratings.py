"""A file of ratings, with any ids for the users and items."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from spgd.datasets.readers.formats import Options, Unusable
from spgd.datasets.readers.grid import match_column, read_grid
from spgd.datasets.readers.values import TOTAL, interpret
from spgd.store.arrays import Arrays

MIN_RATINGS = 20
_USUAL_NAMES = {
    "user": r"(user|customer|reviewer|visitor).?(id|name)?",
    "item": r"(item|movie|film|product|book|song|track).?(id)?",
    "rating": r"(.*[ _-])?(ratings?|scores?|stars|value)",
}


def read_ratings(path: Path, options: Options) -> tuple[Arrays, str]:
    named = [options[role] for role in _USUAL_NAMES if role in options]
    words = {name for name in named if isinstance(name, str)}
    frame = read_grid(path, options, lambda row: bool(words) and words <= {*row}, not words)
    user, item, rating = names = _columns(list(frame.columns), options)
    columns = interpret(frame[names], options | {"categorical": [user, item]})
    for column in columns:
        if (missing := column.isna()).any():
            raise Unusable(
                f"has no {column.name} in {missing.sum():,} rows, first in row {missing.idxmax()}"
            )
    users, items, values = columns
    if not is_numeric_dtype(values) or (values.abs() > 1e15).any():
        raise Unusable(f"has more than numbers in {rating!r}; set rating to the column of ratings")
    if len(users) and TOTAL.fullmatch(users.iloc[-1]):
        raise Unusable(f"ends with a row called {users.iloc[-1]!r}, which is no user; remove it")
    if len(values) < MIN_RATINGS:
        raise Unusable(f"has {len(values)} ratings; allowed: at least {MIN_RATINGS}")
    rows, places = _numbered(users), _numbered(items)
    kept = ~pd.Series(rows * (places.max() + 1) + places).duplicated(keep="last").to_numpy()
    repeats = f"; the last stands where a pair is rated again, which leaves out {(~kept).sum():,}"
    rows, places, values = rows[kept], places[kept], values[kept]
    description = (
        f"{len(values):,} ratings ({rating}) from {values.min():g} to {values.max():g}, by "
        f"{rows.max() + 1:,} users ({user}) of {places.max() + 1:,} items ({item})"
    ) + repeats * (not kept.all())
    return {"rows": rows, "columns": places, "values": values.to_numpy()}, description


def _columns(names: list[str], options: Options) -> list[str]:
    """The user's, item's and rating's: as set, or by a usual name, or else in that order."""
    rest = [name for name in names if name]
    known = {
        role: match_column(names, options[role])
        if role in options
        else next((n for n in rest if re.fullmatch(usual, n, re.I)), None)
        for role, usual in _USUAL_NAMES.items()
    }
    others = iter(name for name in rest if name not in known.values())
    chosen = [name or next(others, "") for name in known.values()]
    # By position is safe only if nothing else could be meant.
    guessed = None in known.values() and len(rest) > 3 and rest[:2] != ["0", "1"]
    if guessed or len({*chosen}) < 3 or any(rest.count(name) != 1 for name in chosen):
        raise Unusable(
            f"has the columns {', '.join(rest[:40])}; name three of them as user, item and rating"
        )
    return chosen


def _numbered(ids: pd.Series) -> np.ndarray:
    """From 0, with integers in their natural order."""
    codes, distinct = pd.factorize(ids.str.removesuffix(".0"))
    order = np.lexsort([distinct.to_numpy(str), distinct.str.len()])
    return np.argsort(order)[codes]
