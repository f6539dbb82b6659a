"""`spgd.compare`: checking anyone's results, and judging them as the pipeline judges its own."""

import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from spgd.errors import UserError
from spgd.study.cell import is_extra
from spgd.study.checks import Margins
from spgd.study.metric import Criterion, metric_of
from spgd.verdicts import paired, pooled

KEY = ["task", "optimizer", "seed"]
SETTINGS = ["test_share", "looks", "success_below"]
"""Optional columns that say how the results came about."""
MAX_ROWS = 5_000_000


class BadResults(UserError, ValueError):
    """Results that cannot be compared as they are."""


def compare(
    frame: pd.DataFrame,
    candidate: str,
    metric: str,
    better: str | None = None,
    *,
    margin: float | None = None,
    test_share: float | None = None,
    looks: int | None = None,
) -> pd.DataFrame:
    """Judge `candidate` against each other optimizer on each task, as the rows of paired.csv.

    `frame` has the columns task, optimizer, seed and `metric`, which is NaN for a diverged run and
    infinite for a censored one. `better` is "higher" or "lower". Give `test_share` if the seeds
    split one data set, and `looks` if you judge several times while adding seeds.

    >>> runs = [("toy", name, seed, loss * (1 + seed)) for seed in range(10)
    ...         for name, loss in (("adam", 0.3), ("mine", 0.1))]
    >>> frame = pd.DataFrame(runs, columns=["task", "optimizer", "seed", "loss"])
    >>> compare(frame, "mine", "loss", "lower")[["baseline", "verdict", "ratio"]].round(2)
      baseline verdict  ratio
    0     adam  better   0.33
    """
    options: dict[str, Any] = {"margin": margin, "test_share": test_share, "looks": looks}
    return judge_results(frame, candidate, metric, better, **options)[0]


def judge_results(
    frame: pd.DataFrame,
    candidate: str,
    metric: str,
    better: str | None,
    margin: float | None,
    **settings: float | None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The comparisons by task, and the verdicts over all tasks."""
    candidate = unicodedata.normalize("NFC", str(candidate))
    given = {name: value for name, value in settings.items() if value is not None}
    criterion = _criterion(metric, better, margin, held_out="test_share" in given)
    cells = _tidy(frame.assign(**given), criterion)
    if candidate not in (names := cells["optimizer"].unique().tolist()):
        raise BadResults(f"candidate: no run of {candidate!r}; there are: {', '.join(names)[:200]}")
    if "stagnation_episodes" in cells:
        cells = _compared_by_the_pipeline(cells, candidate, metric)
    if cells["optimizer"].nunique() < 2:
        raise BadResults(f"no other optimizer has a {metric} to set against that of {candidate}")
    by_task, overall = [], []
    for _, own in cells.groupby("testbed", sort=False):
        _check_pairing(own, candidate)
        family = list(paired.comparisons(own, candidate, criterion))
        by_task += (rows := paired.paired_rows(family))
        overall += pooled.pooled_rows(family, rows)
    return pd.DataFrame(by_task, columns=paired.COLUMNS), pd.DataFrame(
        overall, columns=pooled.COLUMNS
    )


def _criterion(name: str, better: str | None, margin: float | None, held_out: bool) -> Criterion:
    metric = replace(metric_of(name), held_out=True) if held_out else metric_of(name)
    if (better := better or metric.better) not in ("higher", "lower"):
        raise BadResults(f"better: got {better!r}; say whether a higher or lower {name} is better")
    if margin is not None and not 0 <= margin < np.inf:
        raise BadResults(f"margin: got {margin}; allowed: a number of at least 0")
    margin = getattr(Margins(), metric.margin) if margin is None else margin
    return Criterion(metric, 1 if better == "higher" else -1, margin)


def _tidy(frame: pd.DataFrame, criterion: Criterion) -> pd.DataFrame:
    metric = criterion.metric.name
    if len(frame) > MAX_ROWS:
        raise BadResults(f"there are {len(frame):,} rows; allowed: at most {MAX_ROWS:,}")
    if metric in ("testbed", *KEY, *SETTINGS):
        raise BadResults(f"metric: {metric} says which run a row is, not how well it did")
    for name in (*KEY, metric):
        if (count := (frame.columns == name).sum()) != 1:
            found = ", ".join(map(str, frame.columns))[:200]
            raise BadResults(f"{count} columns are called {name!r}; the columns are: {found}")
    frame = frame.reset_index(drop=True)
    for name in (name for name in KEY if frame[name].isna().any()):
        raise BadResults(f"row {frame[name].isna().argmax() + 1} has no {name}")
    numeric = (metric, criterion.metric.censored_at or metric, *SETTINGS)
    numbers = {name: _numbers(frame[name]) for name in numeric if name in frame}
    if (best := criterion.sign * np.inf) in numbers[metric].to_numpy():
        raise BadResults(f"{metric} has {best}, which would be infinitely good; cap it at a number")
    if "status" in frame and metric != "status":
        frame["status"] = frame["status"].astype(str).str.lower()
    for name, low, high in (("test_share", 0, 0.99), ("looks", 1, 10**6)):
        if name in numbers and not numbers[name].dropna().between(low, high).all():
            raise BadResults(f"{name}: allowed: a number from {low} to {high:,}")
    seeds = pd.to_numeric(frame["seed"].astype(str), errors="coerce")
    return frame.assign(
        testbed=frame["testbed"].astype(str).fillna("") if "testbed" in frame else "",
        **{name: frame[name].astype(str).str.normalize("NFC") for name in ("task", "optimizer")},
        seed=frame["seed"].astype(str) if seeds.isna().any() else seeds.convert_dtypes(),
        **numbers,
    )


def _numbers(column: pd.Series) -> pd.Series:
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    if (unread := numbers.isna() & column.notna()).any():
        raise BadResults(f"{column.name} has {column[unread].iloc[0]!r}, which is not a number")
    return numbers


def _compared_by_the_pipeline(cells: pd.DataFrame, candidate: str, metric: str) -> pd.DataFrame:
    """Our own cells also hold extra runs, and testbeds without the metric or a second optimizer."""
    if "variant" in cells and not (extra := cells["variant"].astype(object).map(is_extra)).all():
        cells = cells[~extra]
    return cells.groupby("testbed", sort=False).filter(
        lambda own: (
            own[metric].notna().any()
            and (own["optimizer"] == candidate).any()
            and own["optimizer"].nunique() > 1
        )
    )


def _check_pairing(cells: pd.DataFrame, candidate: str) -> None:
    if (doubled := cells.duplicated(KEY)).any():
        first = cells.loc[doubled, KEY].iloc[0]
        rows = cells[(cells[KEY] == first).all(axis=1)].astype(str)
        differing = ", ".join(map(str, rows.columns[rows.nunique(dropna=False) > 1]))[:120]
        raise BadResults(
            f"doubled: {len(rows)} rows are {first['optimizer']!r} on {first['task']!r} with "
            f"seed {first['seed']}"
            + f", and differ in {differing}" * bool(differing)
            + f"; {doubled.sum():,} too many in all"
        )
    names, by_seed = (
        {candidate, *cells["optimizer"].unique()},
        cells.groupby(["task", "seed"], sort=False),
    )
    if (lacking := len(names) - by_seed.size()).any():
        task, seed = (lacking > 0).idxmax()
        absent = names - set(by_seed.get_group((task, seed))["optimizer"])
        raise BadResults(
            f"unpaired: {min(absent)!r} has no row on {task!r} with seed {seed}; "
            f"{lacking.sum():,} missing in all. Give a run that diverged a row with NaN"
        )
