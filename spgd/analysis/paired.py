"""metrics/paired.csv: SPGD against each other optimizer, seed by seed."""

import json
from dataclasses import asdict, dataclass, fields

import numpy as np
import pandas as pd
from scipy import stats

from spgd.analysis.study import Study

CANDIDATE = "spgd"
ALPHA = 0.05
# Two runs that reach the same point in float32 can differ by this share of their value.
ROUNDING = 1e-6
HIGHER_IS_BETTER = {"test_accuracy", "train_accuracy", "success"}
VERDICTS = ("better", "worse", "undecided")
# From the closest control to the most distant.
_BASELINE_ORDER = ("rpgd", "pgd", "sgd", "adam")


@dataclass(frozen=True)
class Comparison:
    n: int
    mean_delta: float
    ci_low: float
    ci_high: float
    wins: int
    p_value: float
    verdict: str
    losses: int
    test: str


def compare(candidate: np.ndarray, baseline: np.ndarray, higher_is_better: bool) -> Comparison:
    """Compare paired values, where NaN (diverged or censored) ranks below every number.

    The paired t-test decides where it applies. With a NaN, a single pair or no spread it does
    not, and the exact sign test over all pairs decides.
    """
    candidate = without_rounding(candidate, baseline)
    sign = 1 if higher_is_better else -1
    ours, theirs = (np.where(np.isnan(x), -np.inf, sign * x) for x in (candidate, baseline))
    wins, losses = int((ours > theirs).sum()), int((ours < theirs).sum())
    deltas = candidate - baseline
    mean = float(deltas.mean())
    # cells.csv holds ten digits, so equal deltas can differ in the tenth.
    if np.ptp(deltas) > 1e-9 * np.abs([candidate, baseline]).max():
        result = stats.ttest_rel(candidate, baseline)
        low, high = result.confidence_interval(1 - ALPHA)
        test, p_value, ahead = "t", result.pvalue, sign * mean > 0
    else:
        low = high = mean if len(deltas) > 1 else np.nan
        p_value = stats.binomtest(wins, wins + losses).pvalue if wins + losses else 1.0
        test, ahead = "sign", wins > losses
    verdict = "undecided" if p_value >= ALPHA else "better" if ahead else "worse"
    return Comparison(len(deltas), mean, low, high, wins, float(p_value), verdict, losses, test)


def without_rounding(candidate: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """The candidate's values, made equal to the baseline's where only rounding separates them."""
    return np.where(np.isclose(candidate, baseline, rtol=ROUNDING, atol=0), baseline, candidate)


def baselines(optimizers: list[str]) -> list[str]:
    if CANDIDATE not in optimizers:
        return []
    ordered = dict.fromkeys([*_BASELINE_ORDER, *optimizers])
    return [name for name in ordered if name in optimizers and name != CANDIDATE]


def paired_table(study: Study, cells: pd.DataFrame) -> pd.DataFrame:
    key = ["testbed", "task", "metric", "candidate", "baseline"]
    rows = []
    for (name, task), group in cells.groupby(["testbed", "task"], sort=False):
        testbed = study.testbeds[name]
        by_seed = group.pivot(index="seed", columns="optimizer")
        diverged = by_seed["status"] == "diverged"
        for metric in testbed.compared:
            for baseline in baselines(testbed.optimizers):
                ours, theirs = (
                    by_seed[metric, who].to_numpy(float) for who in (CANDIDATE, baseline)
                )
                deltas = without_rounding(ours, theirs) - theirs
                rows.append(
                    dict(zip(key, (name, task, metric, CANDIDATE, baseline), strict=True))
                    | asdict(compare(ours, theirs, metric in HIGHER_IS_BETTER))
                    | {
                        "diverged": (diverged[CANDIDATE] | diverged[baseline]).sum(),
                        "seeds": json.dumps(by_seed.index.tolist()),
                        "deltas": json.dumps(
                            [None if np.isnan(d) else float(f"{d:.8g}") for d in deltas]
                        ),
                    }
                )
    results = [field.name for field in fields(Comparison)]
    return pd.DataFrame(rows, columns=[*key, *results, "diverged", "seeds", "deltas"])


def headline(study: Study, paired: pd.DataFrame) -> pd.DataFrame:
    """The comparisons on each testbed's first metric."""
    first = {name: testbed.compared[0] for name, testbed in study.testbeds.items()}
    return paired[paired["metric"] == paired["testbed"].map(first)]


def count_verdicts(comparisons: pd.DataFrame) -> dict[str, int]:
    return {verdict: int((comparisons["verdict"] == verdict).sum()) for verdict in VERDICTS}
