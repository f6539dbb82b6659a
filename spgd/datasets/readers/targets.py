"""The columns of a table that are no features: its target, its split and its groups."""

import pandas as pd
from pandas.api.types import is_numeric_dtype

from spgd.datasets.readers.formats import Unusable
from spgd.datasets.readers.grid import listing

MAX_CLASSES, FEW_CLASSES = 1_000, 20
_IS_TEST = {"train": False, "training": False, "test": True, "testing": True}
_VALIDATION = ("val", "valid", "validation", "dev")


def is_continuous(target: pd.Series) -> bool:
    """Many different numbers, which are fractional or seldom repeat; or fractions that never do."""
    counts = target.value_counts()
    if not is_numeric_dtype(target) or len(counts) < 2:
        return False
    fractional, scattered = (target.dropna() % 1 != 0).any(), counts.median() < 5
    scattered |= counts.min() == 1  # Such as counts, whose extremes are rare.
    if len(counts) > FEW_CLASSES:
        return bool(fractional or scattered)
    return bool(fractional and counts.median() == 1)


def check_values(target: pd.Series) -> None:
    _check_complete(target, "target")
    subject = f"its target {target.name!r}"
    if not is_numeric_dtype(target):
        raise Unusable(f"has {target.iloc[0][:40]!r} in {subject}, but regression needs numbers")
    if target.nunique() < 2 or (target.abs() > 1e30).any():
        raise Unusable(f"has only one value in {subject}, or an infinite or overlarge one")


def check_classes(target: pd.Series, task_is_set: bool, as_spelt: bool) -> None:
    _check_complete(target, "target", "; if a class is spelt like NA, list it under not_missing")
    subject, counts = f"its target {target.name!r}", target.value_counts()
    if not task_is_set and is_continuous(target):
        raise Unusable(
            f"has {len(counts):,} different numbers in {subject}, which looks continuous; "
            "set task to regression or classification"
        )
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise Unusable(f"has {len(counts):,} classes in {subject}; allowed: 2 to {MAX_CLASSES:,}")
    if not as_spelt and (twice := respellings(target)):
        raise Unusable(
            f"spells the class {next(iter(twice))!r} of {subject} in more than one way; correct "
            "it, or if those are different classes, list the column under categorical"
        )
    if (counts > 1).sum() < 2 or (counts == 1).sum() > len(target) / 2:
        raise Unusable(f"has too few classes in {subject} that occur in more than one row")


def check_test_classes(target: pd.Series, is_test: pd.Series) -> None:
    if (unseen := ~target[is_test].isin(target[~is_test])).mean() > 0.1:
        names = listing(list(map(_format_label, target[is_test][unseen].unique())))
        raise Unusable(f"has classes in its test part that its training part lacks: {names}")


def respellings(column: pd.Series) -> dict[str, str]:
    """Words that differ only in case, each with the most usual. Single letters may be codes."""
    counts = column.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    words = [word for word in counts.index if isinstance(word, str) and len(word) > 1]
    usual = {word.casefold(): word for word in reversed(words)}
    return {word: usual[word.casefold()] for word in words if usual[word.casefold()] != word}


def describe_target(target: pd.Series, regression: bool) -> str:
    if regression:
        return f"regression on {target.name}, from {target.min():g} to {target.max():g}"
    counts = target.value_counts().sort_index()
    classes = [f"{_format_label(name)} {count:,}" for name, count in counts.items()]
    lone = list(map(_format_label, counts.index[counts == 1]))
    note = f"; in one row only, and so never in a random test part: {listing(lone)}" * bool(lone)
    if is_numeric_dtype(target) and len(classes) > FEW_CLASSES:
        note += "; if those are amounts, set task to regression"
    return f"{len(classes):,} classes of {target.name} ({listing(classes)}){note}"


def row_parts(split: pd.Series | None = None, groups: pd.Series | None = None) -> pd.DataFrame:
    """Whether each row is for the test, and the number of its group, as far as they are given."""
    parts = {} if split is None else {"split": _is_test(split)}
    if groups is not None:
        _check_complete(groups, "groups")
        # A spreadsheet may have saved the id 7 as 7.0.
        numbers, names = pd.factorize(groups.str.replace(r"^(\d+)\.0$", r"\1", regex=True))
        parts["groups"] = pd.Series(numbers, groups.index)
        if len(names) < 3:
            raise Unusable(f"has {len(names)} groups in {groups.name!r}; allowed: at least 3")
        if split is not None and (both := parts["split"].groupby(numbers).nunique() > 1).any():
            raise Unusable(
                f"has the group {names[both.idxmax()]!r} of {groups.name!r} in both its training "
                "and its test part"
            )
    return pd.DataFrame(parts)


def _is_test(split: pd.Series) -> pd.Series:
    """Validation rows train too: tuning holds out rows of its own."""
    _check_complete(split, "split")
    is_test = split.str.casefold().map(_IS_TEST | dict.fromkeys(_VALIDATION, False))
    if is_test.isna().any() or is_test.nunique() < 2:
        raise Unusable(
            f"has {listing(list(split.unique()))} in its split {split.name!r}; allowed: some of "
            "train and some of test, and val besides"
        )
    return is_test.astype(bool)


def _check_complete(column: pd.Series, role: str, advice: str = "") -> None:
    if (missing := column.isna()).any():
        raise Unusable(
            f"lacks its {role} {column.name!r} in {missing.sum():,} rows, first in row "
            f"{missing.idxmax()}{advice}"
        )


def _format_label(label: object) -> str:
    return f"{label:g}" if isinstance(label, float) else str(label)
