"""From the plan to its cells.

Some cells follow from the results of others: how long the baseline trains at equal compute, and
which settings tuning tries next. So a task's cells become known in rounds, as results come in.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from spgd import paths
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.store.files import read_json
from spgd.study.cell import (
    LONGER,
    NUDGED,
    TRIAL,
    TUNED,
    TUNED_NUDGED,
    Arguments,
    Cell,
    Data,
    PlannedTask,
    training_code,
)
from spgd.study.outcome import has_diverged, outcome
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.tuning import Search
from spgd.training.data import SPLIT

Find = Callable[[list[Cell]], list[Arrays] | None]
"""The traces of those cells, if all have been trained."""


@dataclass(frozen=True)
class TaskCells:
    study: Study
    testbed: PlannedTestbed
    task: PlannedTask
    prepared: dict[str, Any]
    """The index of its prepared file."""
    searches: dict[str, Arrays] = field(default_factory=dict)
    """For each optimizer whose tuning is complete, the record of its trials."""

    def runs(self, find: Find) -> Iterator[list[Cell]]:
        """The cells that are known so far, as a list over seeds for each optimizer and variant."""
        variants, baseline = self.task.variants, self.study.baseline
        yield from map(self.cells, self.task.arguments)
        if NUDGED in variants:
            yield self.cells(baseline, NUDGED, nudge=True)
        if LONGER in variants and (horizon := self._equal_compute(find)):
            yield self.cells(baseline, LONGER, horizon=horizon)
        if TUNED in variants:
            for optimizer in self.task.arguments:
                yield from self._tuning(optimizer, find)

    def cells(
        self, name: str, variant: str = "", arguments: Arguments | None = None, **changes: Any
    ) -> list[Cell]:
        """One for each seed, with those changes to the task's recipe."""
        task, testbed, recipe = self.task, self.testbed, replace(self.task.recipe, **changes)
        optimizer = replace(testbed.methods[name], arguments=arguments or task.arguments[name])
        stacking = self.prepared["tasks"][task.name] if task.problem else {"size": 0, "width": 1}
        # An instance that evaluates again could disturb the other seeds, unless the loss is pure.
        alone = optimizer.stacking == "none" or (optimizer.stacking == "seeds" and not task.pure)
        seeds = testbed.trial_seeds if recipe.validation_share else testbed.settings["seeds"]
        shown = bool(task.problem and not variant)
        return [
            Cell(
                task=task,
                optimizer=optimizer,
                recipe=recipe,
                seed=seed,
                variant=variant,
                data=self._data(seed),
                width=1 if alone else stacking["width"],
                size=stacking["size"],
                code=self._code[name],
                torch=self.study.torch,
                keep_path=shown and place == 0 and bool(task.path_every),
                keep_weights=shown and place < self.study.curvature_seeds,
            )
            for place, seed in enumerate(seeds)
        ]

    def _equal_compute(self, find: Find) -> int | None:
        """The steps in which the baseline makes the candidate's evaluations, if those are more."""
        ours, theirs = (find(self.cells(n)) for n in (self.study.candidate, self.study.baseline))
        if not (ours and theirs):
            return None
        # Means, since seeds differ if an optimizer decides how often to evaluate.
        costs = [np.mean([t["evaluations"].sum() for t in side]) for side in (ours, theirs)]
        steps = len(theirs[0]["loss"])
        return horizon if (horizon := round(steps * costs[0] / costs[1])) > steps else None

    def _tuning(self, name: str, find: Find) -> Iterator[list[Cell]]:
        metric, tuning = self.testbed.compared[0], self.study.tuning
        self._check_split(metric)
        method, higher = self.testbed.methods[name], metric in self.testbed.higher_is_better
        search = Search(method, self.task.arguments[name], tuning["trials"], higher)
        for settings in search.rounds():
            trials = [
                self.cells(name, f"{TRIAL}-{n}", each, validation_share=tuning["validation_share"])
                for n, each in enumerate(settings, len(search.values))
            ]
            yield from trials
            for traces in map(find, trials):
                if traces is None:
                    return
                values = [np.nan if has_diverged(t) else outcome(t)[metric] for t in traces]
                search.values.append(values)
        numbers, best = np.arange(len(search.tried)), search.tried[search.best]
        self.searches[name] = {
            "arguments": np.array([json.dumps(each) for each in search.tried]),
            "validation": np.array(search.values),
            "sweep": numbers < search.sweep,
            "chosen": numbers == search.best,
        }
        yield self.cells(name, TUNED, best)
        if name == self.study.baseline and TUNED_NUDGED in self.task.variants:
            yield self.cells(name, TUNED_NUDGED, best, nudge=True)

    def _check_split(self, metric: str) -> None:
        names = self._data(self.testbed.trial_seeds[0]).shapes.keys()
        if names and not names >= SPLIT and metric not in ("final_loss", "best_loss"):
            raise UserError(
                f"tuning.tasks: {self.task.name} is judged on {metric}, so prepare must "
                f"call its arrays {', '.join(sorted(SPLIT))}, for tuning to avoid the test data"
            )

    def _data(self, seed: int) -> Data:
        group = self.task.prepared.group(seed)
        return Data(group=group, **self.prepared["groups"][group])

    @cached_property
    def _code(self) -> dict[str, str]:
        methods = self.testbed.methods
        return {
            name: training_code(self.task, replace(methods[name], arguments=arguments))
            for name, arguments in self.task.arguments.items()
        }


def task_cells(study: Study, testbed: PlannedTestbed) -> list[TaskCells]:
    prepared = read_json(paths.PREPARED / f"{testbed.tasks[0].prepared.file}.json")
    return [TaskCells(study, testbed, task, prepared) for task in testbed.tasks]
