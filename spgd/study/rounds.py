"""From the plan to its cells.

Some cells follow from the results of others: how long SGD trains at equal compute, and which
settings tuning tries next. So a task's cells become known in rounds, as results come in.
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
    Recipe,
    training_code,
)
from spgd.study.optimizers import REFERENCE
from spgd.study.outcome import has_diverged, outcome
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.tuning import best_trial, scaled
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
        variants = self.task.variants
        yield from map(self.cells, self.task.arguments)
        if NUDGED in variants:
            yield self.cells(REFERENCE, NUDGED, Recipe(nudge=True))
        if LONGER in variants and (traces := find(self.cells(self.study.candidate))):
            # The mean, since seeds differ if the optimizer decides how often to evaluate.
            costs = [each["gradient_evals"] + each["forward_evals"] for each in traces]
            yield self.cells(REFERENCE, LONGER, Recipe(horizon=round(float(np.mean(costs)))))
        if TUNED in variants:
            for optimizer in self.task.arguments:
                yield from self._tuning(optimizer, find)

    def cells(
        self,
        name: str,
        variant: str = "",
        recipe: Recipe = Recipe(),  # noqa: B008  It is frozen.
        arguments: Arguments | None = None,
    ) -> list[Cell]:
        task, testbed = self.task, self.testbed
        optimizer = replace(testbed.methods[name], arguments=arguments or task.arguments[name])
        stacking = self.prepared["tasks"][task.name] if task.problem else {"size": 0, "width": 1}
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
                width=stacking["width"] if optimizer.elementwise else 1,
                size=stacking["size"],
                code=self._code[name],
                torch=self.study.torch,
                keep_path=shown and place == 0 and bool(task.path_every),
                keep_weights=shown and place < self.study.curvature_seeds,
            )
            for place, seed in enumerate(seeds)
        ]

    def _tuning(self, name: str, find: Find) -> Iterator[list[Cell]]:
        metric, rounds = self.testbed.compared[0], self.testbed.methods[name].search
        self._check_split(metric)
        recipe = Recipe(validation_share=self.study.tuning["validation_share"])
        best, tried, values = self.task.arguments[name], list[Arguments](), list[list[float]]()
        for factors in rounds:
            settings = [scaled(best, each) for each in factors]
            trials = [
                self.cells(name, f"{TRIAL}-{number}", recipe, arguments)
                for number, arguments in enumerate(settings, len(tried))
            ]
            yield from trials
            for traces in map(find, trials):
                if traces is None:
                    return
                values.append([np.nan if has_diverged(t) else outcome(t)[metric] for t in traces])
            tried += settings
            chosen = best_trial(np.array(values), metric in self.testbed.higher_is_better)
            best = tried[chosen]
        self.searches[name] = {
            "arguments": np.array([json.dumps(each) for each in tried]),
            "validation": np.array(values),
            "sweep": np.arange(len(tried)) < len(rounds[0]),
            "chosen": np.arange(len(tried)) == chosen,
        }
        yield self.cells(name, TUNED, arguments=best)
        if name == REFERENCE and TUNED_NUDGED in self.task.variants:
            yield self.cells(name, TUNED_NUDGED, Recipe(nudge=True), best)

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
        return {name: training_code(self.task, methods[name]) for name in self.task.arguments}


def task_cells(study: Study, testbed: PlannedTestbed) -> list[TaskCells]:
    prepared = read_json(paths.PREPARED / f"{testbed.tasks[0].prepared.file}.json")
    return [TaskCells(study, testbed, task, prepared) for task in testbed.tasks]
