"""What MLflow is told about each cell, and about the study as a whole."""

import json
import math
import os
import subprocess
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

import pandas as pd

from spgd import paths
from spgd.analysis.cells import KEY
from spgd.analysis.curves import curve
from spgd.analysis.metrics import Metrics
from spgd.reporting.labels import Labels
from spgd.store.files import read_json
from spgd.store.results import SCORE, Run
from spgd.study.plan import PlannedTestbed, Study
from spgd.tracking.run import Record, cell_name, experiment_name
from spgd.verdicts.frames import SETTINGS

CURVE_POINTS = 20
STUDIES = "spgd/reports"
# These settings act only on the analysis, yet they change a cell's metrics.
_ANALYSIS_SETTINGS = ("eps", "success_below", "escape_drop")


def origin_tags() -> dict[str, str]:
    git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    tags = {
        "mlflow.source.name": "dvc.yaml",
        "mlflow.source.git.commit": git.stdout.strip() if git.returncode == 0 else None,
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", "workspace"),
    }
    return {name: value for name, value in tags.items() if value}


def cell_records(study: Study, metrics: Metrics, tags: dict[str, str]) -> dict[str, list[Record]]:
    """The records of each MLflow experiment."""
    extra, labels = metrics.extra_cells, Labels.of(study)
    experiments: dict[str, list[Record]] = {}
    for variant in ("", *study.variants):
        cells = extra[extra["variant"] == variant] if variant else metrics.cells
        rows = cells.set_index(KEY).to_dict("index")
        for testbed in study.testbeds.values():
            for run in testbed.runs(variant=variant):
                name = experiment_name(testbed.name, variant, run.task.name, run.task.data)
                colour = {"mlflow.runColor": labels.colour(run.optimizer)}
                experiments.setdefault(name, []).extend(_records(testbed, run, rows, tags | colour))
    # The UI charts the ten newest runs. This way they are the first seeds of every optimizer.
    for records in experiments.values():
        records.sort(key=lambda record: -record.params["seed"])
    return experiments


def study_record(study: Study, cell_keys: list[str], tags: dict[str, str]) -> Record:
    """The run that holds the summary, the metrics files, the figures and the report."""
    artifacts = dict.fromkeys(sorted(paths.REPORT.glob("report.*")))
    artifacts |= dict.fromkeys([paths.PARAMS, *sorted(paths.METRICS.glob("*.csv")), paths.SUMMARY])
    figures = dict.fromkeys(sorted(paths.FIGURES.iterdir()), "figures")
    summary = pd.json_normalize(read_json(paths.SUMMARY)).select_dtypes("number").iloc[0]
    report = (paths.REPORT / "report.html").read_bytes()
    return Record(
        key=_key([cell_keys, tags["dvc.experiment"], list(map(str, artifacts))], report),
        name=tags["dvc.experiment"],
        params={"profile": study.profile, "testbeds": ", ".join(study.testbeds)},
        points=[(name, 0, value) for name, value in summary.items()],
        tags=tags,
        artifacts=artifacts | figures,
    )


def _records(
    testbed: PlannedTestbed, run: Run, rows: dict[tuple, dict[str, Any]], tags: dict[str, str]
) -> Iterator[Record]:
    task, settings = run.task, testbed.settings
    scores = [name.removeprefix(SCORE) for name in run.traces if name.startswith(SCORE)]
    curves = {name: curve(run, name, CURVE_POINTS) for name in ("loss", "grad_norm", *scores)}
    shared = {"data": task.data} | ({"variant": run.variant} if run.variant else {})
    shared |= {name: settings[name] for name in _ANALYSIS_SETTINGS if name in settings}
    seeds = run.traces["seed"].tolist()
    for cell, (seed, arguments) in enumerate(zip(seeds, run.arguments_by_seed, strict=True)):
        identity = (testbed.name, task.name, run.optimizer, seed)
        params, row = dict(zip(KEY, identity, strict=True)), rows[identity]
        params |= task.setup | task.recipe.settings | arguments | shared
        numbers = {name: float(y) for name, y in row.items() if not isinstance(y, str)}
        # As tags, they reach `spgd compare` without making the cell a new run when they change.
        judged = {name: str(y) for name in SETTINGS if math.isfinite(y := numbers.pop(name))}
        points = [(name, 0, y) for name, y in numbers.items() if math.isfinite(y)]
        outcome = {name: y for name, _, y in points if name != "train_seconds"}
        for name, thinned in curves.items():
            along = zip(thinned.steps.tolist(), thinned.values[cell].tolist(), strict=True)
            points += [(f"curve/{name}", step, y) for step, y in along if math.isfinite(y)]
        if (main := testbed.compared[0]) in scores:
            made = run.evaluations[cell, curves[main].steps].astype(int).tolist()
            along = zip(made, curves[main].values[cell].tolist(), strict=True)
            points += [(f"by_evaluations/{main}", at, y) for at, y in along if math.isfinite(y)]
        yield Record(
            # Training a cell again with the same settings and outcome does not make it new.
            key=_key([params, outcome], run.traces["loss"][cell].tobytes()),
            name=cell_name(task.name, run.optimizer, seed),
            params=params,
            points=points,
            live=str(run.traces["key"][cell]),
            tags=tags | run.provenance | judged | {"status": row["status"]},
        )


def _key(identity: Any, content: bytes) -> str:
    return sha256(json.dumps(identity, sort_keys=True).encode() + content).hexdigest()[:32]
