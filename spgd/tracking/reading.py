"""The runs of any MLflow experiment as a frame, for `spgd compare`."""

from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pandas as pd
from mlflow import MlflowClient

from spgd.errors import UserError
from spgd.tracking import location
from spgd.tracking.bulk import read_runs
from spgd.tracking.run import KEY_TAG, LIVE_TAG, Logged
from spgd.tracking.store import all_runs, explained
from spgd.verdicts.frames import SETTINGS


def read_experiments(names: list[str], metric: str, where: str = "") -> pd.DataFrame:
    """A row for each run, with its parameters and the last value of the metric."""
    # MLflow would make a database that is not there.
    databases = filter(Path.exists, (location.database(), Path("mlflow.db").absolute()))
    uri = location.chosen_uri() or location.sqlite_uri(next(databases, location.database()))
    is_file = uri.startswith("sqlite:///")
    database = Path(unquote(uri.removeprefix("sqlite:///"))) if is_file else None
    if database and not database.exists():
        raise UserError(f"there is no MLflow store at {uri}; set MLFLOW_TRACKING_URI")
    with explained("MLflow could not be read"):
        client, runs = MlflowClient(uri), list[Logged]()
        for name in dict.fromkeys(names):
            if not (experiment := client.get_experiment_by_name(name)):
                known = ", ".join(each.name for each in client.search_experiments(max_results=12))
                raise UserError(f"there is no MLflow experiment {name!r}; there are: {known}")
            found = (
                read_runs(database, experiment.experiment_id) if database and not where else None
            )
            runs += found or searched_runs(client, experiment.experiment_id, where)
    # What we showed of a cell that never finished is no result of any kind.
    runs = [run for run in runs if KEY_TAG in run.tags or LIVE_TAG not in run.tags]
    for run in (run for run in runs if run.status in ("RUNNING", "SCHEDULED")):
        raise UserError(f"the run {run.name} has not ended; wait, or leave it out with --filter")
    if not any(metric in run.metrics for run in runs):
        known = ", ".join(sorted({name for run in runs for name in run.metrics}))[:200]
        raise UserError(f"none of the {len(runs):,} runs has {metric}; they have: {known}")
    frame = pd.DataFrame(
        run.params
        | {name: run.tags[name] for name in (*SETTINGS, "status") if name in run.tags}
        | {"steps": run.metrics.get("steps")}
        # What a run had reached when it crashed is no result.
        | {metric: run.metrics.get(metric) if run.status == "FINISHED" else None}
        for run in runs
    )
    # MLflow's databases hold the largest float for infinity.
    values = frame[metric].astype(float)
    return frame.assign(**{metric: values.mask(values.abs() > 1.79e308, np.sign(values) * np.inf)})


def searched_runs(client: MlflowClient, experiment_id: str, where: str = "") -> list[Logged]:
    return [
        Logged(run.info.run_name, run.info.status, run.data.params, run.data.tags, run.data.metrics)
        for run in all_runs(client, experiment_id, where)
    ]
