"""Speed-ups as a table, for the report and the terminal alike."""

from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.labels import Labels
from spgd.analysis.speedups import NOT_COMPARABLE
from spgd.reporting import wording
from spgd.reporting.numbers import interval, measured, significant
from spgd.reporting.wording import MAX_FACTOR
from spgd.study.metric import metric_of


def speedup_rows(speedups: pd.DataFrame, labels: Labels) -> list[dict[str, str]]:
    """One for each task and baseline, with a column for each cost."""
    rows = []
    for (_, task, baseline), own in speedups.groupby(["testbed", "task", "baseline"], sort=False):
        first = next(own.itertuples())
        target = measured(first.target, first.metric) + metric_of(first.metric).unit
        rows.append(
            {"Task": task, "Target": target, "Against": labels.optimizer(baseline)}
            | {row.cost.capitalize(): _speedup(row) for row in own.itertuples()}
            | {"Failed": wording.failures(first)}
        )
    return rows


def _speedup(row: Any) -> str:
    if row.verdict == NOT_COMPARABLE:
        return row.verdict
    if row.censored_candidate + row.diverged_candidate == row.n and row.verdict == "undecided":
        return "never reached"
    if row.at_most_candidate and row.at_most_baseline:
        return "reached too early"
    bounds = interval(row.speedup_low, row.speedup_high, _factor)
    has_bounds = np.isfinite([row.speedup_low, row.speedup_high]).any()
    # A censored run needs more than it counts at, and one that began at the target needs less.
    too_high = row.censored_candidate + row.at_most_baseline > 0
    too_low = row.censored_baseline + row.at_most_candidate > 0
    side = {(True, False): "≤ ", (False, True): "≥ "}
    bound = side.get((too_high, too_low), "")
    verdict = "" if row.verdict == "undecided" else f"{row.verdict}: "
    return f"{verdict}{bound}{_factor(row.speedup)}×" + f" {bounds}" * bool(has_bounds)


def _factor(value: float) -> str:
    if not 1 / MAX_FACTOR < value < MAX_FACTOR:
        return "∞" if value > 1 else "0"
    return f"{value:.2f}" if 0.1 <= value < 10 else significant(value, 2)
