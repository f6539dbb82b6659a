"""metrics/paired.csv and its kin: the candidate against each other optimizer, seed by seed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.deltas import Pairs, Side
from spgd.analysis.verdicts import judge
from spgd.study.metric import metric_of
from spgd.study.plan import Study

NUDGED = "nudged baseline"
KEY = ["testbed", "task", "metric", "candidate", "baseline"]
COLUMNS = [
    *KEY,
    *["n", "mean_delta", "ci_low", "ci_high", "wins", "p_value", "verdict", "losses", "test"],
    *["diverged", "seeds", "deltas", "effect", "p_holm", "p_equivalent", "margin", "n_needed"],
    *["correlation", "pairing_gain", "noise_floor"],
]
# From the closest control to the most distant.
_BASELINE_ORDER = ("rpgd", "pgd", "sgd", "adam")


@dataclass(frozen=True)
class Comparison:
    testbed: str
    task: str
    baseline: str
    seeds: list[int]
    diverged: int
    pairs: Pairs
    noise: Pairs | None
    """The study's baseline from nudged weights, against itself."""


def baselines(optimizers: list[str], candidate: str) -> list[str]:
    ordered = dict.fromkeys([*_BASELINE_ORDER, *optimizers] if candidate in optimizers else [])
    return [name for name in ordered if name in optimizers and name != candidate]


def comparisons(
    study: Study, cells: pd.DataFrame, noise: pd.DataFrame | None = None
) -> Iterator[Comparison]:
    """Those that `cells` allow. `noise` holds the study's baseline, plain and nudged."""
    nudged = () if noise is None else comparisons(replace(study, candidate=NUDGED), noise)
    floors = {_subject(each): each.pairs for each in nudged}
    for (name, task), group in cells.groupby(["testbed", "task"], sort=False):
        testbed = study.testbeds[name]
        runs = dict(list(group.sort_values("seed", kind="stable").groupby("optimizer", sort=False)))
        for metric in testbed.compared:
            floor = testbed.settings.get("success_below", 0) if metric == "best_loss" else 0
            sign = 1 if metric in testbed.higher_is_better else -1
            for baseline in baselines(list(runs), study.candidate):
                ours, theirs = runs[study.candidate], runs[baseline]
                pairs = Pairs(metric, Side.of(ours, metric), Side.of(theirs, metric), sign, floor)
                failed = [each["status"].to_numpy() == "diverged" for each in (ours, theirs)]
                facts = (ours["seed"].tolist(), int((failed[0] | failed[1]).sum()))
                yield Comparison(
                    name, task, baseline, *facts, pairs, floors.get((name, task, metric))
                )


def margin_share(study: Study, metric: str) -> float:
    return study.margins[metric_of(metric).margin]


def paired_table(study: Study, compared: list[Comparison]) -> pd.DataFrame:
    """A row for each comparison. Together they are one family for Holm's correction."""
    family = [
        (pairs.evidence(margin_share(study, pairs.metric)), pairs.sign)
        for pairs in (each.pairs for each in compared)
    ]
    rows = [
        _describe(each, study.candidate) | row
        for each, row in zip(compared, judge(family), strict=True)
    ]
    return pd.DataFrame(rows, columns=COLUMNS)


def headline(study: Study, paired: pd.DataFrame) -> pd.DataFrame:
    """The comparisons on each testbed's first metric."""
    first = {name: testbed.compared[0] for name, testbed in study.testbeds.items()}
    return paired[paired["metric"] == paired["testbed"].map(first)]


def root_mean_square(deltas: np.ndarray) -> float:
    known = deltas[np.isfinite(deltas)]
    return float(np.sqrt(np.mean(known**2))) if len(known) else np.nan


def _subject(comparison: Comparison) -> tuple[str, str, str]:
    return comparison.testbed, comparison.task, comparison.pairs.metric


def _describe(comparison: Comparison, candidate: str) -> dict[str, Any]:
    deltas, noise = comparison.pairs.deltas, comparison.noise
    return {
        **dict(zip(KEY, (*_subject(comparison), candidate, comparison.baseline), strict=True)),
        "mean_delta": deltas.mean(),
        "diverged": comparison.diverged,
        "seeds": json.dumps(comparison.seeds),
        "deltas": json.dumps([None if np.isnan(d) else float(f"{d:.8g}") for d in deltas]),
        "noise_floor": root_mean_square(noise.deltas) if noise else np.nan,
        **comparison.pairs.pairing(),
    }
