"""A table to classify: which columns are features, and whether the target can be learnt."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from spgd.datasets.readers.grid import MAX_VALUES, Options, Unusable, match_column
from spgd.datasets.readers.values import interpret

MIN_ROWS, MAX_CLASSES, MAX_WIDTH = 10, 1_000, 20_000
_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|index|row(name)?|no\.?|nr\.?|#|unnamed: 0|)|.*[a-z]I[dD]"
)


def clean_table(frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, str]:
    """The features and then the target, and a sentence that says what was understood."""
    names, dropped = list(frame.columns), options.get("drop", [])
    target = match_column(names, options["target"])
    for name in (target, *dropped, *options.get("categorical", [])):
        if name not in names:
            raise Unusable(f"has no column {name!r}; its columns are {_join(names, 60)}")
    if names.count(target) > 1:
        raise Unusable(f"has {names.count(target)} columns called {target!r}")
    if (frame[target].astype(str) == target).any():
        raise Unusable("repeats its header among the rows")
    if len(frame) < MIN_ROWS:
        raise Unusable(f"has {len(frame)} rows; allowed: at least {MIN_ROWS}")
    features, left_out = [], [f"{name} (dropped)" for name in dropped]
    for column in interpret(frame.loc[:, [name not in dropped for name in names]], options):
        if column.name == target:
            labels = _labels(column)
        elif reason := _why_useless(column, column.name in options.get("categorical", [])):
            left_out.append(f"{column.name or 'a column without a name'} ({reason})")
        else:
            features.append(column)
    _check_features(features, left_out)
    table = pd.concat([*features, labels], axis=1, ignore_index=True).rename(columns=str)
    return table.reset_index(drop=True), _describe(features, labels, left_out)


def _labels(column: pd.Series) -> pd.Series:
    subject = f"its target {column.name!r}"
    if (missing := column.isna()).any():
        raise Unusable(
            f"lacks {subject} in {missing.sum():,} rows, first in row {missing.idxmax()}; "
            "if a class is spelt like NA, list it under not_missing"
        )
    counts = column.value_counts()
    if is_numeric_dtype(column) and len(counts) > 20:
        fractional, scattered = (column % 1 != 0).any(), counts.median() < 5
        if fractional or scattered:
            raise Unusable(
                f"has {len(counts):,} different numbers in {subject}, which looks continuous; "
                "only classes can be learnt"
            )
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise Unusable(f"has {len(counts):,} classes in {subject}; allowed: 2 to {MAX_CLASSES:,}")
    words = pd.Series([name for name in counts.index if isinstance(name, str) and len(name) > 1])
    if len(twice := words[words.map(str.casefold).duplicated()]):
        raise Unusable(f"spells the class {twice.iloc[0]!r} of {subject} in more than one way")
    if counts.iloc[-1] == 1:
        raise Unusable(
            f"has the class {_format_label(counts.index[-1])!r} of {subject} in one row only, "
            "so it cannot be in both the training and the test part"
        )
    return column


def _why_useless(column: pd.Series, wanted: bool) -> str | None:
    known, distinct = column.dropna(), column.nunique()
    if distinct < 2:
        return "constant" if distinct else "empty"
    if wanted:
        return None
    if not is_numeric_dtype(column):
        return (
            "an id or free text"
            if distinct > max(len(known) / 2, 20) or distinct == len(column)
            else None
        )
    counts_up = np.ptp(known) == len(known) - 1 and known.is_monotonic_increasing
    unique_integers = distinct == len(column) and (known % 1 == 0).all()
    return "an id" if unique_integers and (counts_up or _ID.fullmatch(str(column.name))) else None


def _check_features(features: list[pd.Series], left_out: list[str]) -> None:
    if not features:
        raise Unusable(f"has no column to learn from; left out: {_join(left_out) or 'none'}")
    for column in filter(is_numeric_dtype, features):
        if (column.abs() > 1e30).any():
            raise Unusable(f"has an infinite or overlarge value in the column {column.name!r}")
    widths = [1 if is_numeric_dtype(column) else column.nunique() for column in features]
    if sum(widths) > MAX_WIDTH or sum(widths) * len(features[0]) > MAX_VALUES:
        raise Unusable(
            f"would have {sum(widths):,} inputs after one-hot coding, {max(widths):,} of them from "
            f"{features[np.argmax(widths)].name!r}, in {len(features[0]):,} rows; allowed: at most "
            f"{MAX_WIDTH:,} inputs and {MAX_VALUES:,} values"
        )


def _describe(features: list[pd.Series], labels: pd.Series, left_out: list[str]) -> str:
    kinds: dict[str, list[str]] = {"numeric": [], "categorical": []}
    for column in features:
        kinds["numeric" if is_numeric_dtype(column) else "categorical"].append(str(column.name))
    classes = [
        f"{_format_label(name)} {count:,}"
        for name, count in labels.value_counts().sort_index().items()
    ]
    parts = [f"{len(labels):,} rows"]
    parts += [
        f"{len(names):,} {kind} column{'s' * (len(names) > 1)} ({_join(names)})"
        for kind, names in kinds.items()
        if names
    ]
    if missing := sum(column.isna().sum() for column in features):
        parts.append(f"{missing:,} missing value{'s' * int(missing > 1)}")
    parts.append(f"{len(classes):,} classes of {labels.name} ({_join(classes)})")
    return "; ".join(parts + [f"left out: {_join(left_out, 30)}"] * bool(left_out))


def _format_label(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)


def _join(names: list[str], most: int = 8) -> str:
    shown = [" ".join(name.split())[:60] for name in names[:most]]
    return ", ".join(shown) + (f" and {len(names) - most:,} more" if len(names) > most else "")
