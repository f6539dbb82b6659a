"""The small tables behind `dvc plots`."""

import numpy as np
import pandas as pd

from spgd.analysis.curves import BEST, curve
from spgd.analysis.paired import headline
from spgd.study.plan import PlannedTestbed, Study

POINTS = 30


def curve_table(testbed: PlannedTestbed) -> pd.DataFrame:
    """Mean loss over seeds; the running minimum where that is what the testbed is judged on."""
    name = BEST if BEST in testbed.compared else "loss"
    parts = []
    for run in testbed.runs():
        loss = curve(run, name, POINTS)
        columns = {"task": run.task.name, "optimizer": run.optimizer, "step": loss.steps}
        parts.append(pd.DataFrame(columns | {"loss": loss.mean}))
    return pd.concat(parts)


def delta_table(study: Study, paired: pd.DataFrame) -> pd.DataFrame:
    columns = ["testbed", "task", "metric", "baseline", "mean_delta", "ci_low", "ci_high"]
    columns += ["effect", "noise_floor"]
    return headline(study, paired)[columns].replace([np.inf, -np.inf], np.nan)
