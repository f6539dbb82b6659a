"""Reading result format 1, which 0.1.0 and 0.2.0 wrote: a plan, and a file for each stage."""

import json
import shutil
import time
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from spgd import paths
from spgd.datasets.catalog import CATALOG
from spgd.store.arrays import Arrays
from spgd.store.cells import Origin
from spgd.store.results import SEARCH, ResultFile, group_name, join, read_with_header, split
from spgd.study.cell import LONGER, VARIANTS, Optimizer, PlannedTask, Prepared
from spgd.study.checks import Margins, Tuning
from spgd.study.costs import evaluations
from spgd.study.metric import METRICS
from spgd.study.optimizers import default_baseline
from spgd.study.plan import PlannedTestbed, Study


@dataclass(frozen=True, kw_only=True)
class Format1Testbed(PlannedTestbed):
    stages: dict[str, list[str]] = field(default_factory=dict)
    """For each optimizer, the names of its result files."""

    @cached_property
    def _results(self) -> ResultFile:
        file, tasks = ResultFile(), {task.name: task for task in self.tasks}
        cells: dict[str, list[Arrays]] = {}
        for owner, stage in ((o, stage) for o, stages in self.stages.items() for stage in stages):
            groups, header = read_with_header(self.root / paths.RUNS / f"{stage}.npz")
            file.origins[stage] = Origin(header["provenance"], {})
            for group, traces in groups.items():
                variant, _, task = group.partition(":")
                variant, task = (variant, task) if variant in (*VARIANTS, SEARCH) else ("", group)
                # SGD's longer run lay in the file of the candidate that it was matched to.
                optimizer = "sgd" if variant == LONGER else owner
                name = group_name(task, optimizer, variant)
                if variant == SEARCH:
                    file.groups[name] = traces
                    continue
                file.arguments[name] = tasks[task].arguments[optimizer]
                if "arguments" in traces:
                    file.arguments[name] = json.loads(traces["arguments"][0])
                own = (_completed(each, stage, file.arguments[name]) for each in split(traces))
                cells.setdefault(name, []).extend(own)
        file.groups |= {name: join(each) for name, each in cells.items()}
        return file


def read_study(plan: dict[str, Any], root: Path) -> Study:
    """What 0.1.0 did not write down has the value that a params.yaml without the key gets."""
    custom = {name: Optimizer(name=name, **each) for name, each in plan.get("guests", {}).items()}
    testbeds = {name: _testbed(name, entry, root) for name, entry in plan["testbeds"].items()}
    return Study(
        profile=plan["profile"],
        testbeds=testbeds,
        candidate=(candidate := plan.get("candidate", "spgd")),
        baseline=default_baseline(
            [n for each in testbeds.values() for n in each.methods], candidate
        ),
        custom=custom,
        margins=plan.get("margins", asdict(Margins())),
        tuning=plan.get("tuning", asdict(Tuning())),
    )


def archive() -> Path | None:
    """Move format 1's plan and results out of the way of the stages that would replace them."""
    if not ((paths.PLAN / "train").is_dir() or (paths.RUNS / "solvers").is_dir()):
        return None
    folder = paths.workspace() / paths.ARCHIVE / time.strftime("%Y-%m-%d-%H%M%S")
    for path in filter(Path.exists, (paths.RUNS, paths.PLAN)):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, folder / path)
    return folder


def _testbed(name: str, entry: dict[str, Any], root: Path) -> PlannedTestbed:
    data = [task["data"] for task in entry["tasks"]]
    higher = [metric for metric, each in METRICS.items() if each.better == "higher"]
    descriptions = {each: CATALOG[each].description if each in CATALOG else each for each in data}
    return Format1Testbed(
        name=name,
        tasks=[
            PlannedTask(
                testbed=name,
                prepared=Prepared(name, task["data"]),
                problem=entry["problem"],
                resplit=name not in ("moons", "ablation", "images"),
                **task,
            )
            for task in entry["tasks"]
        ],
        methods={each: Optimizer(name=each, path="") for each in entry["stages"]},
        compared=entry["compared"],
        higher_is_better=entry.get("higher_is_better", higher),
        settings=entry["settings"],
        descriptions=entry.get("descriptions", descriptions),
        starts_on_plateau=entry["starts_on_plateau"],
        stages=entry["stages"],
        root=str(root),
    )


def _completed(traces: Arrays, stage: str, arguments: dict[str, Any]) -> Arrays:
    """0.1.0 took one gradient a step. Neither release counted the evaluations of each step."""
    steps = len(traces["loss"])
    gradients = traces.get("gradient_evals", np.array(steps))
    known = {
        "gradient_evals": gradients,
        "evaluations": np.diff(evaluations(np.arange(steps + 1), arguments)) * (gradients / steps),
        "key": traces.get("live", np.array("")),
    }
    return known | traces | {"origin": np.array(stage)}
