"""A file of anyone's results, for `spgd compare`."""

from pathlib import Path

import numpy as np
import pandas as pd

from spgd.datasets.readers.formats import Options, Unusable
from spgd.datasets.readers.grid import match_column, read_grid
from spgd.datasets.readers.values import MISSING, interpret, numbers

_INFINITIES = {
    sign + word: -np.inf if sign in ("-", "−") else np.inf
    for sign in ("", "+", "-", "−")
    for word in ("inf", "infinity", "∞")
}


def read_results(path: Path, keys: list[str], numeric: list[str], options: Options) -> pd.DataFrame:
    """Columns take the spelling in `keys` and `numeric`. Only the latter are read as numbers."""

    def is_header(names: list[str]) -> bool:
        return all(match_column(names, key) in names for key in keys)

    if not path.is_file():
        raise Unusable("is not a file")
    frame = read_grid(path, options, is_header)
    frame = frame.rename(columns={match_column(list(frame), n): n for n in (*keys, *numeric)})
    names = [name for name in dict.fromkeys(numeric) if (frame.columns == name).sum() == 1]
    text = frame[names].astype(str).replace({"(?i)^true$": "1", "(?i)^false$": "0"}, regex=True)
    infinite = text.apply(lambda column: column.str.lower().map(_INFINITIES)).astype(float)
    text = text.mask(infinite.notna() | text.isin(MISSING))
    for name, column in text.items():
        if (unread := numbers(column, ".").fillna(numbers(column, ",")).isna()).any():
            raise Unusable(
                f"has {unread.idxmax()[:40]!r} in the column {name!r}; allowed: a number, NaN or "
                "nothing for a run that diverged, and inf for one that was censored"
            )
    for name, column in zip(names, interpret(text, options), strict=True):
        frame[name] = column.astype(float).fillna(infinite[name])
    return frame.mask(frame == "")
