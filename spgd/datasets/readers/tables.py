"""A table to learn from: which of its columns are features, and which have other roles."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from spgd.datasets.entries import ROLES
from spgd.datasets.readers.grid import MAX_VALUES, Options, Unusable, listing, match_column
from spgd.datasets.readers.targets import check_classes, check_values, describe_target, row_parts
from spgd.datasets.readers.values import interpret

MIN_ROWS, MAX_WIDTH = 10, 20_000
_FILE = "(file)"
_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|index|row(name)?|no\.?|nr\.?|#|unnamed: 0|)|.*[a-z]I[dD]"
)


def clean_table(frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, str]:
    """Any `split` and `groups`, the features and the target; and what was understood."""
    names, dropped = list(frame.columns), options.get("drop", [])
    roles = {role: match_column(names, options[role]) for role in ROLES if role in options}
    target, regression = roles["target"], options.get("task") == "regression"
    for name in (*roles.values(), *dropped, *options.get("categorical", [])):
        if name not in names:
            raise Unusable(f"has no column {name!r}; its columns are {listing(names, 60)}")
    if len({*roles.values()}) < len(roles) or target in dropped:
        raise Unusable(f"needs a column of its own for each of {', '.join(roles)} and drop")
    if names.count(target) > 1:
        raise Unusable(f"has {names.count(target)} columns called {target!r}")
    if (frame[target].astype(str) == target).any():
        raise Unusable("repeats its header among the rows")
    if len(frame) < MIN_ROWS:
        raise Unusable(f"has {len(frame)} rows; allowed: at least {MIN_ROWS}")
    kept = [name not in dropped or name in roles.values() for name in names]
    features, special = [], {}
    left_out = [f"{name} (dropped)" for name in dropped if name not in roles.values()]
    ids = [roles[role] for role in ("split", "groups") if role in roles]
    categorical = [*options.get("categorical", []), *ids]
    for column in interpret(frame.loc[:, kept], options | {"categorical": categorical}):
        if column.name in roles.values():
            special[next(role for role in roles if roles[role] == column.name)] = column
        elif reason := _why_useless(column, column.name in categorical):
            left_out.append(f"{column.name or 'a column without a name'} ({reason})")
        else:
            features.append(column)
    labels = special.pop("target")
    if regression:
        check_values(labels)
    else:
        check_classes(labels, declared="task" in options, given_split="split" in special)
    _check_features(features, left_out)
    table = pd.concat([*features, labels], axis=1, ignore_index=True).rename(columns=str)
    parts = row_parts(**special)
    understood = _describe(features, describe_target(labels, regression), parts, left_out)
    return pd.concat([parts, table], axis=1).reset_index(drop=True), understood


def with_test_rows(
    train: pd.DataFrame, test: pd.DataFrame, options: Options
) -> tuple[pd.DataFrame, Options]:
    """One table with a column for the split, so that both parts are read by the same rules."""
    if "split" in options:
        raise Unusable("is named as test, but split is set too; choose one of them")
    train, test = (each.loc[:, each.columns != ""] for each in (train, test))
    test = test.rename(columns={match_column(list(test), name): name for name in train})
    if absent := [n for n in train if n not in test and n not in options.get("drop", [])]:
        raise Unusable(f"lacks these columns of the training file: {listing(absent)}")
    if not train.columns.equals(test.columns):
        if train.columns.has_duplicates or test.columns.has_duplicates:
            raise Unusable("must have the training file's columns in order, as some share a name")
        test = test.reindex(columns=train.columns)
    declared = {name: "category" for name, kind in train.dtypes.items() if kind == "category"}
    both = pd.concat([train.assign(**{_FILE: "train"}), test.assign(**{_FILE: "test"})])
    numbers = [*train.index, *(f"{row} of {options['test']}" for row in test.index)]
    return both.astype(declared).set_axis(numbers), options | {"split": _FILE}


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
        raise Unusable(f"has no column to learn from; left out: {listing(left_out) or 'none'}")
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


def _describe(
    features: list[pd.Series], target: str, rows: pd.DataFrame, left_out: list[str]
) -> str:
    kinds: dict[str, list[str]] = {"numeric": [], "categorical": []}
    for column in features:
        kinds["numeric" if is_numeric_dtype(column) else "categorical"].append(str(column.name))
    parts = [f"{len(features[0]):,} rows"]
    if "split" in rows:
        parts[0] += f", {rows['split'].sum():,} of them for the test"
    if "groups" in rows:
        parts[0] += f", in {rows['groups'].nunique():,} groups"
    parts += [
        f"{len(names):,} {kind} column{'s' * (len(names) > 1)} ({listing(names)})"
        for kind, names in kinds.items()
        if names
    ]
    if missing := sum(column.isna().sum() for column in features):
        parts.append(f"{missing:,} missing value{'s' * int(missing > 1)}")
    parts.append(target)
    return "; ".join(parts + [f"left out: {listing(left_out, 30)}"] * bool(left_out))
