"""What MLflow is told about each cell, and about the study as a whole."""

import json
import math
import os
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, partial
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from spgd import paths
from spgd.analysis.cells import KEY
from spgd.analysis.curves import Curve, curve
from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.store.files import read_json
from spgd.store.results import SCORE, Run
from spgd.study.cell import TUNED
from spgd.study.plan import PlannedTestbed, Study
from spgd.tracking.run import CONTROLS, Point, Record, cell_name, experiment_name
from spgd.verdicts.frames import SETTINGS

CURVE_POINTS = 20
REPORTS_HOLD = (
    "A run for each report: its summary, with the report, figures and metrics as artifacts."
)
# These settings act only on the analysis, yet they change a cell's metrics.
_ANALYSIS_SETTINGS = ("eps", "success_below", "escape_drop")
# Timings vary, and the others follow from the rest.
_NOT_IN_THE_KEY = ("train_seconds", "diverged_step", "plateau_steps", "resting_steps")


class Experiment(NamedTuple):
    description: str
    records: list[Record]


def origin_tags() -> dict[str, str]:
    git = subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True, text=True)
    tags = {
        "mlflow.source.name": "dvc.yaml",
        "mlflow.source.git.commit": git.stdout.strip() if git.returncode == 0 else None,
        "dvc.experiment": os.environ.get("DVC_EXP_NAME", "workspace"),
    }
    return {name: value for name, value in tags.items() if value}


def cell_records(study: Study, metrics: Metrics, tags: dict[str, str]) -> dict[str, Experiment]:
    """By name. The UI lists the newest experiments first, so the main ones come last."""
    extra, labels = metrics.extra_cells, Labels.of(study)
    experiments: dict[str, Experiment] = {}
    for variant in (*(each for each in study.variants if each != TUNED), "", TUNED):
        cells = extra[extra["variant"] == variant] if variant else metrics.cells
        rows = cells.set_index(KEY).to_dict("index")
        for testbed in reversed(study.testbeds.values()):
            for run in testbed.runs(variant=variant):
                name = experiment_name(testbed.name, variant, run.task.name, run.task.data)
                colour = {"mlflow.runColor": labels.colour(run.optimizer)}
                new = Experiment(_description(name, testbed, run), [])
                experiments.setdefault(name, new).records.extend(
                    _records(testbed, run, rows, tags | colour)
                )
    # The UI charts the ten newest runs. This way they are the first seeds of every optimizer.
    for experiment in experiments.values():
        experiment.records.sort(key=lambda record: -int(record.params["seed"]))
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
    curves = cache(partial(_curves, run))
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
        outcome = {name: y for name, _, y in points if name not in _NOT_IN_THE_KEY}
        failed, step = row["status"] == "diverged", numbers["diverged_step"]
        end = int(step) if failed and math.isfinite(step) else None
        yield Record(
            # Training a cell again with the same settings and outcome does not make it new.
            key=_key([params, outcome], run.traces["loss"][cell].tobytes()),
            name=cell_name(task.name, run.variant, run.optimizer, seed),
            params=params,
            points=chain(
                points, _curve_points(run, cell, testbed.compared[0], partial(curves, end))
            ),
            live=str(run.traces["key"][cell]),
            tags=tags | run.provenance | judged | {"status": row["status"]},
            seconds=float(run.traces["seconds"][cell]),
            failed=failed,
        )


def _curves(run: Run, end: int | None) -> dict[str, Curve]:
    scores = [name.removeprefix(SCORE) for name in run.traces if name.startswith(SCORE)]
    return {name: curve(run, name, CURVE_POINTS, end) for name in ("loss", "grad_norm", *scores)}


def _curve_points(
    run: Run, cell: int, main: str, curves: Callable[[], dict[str, Curve]]
) -> Iterator[Point]:
    for name, thinned in curves().items():
        yield from _points(f"curve/{name}", thinned.steps, thinned.values[cell])
        if name == main and SCORE + name in run.traces:
            made = run.evaluations[cell, thinned.steps].astype(int)
            yield from _points(f"by_evaluations/{main}", made, thinned.values[cell])


def _points(name: str, steps: np.ndarray, values: np.ndarray) -> list[Point]:
    along = zip(steps.tolist(), values.tolist(), strict=True)
    return [(name, step, y) for step, y in along if math.isfinite(y)]


def _description(name: str, testbed: PlannedTestbed, run: Run) -> str:
    if name == CONTROLS:
        return "Runs that check the verdicts, on all tasks: params.variant says which kind."
    metric, data = testbed.compared[0], testbed.descriptions.get(run.task.data)
    how = "tuned" if run.variant else "as configured"
    return (
        f"The testbed {testbed.name}{f', on {data}' if data else ''}. "
        f"A run is one optimizer, {how}, with one seed. The main metric is {metric}. "
        "A failed run has diverged."
    )


def _key(identity: Any, content: bytes) -> str:
    return sha256(json.dumps(identity, sort_keys=True).encode() + content).hexdigest()[:32]
