"""metrics/verdicts.csv: one verdict for each testbed and baseline, on a scale that all share."""

import json
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.evidence import Evidence, weigh
from spgd.analysis.paired import Comparison, margin_share, root_mean_square
from spgd.analysis.verdicts import VERDICTS, count_verdicts, judge
from spgd.study.plan import Study

COLUMNS = [
    *["testbed", "metric", "baseline", "verdict", "gain", "gain_low", "gain_high", "over", "n"],
    *["n_needed", "test", "p_value", "p_holm", "margin", "noise_floor", "task_gains"],
    *(f"tasks_{verdict}" for verdict in VERDICTS),
]
_TAKEN_OVER = ("verdict", "n", "n_needed", "test", "p_value", "p_holm")


def pooled_table(study: Study, compared: list[Comparison], paired: pd.DataFrame) -> pd.DataFrame:
    """With several tasks, each is one observation, however many seeds it has.

    A testbed with a single task has that task's verdict, over its seeds.
    """
    groups: dict[tuple[str, str, str], list[int]] = defaultdict(list)
    for index, each in enumerate(compared):
        if each.pairs.metric == study.testbeds[each.testbed].compared[0]:
            groups[each.testbed, each.pairs.metric, each.baseline].append(index)
    tasks = {key: [compared[index] for index in groups[key]] for key in groups}
    several = [key for key in groups if len(groups[key]) > 1]
    family = [(_over_tasks(study, tasks[key]), 1) for key in several]
    pooled = dict(zip(several, judge(family), strict=True))
    rows = []
    for key, indices in groups.items():
        own = paired.iloc[indices]
        rows.append(
            dict(zip(COLUMNS, key, strict=False))
            | (
                _of_tasks(pooled[key], tasks[key])
                if key in pooled
                else _of_seeds(own.iloc[0], *tasks[key])
            )
            | {f"tasks_{verdict}": count for verdict, count in count_verdicts(own).items()}
        )
    return pd.DataFrame(rows, columns=COLUMNS)


def _task_gains(tasks: list[Comparison]) -> np.ndarray:
    return np.array([each.pairs.sign * each.pairs.shares().mean() for each in tasks])


def _over_tasks(study: Study, tasks: list[Comparison]) -> Evidence:
    gains, complete = _task_gains(tasks), all(np.isfinite(t.pairs.deltas).all() for t in tasks)
    margin = margin_share(study, tasks[0].pairs.metric)
    evidence = weigh(gains, gains, margin, resolution=1e-9, shared=_luck_of_the_seeds(tasks))
    if not complete:  # Runs that failed alike are no evidence that two optimizers do equally well.
        evidence.rule_out_equivalence()
    return evidence


def _luck_of_the_seeds(tasks: list[Comparison]) -> float:
    """All tasks use the same seeds, so luck that they share does not show in their spread.

    This is its part in the variance of the mean, from the covariance between tasks over seeds.
    """
    shares = np.array([each.pairs.shares() for each in tasks])
    if shares.shape[1] < 2:
        return 0
    covariance = np.cov(shares)
    return max(0, covariance[~np.eye(len(tasks), dtype=bool)].mean()) / shares.shape[1]


def _of_tasks(row: dict[str, Any], tasks: list[Comparison]) -> dict[str, Any]:
    noise = [each.noise.shares() for each in tasks if each.noise]
    return {name: row[name] for name in (*_TAKEN_OVER, "margin")} | {
        "over": "tasks",
        "gain": row["effect"],
        "gain_low": np.maximum(row["ci_low"], -1),
        "gain_high": np.minimum(row["ci_high"], 1),
        "noise_floor": root_mean_square(np.concatenate(noise)) if noise else np.nan,
        "task_gains": json.dumps([float(f"{gain:z.4g}") for gain in _task_gains(tasks)]),
    }


def _of_seeds(row: pd.Series, task: Comparison) -> dict[str, Any]:
    scale, sign = task.pairs.scale or np.nan, task.pairs.sign
    low, high = (sign * row[end] / scale for end in ("ci_low", "ci_high")[::sign])
    return {name: row[name] for name in _TAKEN_OVER} | {
        "over": "seeds",
        "gain": sign * row["effect"] / scale,
        "gain_low": low,
        "gain_high": high,
        "margin": row["margin"] / scale,
        "noise_floor": row["noise_floor"] / scale,
        "task_gains": "[]",
    }
