"""The runs of any MLflow experiment as a frame, for `spgd compare`."""

from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run

from spgd.errors import UserError
from spgd.tracking import location
from spgd.tracking.run import KEY_TAG, LIVE_TAG
from spgd.tracking.store import all_runs, explained
from spgd.verdicts.frames import SETTINGS


def read_experiments(names: list[str], metric: str, where: str = "") -> pd.DataFrame:
    """A row for each run, with its parameters and the last value of the metric."""
    # MLflow would make a database that is not there.
    databases = filter(Path.exists, (location.database(), Path("mlflow.db").absolute()))
    uri = location.chosen_uri() or location.sqlite_uri(next(databases, location.database()))
    if uri.startswith("sqlite:///") and not Path(unquote(uri.removeprefix("sqlite:///"))).exists():
        raise UserError(f"there is no MLflow store at {uri}; set MLFLOW_TRACKING_URI")
    with explained("MLflow could not be read"):
        client, runs = MlflowClient(uri), list[Run]()
        for name in dict.fromkeys(names):
            if not (experiment := client.get_experiment_by_name(name)):
                known = ", ".join(each.name for each in client.search_experiments(max_results=12))
                raise UserError(f"there is no MLflow experiment {name!r}; there are: {known}")
            runs += all_runs(client, experiment.experiment_id, where)
    # What we showed of a cell that never finished is no result of any kind.
    runs = [run for run in runs if KEY_TAG in run.data.tags or LIVE_TAG not in run.data.tags]
    for run in (run for run in runs if run.info.status in ("RUNNING", "SCHEDULED")):
        raise UserError(
            f"the run {run.info.run_name} has not ended; wait, or leave it out with --filter"
        )
    if not any(metric in run.data.metrics for run in runs):
        known = ", ".join(sorted({name for run in runs for name in run.data.metrics}))[:200]
        raise UserError(f"none of the {len(runs):,} runs has {metric}; they have: {known}")
    frame = pd.DataFrame(
        run.data.params
        | {name: run.data.tags[name] for name in (*SETTINGS, "status") if name in run.data.tags}
        | {"steps": run.data.metrics.get("steps")}
        # What a run had reached when it crashed is no result.
        | {metric: run.data.metrics.get(metric) if run.info.status == "FINISHED" else None}
        for run in runs
    )
    # MLflow's databases hold the largest float for infinity.
    values = frame[metric].astype(float)
    return frame.assign(**{metric: values.mask(values.abs() > 1.79e308, np.sign(values) * np.inf)})
