"""metrics/speedups.csv: how much sooner the candidate reaches the target, from times.csv."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.times import COSTS
from spgd.study.metric import Criterion, Metric
from spgd.study.plan import Study
from spgd.verdicts.paired import FAILURES, comparisons, paired_rows

COLUMNS = ["testbed", "task", "view", "metric", "target", "read_from", "cost", "candidate"]
COLUMNS += ["baseline", "strongest", "speedup", "speedup_low", "speedup_high", "verdict", "n"]
COLUMNS += ["mean_candidate", "mean_baseline", "p_holm", "needs", "n_needed", *FAILURES]
COLUMNS += ["at_most_candidate", "at_most_baseline"]
NOT_COMPARABLE = "not comparable"
# By how much all of an optimizer's seconds may be off: a share, and what a first call may take.
TIMING_ERROR, WARM_UP_SECONDS = 0.1, 0.02


def speedups_table(study: Study, times: pd.DataFrame) -> pd.DataFrame:
    """A testbed's comparisons in one cost share an error rate."""
    candidate, margin = study.candidate, study.margins["relative"]
    by_testbed = (own for _, own in times.groupby("testbed", sort=False))
    rows = [
        row
        for own, cost in product(by_testbed, COSTS)
        for row in _rows(own, cost, candidate, margin)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def requested(study: Study, speedups: pd.DataFrame) -> pd.DataFrame:
    """Against the strongest baseline, on the tasks that set a target or budgets."""
    tasks = (task for testbed in study.testbeds.values() for task in testbed.tasks)
    asked = {(t.testbed, t.name) for t in tasks if t.budgets or t.target is not None}
    is_asked = pd.MultiIndex.from_frame(speedups[["testbed", "task"]]).isin(asked)
    return speedups[is_asked & (speedups["strongest"] == 1)]


def performance_profile(times: pd.DataFrame, cost: str) -> pd.DataFrame:
    """Dolan and Moré's: the `share` of runs that cost at most `ratio` times their seed's fastest.

    Each task has the same weight, however many seeds it has.
    """
    task = [times["testbed"], times["task"]]
    spent = times[cost].astype(float).fillna(np.inf)
    runs = times[["optimizer"]].assign(
        ratio=spent / spent.groupby([*task, times["seed"]]).transform("min"),
        share=1 / times.groupby(task)["seed"].transform("nunique") / times.groupby(task).ngroups,
    )
    steps = runs[np.isfinite(runs["ratio"])].groupby(["optimizer", "ratio"])["share"].sum()
    return steps.groupby("optimizer").cumsum().reset_index()


def _rows(times: pd.DataFrame, cost: str, candidate: str, margin: float) -> list[dict[str, Any]]:
    criterion = Criterion(Metric(cost, cost, "lower", censored_at=f"max_{cost}"), -1, margin)
    runs, family, facts, unlike = times.groupby(["task", "optimizer"]), [], [], []
    for each in comparisons(times, candidate, criterion):
        ours, theirs = (
            runs.get_group((each.names["task"], n)) for n in (candidate, each.names["baseline"])
        )
        both = pd.concat([ours, theirs])
        known = {
            n: theirs[n].iloc[0] for n in ("view", "metric", "target", "read_from", "strongest")
        }
        known |= {
            "cost": cost,
            "at_most_candidate": ours["at_most"].sum(),
            "at_most_baseline": theirs["at_most"].sum(),
        }
        if cost == "seconds" and both["timing"].nunique() != 1:
            unlike.append(each.names | known | {"verdict": NOT_COMPARABLE})
        else:
            error = TIMING_ERROR + WARM_UP_SECONDS / both["max_seconds"].median()
            bounded = (ours["at_most"].any(), theirs["at_most"].any())
            family.append(replace(each, common_error=error * (cost == "seconds"), bounded=bounded))
            facts.append(known)
    inverses = {"speedup": "ratio", "speedup_low": "ratio_high", "speedup_high": "ratio_low"}
    with np.errstate(divide="ignore"):
        return unlike + [
            row | known | {name: np.divide(1, row[ratio]) for name, ratio in inverses.items()}
            for row, known in zip(paired_rows(family), facts, strict=True)
        ]
