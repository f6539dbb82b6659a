"""metrics/summary.json: the headline numbers that `dvc metrics diff` and `dvc exp show` print."""

import math
from typing import Any

import pandas as pd

from spgd.analysis.ablation import cheapest_near_best, grid_table
from spgd.analysis.cells import rows_of
from spgd.analysis.speedups import requested
from spgd.analysis.views import controls, headlines, leading
from spgd.study.plan import PlannedTestbed, Study
from spgd.verdicts.family import count_verdicts
from spgd.verdicts.paired import FAILURES


def summarise(
    study: Study,
    cells: pd.DataFrame,
    compared: pd.DataFrame,
    verdicts: pd.DataFrame,
    speedups: pd.DataFrame,
) -> dict[str, Any]:
    """`compared` has the comparisons of all views."""
    summary: dict[str, Any] = {name: {} for name in study.testbeds}
    for row in headlines(study, verdicts).itertuples():
        own = rows_of(verdicts, row.testbed).set_index(["view", "baseline"])["verdict"]
        summary[row.testbed] = {
            **_headline(row),
            f"against_{study.baseline}": own.get((row.view, study.baseline)),
            **controls(study, verdicts, row.testbed),
        }
    for name, testbed in study.testbeds.items():
        summary[name] |= _testbed(testbed, rows_of(cells, name))
    for row in requested(study, speedups).itertuples():
        by_task = summary[row.testbed].setdefault("speedup", {})
        by_task.setdefault(row.task, {})[row.cost] = _number(row.speedup)
    for baseline, rows in leading(study, compared).groupby("baseline", sort=False):
        summary[f"{study.candidate}_vs_{baseline}"] = count_verdicts(rows)
    return summary


def summary_metric(testbed: PlannedTestbed) -> str:
    """A metric whose mean over tasks makes sense, as that of several functions' values does not."""
    return "success" if "success_below" in testbed.settings else testbed.compared[0]


def _headline(row: Any) -> dict[str, Any]:
    """The effect is the candidate minus the baseline: as a share, for ratios and over tasks."""
    if row.scale == "ratio":
        effects = [ratio - 1 for ratio in (row.ratio, row.ratio_low, row.ratio_high)]
    elif row.over == "seeds":
        effects = [row.effect, row.ci_low, row.ci_high]
    elif row.better == "higher":
        effects = [row.gain, row.gain_low, row.gain_high]
    else:
        effects = [-row.gain, -row.gain_high, -row.gain_low]
    return {
        "verdict": row.verdict,
        "against": row.baseline,
        "tuning": row.tuning,
        "metric": row.metric,
        **dict(zip(("effect", "ci_low", "ci_high"), map(_number, effects), strict=True)),
        **{name: count for name in FAILURES if (count := getattr(row, name)) or "diverged" in name},
    }


def _testbed(testbed: PlannedTestbed, cells: pd.DataFrame) -> dict[str, Any]:
    data = testbed.settings.get("names") or dict.fromkeys(task.data for task in testbed.tasks)
    entry = {
        "data": ", ".join(data),
        "cells": len(cells),
        "seeds": cells["seed"].nunique(),
        "diverged": int((cells["status"] == "diverged").sum()),
    }
    if testbed.name == "solvers":
        newton, svm = cells[cells["optimizer"] == "newton"], cells[cells["task"] == "svm"]
        entry["newton_distance"] = _mean(newton["distance"])
        entry["duality_gap"] = _mean(svm["duality_gap"])
    else:
        metric = summary_metric(testbed)
        by_optimizer = cells.groupby("optimizer", sort=False)[metric]
        entry[metric] = {optimizer: _mean(values) for optimizer, values in by_optimizer}
    if testbed.name == "ablation":
        entry["cheapest_near_best"] = cheapest_near_best(grid_table(testbed, cells))
    return entry


def _mean(values: pd.Series) -> float | None:
    """None if a diverged cell has no value."""
    return _number(values.mean(skipna=False))


def _number(value: float) -> float | None:
    """NaN would show as changed in every diff, and JSON has no infinity."""
    return float(f"{value:z.5g}") if math.isfinite(value) else None
