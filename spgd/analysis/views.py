"""The three ways in which the candidate is compared: as configured, at equal compute, and tuned."""

import numpy as np
import pandas as pd

from spgd.analysis.cells import KEY
from spgd.analysis.paired import NUDGED, comparisons, paired_table
from spgd.analysis.pooled import pooled_table
from spgd.study.cell import LONGER, VARIANTS
from spgd.study.plan import Study

CONFIGURED, EQUAL_COMPUTE, TUNED = "configured", "equal-compute", "tuned"


def compare_views(
    study: Study, cells: pd.DataFrame, extra: pd.DataFrame
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Each view's comparisons by task, and the verdicts by testbed of all views."""
    nudged, longer, tuned, tuned_nudged = (extra[extra["variant"] == v] for v in VARIANTS)
    noise = _beside(nudged.assign(optimizer=NUDGED), cells, study.baseline)
    tuned_noise = _beside(tuned_nudged.assign(optimizer=NUDGED), tuned, study.baseline)
    equally_costly = _in_evaluations(study, _beside(longer, cells, study.candidate))
    compared = {
        CONFIGURED: list(comparisons(study, cells, noise)),
        EQUAL_COMPUTE: list(comparisons(study, equally_costly, noise)),
        TUNED: list(comparisons(study, tuned, tuned_noise)),
    }
    paired = {view: paired_table(study, each) for view, each in compared.items()}
    pooled = {view: pooled_table(study, compared[view], paired[view]) for view in compared}
    return paired, stack_views(pooled)


def stack_views(tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(tables, names=["view"]).reset_index("view")


def _beside(variant: pd.DataFrame, cells: pd.DataFrame, optimizer: str) -> pd.DataFrame:
    """A variant's cells, with those of one optimizer on the same tasks."""
    tasks = variant[["testbed", "task"]].drop_duplicates()
    return pd.concat([variant, cells[cells["optimizer"] == optimizer].merge(tasks)])


def _in_evaluations(study: Study, cells: pd.DataFrame) -> pd.DataFrame:
    """At equal compute, time is counted in evaluations rather than in steps."""
    counts = {
        (name, run.task.name, run.optimizer, seed): made
        for name, testbed in study.testbeds.items()
        if testbed.starts_on_plateau
        # The baseline's longer run takes the place of its ordinary one.
        for run in (*testbed.runs(), *testbed.runs(variant=LONGER))
        for seed, made in zip(run.traces["seed"], run.evaluations, strict=True)
    }
    escapes = [
        step if np.isnan(step) else counts[*key][int(step) + 1] - 1
        for *key, step in cells[[*KEY, "escape_step"]].itertuples(index=False)
    ]
    return cells.assign(escape_step=escapes, steps=cells["evaluations"])
