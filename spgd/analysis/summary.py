"""metrics/summary.json: the headline numbers that `dvc metrics diff` and `dvc exp show` print."""

import math
from typing import Any

import pandas as pd

from spgd.analysis.ablation import cheapest_near_best, grid_table
from spgd.analysis.cells import rows_of
from spgd.analysis.paired import headline
from spgd.analysis.verdicts import count_verdicts
from spgd.analysis.views import CONFIGURED
from spgd.study.plan import PlannedTestbed, Study


def summarise(
    study: Study, cells: pd.DataFrame, paired: pd.DataFrame, verdicts: pd.DataFrame
) -> dict[str, Any]:
    summary: dict[str, Any] = {
        name: _testbed(testbed, rows_of(cells, name)) for name, testbed in study.testbeds.items()
    }
    for row in verdicts[
        (verdicts["view"] == CONFIGURED) & (verdicts["baseline"] == study.baseline)
    ].itertuples():
        summary[row.testbed][f"against_{study.baseline}"] = row.verdict
    for baseline, comparisons in headline(study, paired).groupby("baseline", sort=False):
        summary[f"{study.candidate}_vs_{baseline}"] = count_verdicts(comparisons)
    return summary


def summary_metric(testbed: PlannedTestbed) -> str:
    """A metric whose mean over tasks makes sense, as that of several functions' values does not."""
    return "success" if "success_below" in testbed.settings else testbed.compared[0]


def _testbed(testbed: PlannedTestbed, cells: pd.DataFrame) -> dict[str, Any]:
    data = testbed.settings.get("names") or dict.fromkeys(task.data for task in testbed.tasks)
    entry = {
        "data": ", ".join(data),
        "cells": len(cells),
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
    """None if a diverged cell has no value. NaN would show as changed in every diff."""
    mean = values.mean(skipna=False)
    return None if math.isnan(mean) else float(f"{mean:.5g}")
