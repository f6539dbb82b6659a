"""`spgd ui`."""

import json
import os
import re
import sys
from contextlib import suppress
from urllib.parse import quote

from spgd import paths
from spgd.errors import UserError
from spgd.study.plan import read_study
from spgd.tracking import location
from spgd.tracking.run import CONTROLS, REPORTS, experiment_name
from spgd.tracking.store import open_store

MAX_EXPERIMENTS = 20
"""With more, MLflow's page shows no runs."""


def serve_ui(port: int) -> None:
    uri = location.chosen_uri()
    if uri is None and not location.database().exists():
        raise UserError(f"{location.database()} does not exist yet; run `dvc repro` first")
    if location.databricks_folder():
        print(f"Databricks has its own UI. The runs are in {location.databricks_folder()}.")
        return
    page = _study_page()
    if uri and uri.startswith("http"):
        server = re.sub(r"//[^/]*@", "//", uri).rstrip("/")
        print(f"The server of MLFLOW_TRACKING_URI shows the study's runs at\n\n  {server}/{page}")
        return
    print(
        f"\nThe MLflow UI is starting, and Ctrl-C stops it. The study's runs are at\n\n"
        f"  http://127.0.0.1:{port}/{page}\n",
        flush=True,
    )
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--host=127.0.0.1"]
    command += [f"--port={port}", "--no-serve-artifacts"]
    # In the environment, a password in the address stays out of the process list.
    settings = {
        "MLFLOW_BACKEND_STORE_URI": uri or location.sqlite_uri(location.database()),
        "MLFLOW_DEFAULT_ARTIFACT_ROOT": location.artifacts().as_uri(),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    os.execve(sys.executable, command, os.environ | settings)


def _study_page() -> str:
    """The runs that each task's verdicts rest on; without a plan, those of any task."""
    with open_store() as store:
        known = store.experiments()
    names = [name for name in known if name not in (CONTROLS, REPORTS)]
    with suppress(OSError):
        testbeds = read_study(paths.workspace()).testbeds.values()
        tasks = (task for testbed in testbeds for task in testbed.tasks)
        own = (experiment_name(t.testbed, t.leading, t.name, t.data) for t in tasks)
        names = [name for name in dict.fromkeys(own) if name in known] or names
    ids = [known[name].experiment_id for name in names[:MAX_EXPERIMENTS]]
    view = "workflowType=machine_learning"
    if len(ids) > 1:
        listed = quote(json.dumps(ids, separators=(",", ":")))
        return f"#/compare-experiments/s?experiments={listed}&{view}"
    return f"#/experiments/{ids[0]}/runs?{view}" if ids else f"#/experiments?{view}"
