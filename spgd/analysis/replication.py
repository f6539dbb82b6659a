"""Our values beside the published ones, each judged by the rule for its kind of statistic."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from spgd.verdicts.family import ALPHA

SEED_0_TOLERANCE = 1e-3
# The published study looked for escapes only at this interval.
PUBLISHED_ESCAPE_INTERVAL = 30

# From a published row and our value for each seed, to our statistic and whether the two agree.
Rule = Callable[[Any, pd.Series], tuple[float, bool]]


def read_published() -> pd.DataFrame:
    # As text, because a value's digits say how finely it was rounded.
    table = pd.read_csv(
        Path(__file__).with_name("published.csv"), comment="#", dtype={"value": str}
    )
    decimals = table["value"].map(lambda text: len(text.partition(".")[2]))
    return table.assign(value=table["value"].astype(float), decimals=decimals)


def replicate(cells: pd.DataFrame) -> pd.DataFrame:
    """The published table, with the columns `ours`, `our_sd` and `agreement`."""
    published = read_published()
    judged = [_judge(row, _our_values(row, cells)) for row in published.itertuples()]
    return published.join(pd.DataFrame(judged, columns=["ours", "our_sd", "agreement"]))


def _our_values(row: Any, cells: pd.DataFrame) -> pd.Series:
    own = cells[(cells["testbed"] == row.testbed) & (cells["task"] == row.task)]

    def of(optimizer: str) -> pd.Series:
        return own[own["optimizer"] == optimizer].set_index("seed")[row.metric]

    if own.empty:
        return pd.Series()
    if row.optimizer == "all":
        return own[row.metric]
    values = of(row.optimizer)
    if row.statistic == "seed 0":
        return values[values.index == 0]
    if row.statistic == "minus rpgd":
        return values.sub(of("rpgd")).loc[values.index.intersection(of("rpgd").index)]
    if row.metric == "escape_step":
        return np.ceil(values / PUBLISHED_ESCAPE_INTERVAL) * PUBLISHED_ESCAPE_INTERVAL
    return values


def _judge(row: Any, values: pd.Series) -> tuple[float, float, str]:
    if values.empty:
        return np.nan, np.nan, "not run"
    if values.isna().any():  # A seed diverged or was censored, as none of the published ones was.
        return np.nan, np.nan, "differs"
    rule = _RULES[row.statistic]
    ours, agrees = rule(row, values)
    return (
        ours,
        values.std() if rule is _within_noise else np.nan,
        "agrees" if agrees else "differs",
    )


def _same_value(row: Any, values: pd.Series) -> tuple[float, bool]:
    ours = values.sum()
    return ours, abs(ours - row.value) <= SEED_0_TOLERANCE * abs(row.value)


def _same_rate(row: Any, values: pd.Series) -> tuple[float, bool]:
    from scipy.stats import fisher_exact  # It takes a second, and few studies get here.

    ours = int(values.sum())
    counts = [[ours, len(values) - ours], [int(row.value), row.n - int(row.value)]]
    return ours, fisher_exact(counts).pvalue >= ALPHA


def _within_noise(row: Any, values: pd.Series) -> tuple[float, bool]:
    """Two-sample t interval, widened by the published rounding. One sd stands in for the other."""
    ours_sd, their_sd = pd.Series([values.std(), row.sd]).ffill().bfill().fillna(0)
    error = np.sqrt(ours_sd**2 / len(values) + their_sd**2 / row.n)
    margin = stdtrit(len(values) + row.n - 2, 1 - ALPHA / 2) * error + 0.5 * 10.0**-row.decimals
    return values.mean(), abs(values.mean() - row.value) <= margin


def _below(row: Any, values: pd.Series) -> tuple[float, bool]:
    return values.mean(), values.mean() < row.value


_RULES: dict[str, Rule] = {
    "seed 0": _same_value,
    "total": _same_value,
    "count": _same_rate,
    "mean": _within_noise,
    "minus rpgd": _within_noise,
    "below": _below,
}
