"""The table that sets our values beside the published ones."""

import math
from typing import Any

import pandas as pd
from markupsafe import Markup

from spgd.analysis.labels import Labels
from spgd.reporting.document.markdown import bold, markdown_table
from spgd.reporting.numbers import NO_VALUE
from spgd.study.metric import metric_of

_STATISTICS = {
    "seed 0": "{}, seed 0",
    "mean": "{}",
    "minus rpgd": "{}, minus RPGD's",
    "count": "successes",
    "total": "{}, in all",
    "below": "{}, under",
}


def replication_table(replication: pd.DataFrame, labels: Labels) -> Markup:
    """In the published units and digits: an accuracy is a share, not a percentage."""
    rows = [
        {
            "Task": row.task,
            "Quantity": _STATISTICS[row.statistic].format(metric_of(row.metric).label),
            "Optimizer": "all" if row.optimizer == "all" else labels.optimizer(row.optimizer),
            "Agreement": bold(row.agreement) if row.agreement == "differs" else row.agreement,
            "Published": _spell(row, row.value) + ("" if math.isnan(row.sd) else f" ± {row.sd:g}"),
            "Ours": _spell(row, row.ours, row.our_sd),
        }
        for _, task in replication.groupby("task", sort=False)
        for row in task.itertuples()
    ]
    return markdown_table(rows, left=4, grouped=True)


def _spell(row: Any, *values: float) -> str:
    # A bound has too few digits to show the value that is held against it.
    decimals = row.decimals + (2 if row.statistic == "below" else 0)
    numbers = [f"{value:.{decimals}f}" for value in values if not math.isnan(value)]
    return " ± ".join(numbers).replace("-", "−") or NO_VALUE
