"""The positive control: gradient descent's escape times beside their closed form."""

import numpy as np
import pandas as pd

from spgd.store.results import SCORE, Run
from spgd.study.plan import PlannedTestbed


def predicted_escapes(run: Run, drop: float) -> np.ndarray:
    """The first step at which `offset * (1 + lr * unstable)**step` reaches `sqrt(drop / 2)`."""
    growth = np.log1p(run.arguments["lr"] * run.task.setup["unstable"])
    offsets = run.traces[SCORE + "offset"][:, 0].astype(float)
    return np.ceil(np.log(np.sqrt(drop / 2) / offsets) / growth)


def closed_form_table(testbed: PlannedTestbed, cells: pd.DataFrame) -> pd.DataFrame:
    """For each seed of SGD. Both times are NaN if they lie beyond the last step."""
    parts = []
    for run in (run for run in testbed.runs() if run.optimizer == "sgd"):
        if run.task.recipe.settings:  # The closed form is for plain steps.
            continue
        own = cells[(cells["task"] == run.task.name) & (cells["optimizer"] == "sgd")]
        predicted = predicted_escapes(run, testbed.settings["escape_drop"])
        predicted[predicted >= run.task.setup["steps"]] = np.nan
        parts.append(own[["task", "seed", "escape_step"]].assign(predicted=predicted))
    return pd.concat(parts) if parts else pd.DataFrame()
