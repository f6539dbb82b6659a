"""The small tables behind `dvc plots`."""

import numpy as np
import pandas as pd

from spgd.analysis.curves import BEST, curve
from spgd.analysis.views import leading
from spgd.study.cell import TUNED
from spgd.study.plan import PlannedTestbed, Study

POINTS, VALIDATION_POINTS = 30, 17


def curve_table(testbed: PlannedTestbed) -> pd.DataFrame:
    """Mean loss over seeds; the running minimum where that is what the testbed is judged on."""
    name = BEST if BEST in testbed.compared else "loss"
    parts = []
    for run in (*testbed.runs(variant=TUNED), *testbed.runs()):
        loss = curve(run, name, POINTS)
        task = run.task.name + " (tuned)" * bool(run.variant)
        columns = {"task": task, "optimizer": run.optimizer, "step": loss.steps}
        parts.append(pd.DataFrame(columns | {"loss": loss.mean}))
    return pd.concat(parts)


def validation_table(study: Study) -> pd.DataFrame:
    """The mean of the main metric on held-out data, against steps and against evaluations."""
    rows = []
    for testbed, task in study.validated_tasks:
        for run in testbed.runs(task, task.leading):
            shown = curve(run, metric := testbed.compared[0], VALIDATION_POINTS)
            names = (task.name + " (tuned)" * bool(run.variant), metric, run.optimizer)
            made = run.evaluations.mean(axis=0)[shown.steps]
            for cost, spent in (("steps", shown.steps), ("evaluations", made)):
                points = zip(spent, shown.mean, strict=True)
                rows += [(*names, cost, *point) for point in points]
    return pd.DataFrame(rows, columns=["task", "metric", "optimizer", "cost", "spent", "value"])


def delta_table(study: Study, compared: pd.DataFrame) -> pd.DataFrame:
    columns = ["testbed", "task", "metric", "baseline", "mean_delta", "ci_low", "ci_high"]
    columns += ["effect", "noise_floor", "view", "verdict"]
    return leading(study, compared)[columns].replace([np.inf, -np.inf], np.nan)
