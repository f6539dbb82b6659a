"""metrics/times.csv: what each cell spent until its validation metric reached the target."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.cells import KEY
from spgd.analysis.views import CONFIGURED
from spgd.store.results import SCORE, Run
from spgd.study.cell import PlannedTask, at_budget
from spgd.study.metric import Criterion
from spgd.study.outcome import has_diverged
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.sequential import judged_columns
from spgd.verdicts.pairs import ROUNDING
from spgd.verdicts.scales import count_runs

COSTS = ("steps", "evaluations", "seconds")
COLUMNS = [*KEY, "view", "metric", "target", "strongest", "read_from", "status", *COSTS, "at_most"]
COLUMNS += [*(f"max_{cost}" for cost in COSTS), "timing", "test_share", "looks"]


@dataclass(frozen=True)
class Progress:
    """An optimizer's validation values, and what each had cost."""

    values: np.ndarray
    """[seed, point]"""
    costs: np.ndarray
    """[seed, point, cost], as in `COSTS`."""

    @classmethod
    def along(cls, run: Run, metric: str) -> "Progress":
        """A run's seconds are spread evenly over its evaluations."""
        steps = run.traces["score_steps"]
        made = run.evaluations[:, steps[0]]
        seconds = run.traces["seconds"][:, None] * made / made[:, -1:]
        return cls(run.traces[SCORE + metric].astype(float), np.stack([steps, made, seconds], 2))

    @classmethod
    def at_ends(cls, runs: list[Run], metric: str) -> "Progress":
        """From the shortest run to the longest."""
        courses = [cls.along(run, metric) for run in runs]
        failed = np.array([list(map(has_diverged, run.cells())) for run in runs]).T
        values = np.stack([each.values[:, -1] for each in courses], axis=1)
        costs = np.stack([each.costs[:, -1] for each in courses], axis=1)
        return cls(np.where(failed, np.nan, values), costs)


def times_table(study: Study) -> pd.DataFrame:
    """In each task's leading view: tuned, or else as configured."""
    rows = [
        row
        for testbed, task in study.validated_tasks
        if task.budgets or not task.recipe.decays
        for row in _task_rows(study, testbed, task)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def budget_ends(testbed: PlannedTestbed, task: PlannedTask) -> dict[str, Progress]:
    """By optimizer."""
    by_budget = [testbed.runs(task, at_budget(task.leading, each)) for each in task.budgets]
    return {
        runs[0].optimizer: Progress.at_ends(list(runs), testbed.compared[0])
        for runs in zip(*by_budget, strict=True)
    }


def crossing(shortfalls: np.ndarray, costs: np.ndarray) -> tuple[np.ndarray, bool]:
    """The costs at which the shortfall first comes to 0, and whether they are only upper bounds.

    Between two points it is taken to fall linearly in the logarithm of the cost.
    """
    if not (reached := shortfalls <= 0).any():
        return np.full(costs.shape[1], np.inf), False
    after = max(int(reached.argmax()), int(costs[0, 0] == 0))
    before = after - 1
    if before < 0 or not (costs[before, 0] and np.isfinite(shortfalls[[before, after]]).all()):
        return costs[after], True
    share = shortfalls[before] / (shortfalls[before] - shortfalls[after])
    return costs[before] * (costs[after] / costs[before]) ** share, False


def _task_rows(study: Study, testbed: PlannedTestbed, task: PlannedTask) -> list[dict[str, Any]]:
    runs, criterion = testbed.runs(task, task.leading), study.criterion(testbed)
    metric, ends = criterion.metric.name, budget_ends(testbed, task)
    cells = pd.DataFrame(
        {"optimizer": run.optimizer, "timing": str(cell.get("timing", ""))}
        | judged_columns(testbed, task, cell)
        for run in runs
        for cell in run.cells()
    )
    strongest = _strongest(cells, study.candidate, criterion)
    final = cells.loc[cells["optimizer"] == strongest, metric].replace([np.inf, -np.inf], np.nan)
    if np.isnan(target := final.mean() if task.target is None else task.target):
        return []
    shared = {"testbed": testbed.name, "task": task.name, "view": task.leading or CONFIGURED}
    shared |= {"metric": metric, "read_from": "budgets" if ends else "curve"}
    rows = []
    for run in runs:
        progress = ends.get(run.optimizer) or Progress.along(run, metric)
        shortfalls = criterion.sign * (target - progress.values)
        shortfalls[np.abs(shortfalls) <= ROUNDING * abs(target)] = 0
        own = cells[cells["optimizer"] == run.optimizer].to_dict("records")
        for cell, shortfall, costs in zip(own, shortfalls, progress.costs, strict=True):
            spent, at_most = crossing(shortfall, costs)
            rows.append(
                cell
                | shared
                | {"target": target, "strongest": int(run.optimizer == strongest)}
                | dict(zip(COSTS, spent * (1 if cell["status"] == "ok" else np.nan), strict=True))
                | {f"max_{cost}": most for cost, most in zip(COSTS, costs[-1], strict=True)}
                | {"at_most": int(at_most)}
            )
    return rows


def _strongest(cells: pd.DataFrame, candidate: str, criterion: Criterion) -> str | None:
    """The baseline with the best mean, as the verdicts count it."""
    scale, runs = count_runs(cells, criterion)
    levels = pd.Series(scale.level(runs.counted), cells["optimizer"])
    means = levels.drop(candidate, errors="ignore").groupby("optimizer", sort=False).mean()
    return means.idxmax() if len(means) else None
