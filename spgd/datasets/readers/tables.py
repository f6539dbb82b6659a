"""A table to learn from: which of its columns are features, and which have other roles."""

import re
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from spgd.datasets.entries import ROLES
from spgd.datasets.readers.formats import MAX_VALUES, Options, Unusable
from spgd.datasets.readers.grid import listing, looks_like_header, match_column, read_grid
from spgd.datasets.readers.targets import (
    check_classes,
    check_test_classes,
    check_values,
    describe_target,
    respellings,
    row_parts,
)
from spgd.datasets.readers.values import TOTAL, interpret

MIN_ROWS, MAX_WIDTH = 10, 20_000
_FILE, _LISTS = "(file)", ("drop", "categorical")
_ID = re.compile(
    r"(?i:(.*[ _.-])?(id|uuid)|index|row(name)?|no\.?|nr\.?|#|unnamed: 0|)|.*[a-z]I[dD]"
)


def read_table(path: Path, options: Options) -> pd.DataFrame:
    def is_header(row: list[str]) -> bool:
        if not isinstance(target, int):
            return target is not None and match_column(row, target) in row
        # A number is a name too if it is no position, as a year is; or if pandas has put it there.
        numbered = [name for name in row if name]
        return str(target) in row and (
            target >= len(row) or numbered == list(map(str, range(len(numbered))))
        )

    target = options.get("target")
    return read_grid(path, options, is_header, by_position=not isinstance(target, str))


def with_names(frame: pd.DataFrame, options: Options) -> Options:
    """The options, with every column that they mean named as the frame has it."""
    names = list(frame.columns)
    options = {"target": frame.attrs.get("target")} | options
    if options["target"] is None:
        raise Unusable(f"names no target; set target to one of {listing(names, 60)}")
    roles = {role: match_column(names, options[role]) for role in ROLES if role in options}
    lists = {key: [match_column(names, each) for each in options.get(key, [])] for key in _LISTS}
    absent = [name for name in chain(roles.values(), *lists.values()) if name not in names]
    is_a_class = not absent and (frame[[roles["target"]]].astype(str) == roles["target"]).any(
        axis=None
    )
    if (absent or is_a_class) and _lacks_its_header(frame, options):
        raise Unusable("seems to have no header; give its columns by position, such as target: -1")
    if absent:
        raise Unusable(f"has no column {absent[0]!r}; its columns are {listing(names, 60)}")
    if len({*roles.values()}) < len(roles) or roles["target"] in lists["drop"]:
        raise Unusable(f"needs a column of its own for each of {', '.join(roles)} and drop")
    for name in (name for name in roles.values() if names.count(name) > 1):
        raise Unusable(f"has {names.count(name)} columns called {name!r}")
    return options | roles | lists


def clean_table(frame: pd.DataFrame, options: Options) -> tuple[pd.DataFrame, str]:
    """Any `split` and `groups`, the features and the target; and what was understood."""
    options = with_names(frame, options)
    _check_rows(frame)
    roles = {options[role]: role for role in ROLES if role in options}
    dropped = [name for name in options["drop"] if name not in roles]
    categorical = [*options["categorical"], *(n for n in roles if roles[n] != "target")]
    as_spelt = {*categorical, *frame.columns[frame.dtypes == "category"]}
    features, special, left_out, merged = [], {}, [f"{name} (dropped)" for name in dropped], []
    kept = frame.loc[:, ~frame.columns.isin(dropped)]
    for column in interpret(kept, options | {"categorical": categorical}):
        if column.name in roles:
            special[roles[column.name]] = column
        elif reason := _why_useless(column, column.name in categorical):
            left_out.append(f"{column.name or 'a column without a name'} ({reason})")
        else:
            same = (
                {} if column.name in as_spelt or is_numeric_dtype(column) else respellings(column)
            )
            features.append(column.replace(same) if same else column)
            merged += [f"{rare} as {usual} in {column.name}" for rare, usual in same.items()]
    labels, regression = special.pop("target"), options.get("task") == "regression"
    if regression:
        check_values(labels)
    else:
        check_classes(labels, "task" in options, labels.name in as_spelt)
    _check_features(features, left_out)
    table = pd.concat([*features, labels], axis=1, ignore_index=True).rename(columns=str)
    parts = row_parts(**special)
    if "split" in parts and not regression:
        check_test_classes(labels, parts["split"])
    target = describe_target(labels, regression) + f"; read {listing(merged)}" * bool(merged)
    understood = _describe(features, target, parts, left_out)
    return pd.concat([parts, table], axis=1).reset_index(drop=True), understood


def with_test_rows(
    train: pd.DataFrame, test: pd.DataFrame, options: Options
) -> tuple[pd.DataFrame, Options]:
    """One table with a column for the split, so that both parts are read by the same rules."""
    if "split" in options:
        raise Unusable("is named as test, but split is set too; choose one of them")
    if "absent" in train.attrs:  # A sparse file leaves out a column of zeros.
        names = train.columns.union(test.columns, sort=False)
        train, test = (
            each.reindex(columns=names, fill_value=train.attrs["absent"]) for each in (train, test)
        )
    train, test = (each.loc[:, each.columns != ""] for each in (train, test))
    test = test.rename(columns={match_column(list(test), n): n for n in train if n not in test})
    if absent := [n for n in train if n not in test and n not in options["drop"]]:
        raise Unusable(f"lacks these columns of the training file: {listing(absent)}")
    if not train.columns.equals(test.columns):
        if train.columns.has_duplicates or test.columns.has_duplicates:
            raise Unusable("must have the training file's columns in order, as some share a name")
        test = test.reindex(columns=train.columns)
    declared = {name: "category" for name, kind in train.dtypes.items() if kind == "category"}
    both = pd.concat([train.assign(**{_FILE: "train"}), test.assign(**{_FILE: "test"})])
    numbers = [*train.index, *(f"{row} of {options['test']}" for row in test.index)]
    return both.astype(declared).set_axis(numbers), options | {"split": _FILE}


def _lacks_its_header(frame: pd.DataFrame, options: Options) -> bool:
    was_assumed = isinstance(options["target"], str) and "header" not in options
    is_text = all(kind == "str" for kind in frame.dtypes)
    return was_assumed and is_text and looks_like_header(list(frame.columns), frame) is False


def _check_rows(frame: pd.DataFrame) -> None:
    named = frame.loc[:, frame.columns != ""]
    # Numbers in the place of names may well occur as a row.
    if all(kind == "str" for kind in named.dtypes) and not named.columns.str.isdigit().all():
        first = named[named.iloc[:, 0] == named.columns[0]]
        if (first.to_numpy() == named.columns.to_numpy()).all(axis=1).any():
            raise Unusable("repeats its header among the rows")
    if len(frame) < MIN_ROWS:
        raise Unusable(f"has {len(frame)} rows; allowed: at least {MIN_ROWS}")
    for place, last in enumerate(map(str, frame.iloc[-1])):
        if TOTAL.fullmatch(last) and (frame.iloc[:, place].astype(str) == last).sum() == 1:
            raise Unusable(f"ends with a row called {last!r}, which is no example; remove it")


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
