"""The study as it was planned, and the traces that its training stages left."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spgd import paths, results
from spgd.storage import Arrays, read_json


@dataclass(frozen=True)
class Task:
    name: str
    data: str
    setup: dict[str, Any]
    arguments: dict[str, dict[str, Any]]
    """What each optimizer was built with."""


@dataclass(frozen=True)
class Run:
    """One optimizer's cells on one task. Axis 0 of every trace is the seed."""

    task: Task
    optimizer: str
    traces: Arrays
    provenance: dict[str, str]

    def cells(self) -> Iterator[Arrays]:
        """The traces of each seed. Only the first has a path, so that is left out."""
        for cell in range(len(self.traces["seed"])):
            yield {name: trace[cell] for name, trace in self.traces.items() if name != "path"}


@dataclass(frozen=True)
class Testbed:
    name: str
    problem: str | None
    """Where the training loop finds its model. None for the classical solvers."""
    compared: list[str]
    starts_on_plateau: bool
    settings: dict[str, Any]
    stages: dict[str, list[str]]
    tasks: list[Task]

    @property
    def optimizers(self) -> list[str]:
        return list(self.stages)

    def runs(self, task: Task | None = None) -> list[Run]:
        """The runs of one task, or of all, in the order of the plan."""
        tasks = [task] if task else self.tasks
        return [self._runs[each.name, name] for each in tasks for name in each.arguments]

    @cached_property
    def _runs(self) -> dict[tuple[str, str], Run]:
        # From the plan, never a glob: a study that shrinks leaves old result files behind.
        runs = {}
        for optimizer, stages in self.stages.items():
            files = [results.read_results(paths.RUNS / f"{stage}.npz") for stage in stages]
            provenance = {
                key: ", ".join(sorted({made_by[key] for _, made_by in files}))
                for key in files[0][1]
            }
            for task in (task for task in self.tasks if optimizer in task.arguments):
                traces = results.join(by_task[task.name] for by_task, _ in files)
                runs[task.name, optimizer] = Run(task, optimizer, traces, provenance)
        return runs


@dataclass(frozen=True)
class Study:
    profile: str
    testbeds: dict[str, Testbed]


def read_study() -> Study:
    plan = read_json(paths.STUDY)
    testbeds = {
        name: Testbed(name, **entry | {"tasks": [Task(**task) for task in entry["tasks"]]})
        for name, entry in plan["testbeds"].items()
    }
    return Study(plan["profile"], testbeds)
