"""The rows of verdicts.csv: a testbed's verdict against each baseline, and the hardest of them."""

import json
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from spgd.verdicts.estimates import over_tasks
from spgd.verdicts.evidence import Evidence
from spgd.verdicts.family import VERDICTS, judge
from spgd.verdicts.paired import EFFECTS, FAILURES, Comparison, as_share, effects

COLUMNS = [
    *["testbed", "metric", "baseline", "verdict", "gain", "gain_low", "gain_high", "over", "n"],
    *["n_needed", "test", "p_value", "p_holm", "margin", "noise_floor", "task_gains"],
    *(f"tasks_{verdict}" for verdict in VERDICTS),
    *["strongest", "needs", "runs", *FAILURES, *(name for name in EFFECTS if "gain" not in name)],
    *["effect", "ci_low", "ci_high"],
]
Row = dict[str, Any]


def pooled_rows(family: list[Comparison], paired: list[Row]) -> list[Row]:
    """`paired` has the family's own rows. A testbed with a single task has that task's verdict."""
    against: dict[str, list[Comparison]] = defaultdict(list)
    verdicts: dict[str, Counter] = defaultdict(Counter)
    for each, row in zip(family, paired, strict=True):
        against[row["baseline"]].append(each)
        verdicts[row["baseline"]][row["verdict"]] += 1
    is_single = len(family) == len(against)
    judged = [row | {"over": "seeds"} for row in paired] if is_single else _over_tasks(against)
    rows = [
        row | _totals(tasks, row["scale"]) | {f"tasks_{v}": verdicts[name][v] for v in VERDICTS}
        for row, (name, tasks) in zip(judged, against.items(), strict=True)
    ]
    strongest = min(rows, key=_hardness, default=None)
    return [row | {"strongest": int(row is strongest)} for row in rows]


def _hardness(row: Row) -> tuple[int, float]:
    """So `better` means better than each, and `worse` than any one is never hidden."""
    return {"worse": 0, "better": 2}.get(row["verdict"], 1), row["gain"]


def _over_tasks(against: dict[str, list[Comparison]]) -> list[Row]:
    family = list(map(_evidence, against.values()))
    looks = max(each.looks for tasks in against.values() for each in tasks)
    rows = []
    for tasks, evidence, row in zip(
        against.values(), family, judge(family, looks, over="tasks"), strict=True
    ):
        unitless = effects(
            _kind(tasks), tasks[0].criterion.sign, evidence.gain, row["low"], row["high"]
        )
        rows.append(tasks[0].names | row | unitless | {"over": "tasks"})
    return rows


def _kind(tasks: list[Comparison]) -> str:
    kinds = {each.pairs.scale.kind for each in tasks}
    return kinds.pop() if len(kinds) == 1 else "difference"


def _gains(task: Comparison, gains: np.ndarray, kind: str) -> np.ndarray:
    """Beside differences, a log ratio becomes one too: a share of the mean of its two values."""
    return 2 * np.tanh(gains / 2) if kind != task.pairs.scale.kind == "ratio" else gains


def _evidence(tasks: list[Comparison]) -> Evidence:
    overlaps, kind = [each.overlap for each in tasks], _kind(tasks)
    same_seeds = all(each.seeds == tasks[0].seeds for each in tasks)
    gains, losses = (
        [
            over_tasks(
                [_gains(t, t.pairs.lower_bounds(direction)[way], kind) for t in tasks],
                overlaps,
                same_seeds,
            )
            for way in (0, 1)
        ]
        for direction in (1, -1)
    )
    return Evidence(
        gains=gains,
        losses=losses,
        gain=float(np.mean([_gains(each, each.pairs.gains, kind).mean() for each in tasks])),
        margin=tasks[0].evidence.margin,
        n=len(tasks),
        seeds=min(len(each.seeds) for each in tasks),
        complete=all(each.evidence.complete for each in tasks),
    )


def _totals(tasks: list[Comparison], kind: str) -> Row:
    gains = [as_share(kind, _gains(each, each.pairs.gains, kind).mean()) for each in tasks]
    noise = np.square([each.noise for each in tasks if not np.isnan(each.noise)])
    return {
        "margin": as_share(kind, tasks[0].evidence.margin),
        "noise_floor": as_share(kind, np.sqrt(noise.mean())) if len(noise) else np.nan,
        "task_gains": json.dumps([float(f"{gain:z.4g}") for gain in gains if len(tasks) > 1]),
        "runs": sum(len(each.seeds) for each in tasks),
        **{name: sum(each.failures[name] for each in tasks) for name in FAILURES},
    }
