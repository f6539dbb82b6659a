"""The study as it was planned, and the traces that its training stages left."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from spgd import paths
from spgd.store import results
from spgd.store.arrays import Arrays, read_json
from spgd.study.costs import evaluations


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

    @property
    def arguments(self) -> dict[str, Any]:
        """What the optimizer was built with, which for a tuned run the plan cannot know."""
        if "arguments" in self.traces:
            return json.loads(self.traces["arguments"][0])
        return self.task.arguments[self.optimizer]

    def evaluations(self, steps: Any) -> Any:
        """How many it had made after that many steps. Repeated gradients are spread evenly."""
        length = self.traces["loss"].shape[1]
        repeats = self.traces.get("gradient_evals", np.array(length)).mean() / length
        return evaluations(steps, self.arguments) * repeats

    def cells(self) -> Iterator[Arrays]:
        return results.cells(self.traces)


@dataclass(frozen=True)
class Testbed:
    name: str
    problem: str | None
    """Where the training loop finds its model. None for the classical solvers."""
    compared: list[str]
    higher_is_better: list[str]
    descriptions: dict[str, str]
    """Of its data sets, by name."""
    starts_on_plateau: bool
    settings: dict[str, Any]
    stages: dict[str, list[str]]
    tasks: list[Task]
    variant: str = ""

    @property
    def optimizers(self) -> list[str]:
        return list(self.stages)

    def runs(self, task: Task | None = None) -> list[Run]:
        """The runs of one task, or of all, in the order of the plan."""
        tasks = [task] if task else self.tasks
        return [self._runs[each.name, name] for each in tasks for name in each.arguments]

    def trials(self, run: Run) -> Arrays:
        """The search that chose a tuned run's arguments."""
        (stage,), name = self.stages[run.optimizer], results.group(results.TRIALS, run.task.name)
        return results.read_results(paths.RUNS / f"{stage}.npz", [name])[0][name]

    @cached_property
    def _runs(self) -> dict[tuple[str, str], Run]:
        # From the plan, never a glob: a study that shrinks leaves old result files behind.
        runs, groups = (
            {},
            {task.name: results.group(self.variant, task.name) for task in self.tasks},
        )
        for optimizer, stages in self.stages.items():
            files = [
                results.read_results(paths.RUNS / f"{each}.npz", groups.values()) for each in stages
            ]
            provenance = {
                key: ", ".join(sorted({made_by[key] for _, made_by in files}))
                for key in files[0][1]
            }
            for task in (task for task in self.tasks if optimizer in task.arguments):
                traces = results.join(by_task[groups[task.name]] for by_task, _ in files)
                runs[task.name, optimizer] = Run(task, optimizer, traces, provenance)
        return runs


@dataclass(frozen=True)
class Study:
    profile: str
    testbeds: dict[str, Testbed]
    variants: dict[str, dict[str, Testbed]]
    candidate: str
    guests: dict[str, dict[str, Any]]
    """The label, import path and arguments of each of the user's own optimizers."""
    margins: dict[str, float]
    tuning: dict[str, Any]

    def variant(self, name: str) -> "Study":
        """The study that one kind of extra run makes up."""
        return replace(self, testbeds=self.variants[name])


def read_study() -> Study:
    plan = read_json(paths.STUDY)
    variants = {name: _testbeds(entries, name) for name, entries in plan["variants"].items()}
    return Study(**plan | {"testbeds": _testbeds(plan["testbeds"]), "variants": variants})


def _testbeds(entries: dict[str, Any], variant: str = "") -> dict[str, Testbed]:
    return {
        name: Testbed(
            name, **entry | {"tasks": [Task(**t) for t in entry["tasks"]]}, variant=variant
        )
        for name, entry in entries.items()
    }
