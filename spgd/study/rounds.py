"""From the plan to its cells.

Some cells follow from the results of others: how long the baseline trains at equal compute, and
which settings tuning tries next. So a task's cells become known in rounds, as results come in.
"""

import json
from collections import defaultdict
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
    Optimizer,
    PlannedTask,
    at_budget,
    training_code,
)
from spgd.study.outcome import has_diverged, milestones, outcome
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.recipe import Recipe
from spgd.study.tuning import Search
from spgd.training.data import parts
from spgd.training.stacks import MOST_INSTANCES

Find = Callable[[list[Cell]], list[Arrays] | None]
"""The traces of those cells, if all have been trained."""


@dataclass
class Tuner:
    """A search in progress, on one set of seeds."""

    search: Search
    rounds: Iterator[list[Arguments]]
    seeds: list[int]
    trials: list[list[Cell]] = field(default_factory=list)
    discarded: list[list[Cell]] = field(default_factory=list)
    """Runs on the whole training part that diverged, although their trials had not."""


@dataclass(frozen=True)
class TaskCells:
    study: Study
    testbed: PlannedTestbed
    task: PlannedTask
    prepared: dict[str, Any]
    """The index of its prepared file."""
    tuners: dict[tuple[str, int | None], Tuner] = field(default_factory=dict)
    """By optimizer, and by seed unless all share one. Clear it if results that they saw change."""
    made: dict[str, list[Cell]] = field(default_factory=dict)
    """Each round asks for the same cells again, and their keys take long to compute."""

    def runs(self, find: Find, seeds: list[int]) -> Iterator[list[Cell]]:
        """The cells that are known so far, as a list over seeds for each optimizer and variant."""
        variants, baseline = self.task.variants, self.study.baseline
        for name in self.task.arguments:
            yield (configured := self.cells(name, seeds))
            yield from self._at_budgets(configured)
        if NUDGED in variants:
            yield self.cells(baseline, seeds, NUDGED, nudge=True)
        if LONGER in variants and (horizon := self._equal_compute(find, seeds)):
            yield self.cells(baseline, seeds, LONGER, horizon=horizon)
        for name in self.task.arguments if TUNED in variants else ():
            tuned, trials = self._tuned(name, find, seeds), defaultdict[int, list[Cell]](list)
            for tuner in self._tuners(name, seeds).values():
                for number, cells in enumerate(tuner.trials + tuner.discarded):
                    trials[number] += cells
            yield from trials.values()
            if tuned:
                yield tuned
                yield from self._at_budgets(tuned)
            if tuned and name == baseline and TUNED_NUDGED in variants:
                recipe = replace(self.task.recipe, nudge=True)
                yield [replace(cell, variant=TUNED_NUDGED, recipe=recipe) for cell in tuned]

    def judged_runs(self, find: Find, seeds: list[int]) -> list[list[Cell] | None]:
        """Those that are not controls or trials. None stands for one that is not known yet."""
        names = self.task.arguments
        tuned = [self._tuned(name, find, seeds) for name in names if TUNED in self.task.variants]
        return [*(self.cells(name, seeds) for name in names), *tuned]

    def cells(
        self,
        name: str,
        seeds: list[int] | None = None,
        variant: str = "",
        arguments: Arguments | None = None,
        **changes: Any,
    ) -> list[Cell]:
        """One for each seed, by default the configured ones, with those changes to the recipe."""
        if (asked := repr([name, seeds, variant, arguments, changes])) in self.made:
            return self.made[asked]
        task, testbed, recipe = self.task, self.testbed, replace(self.task.recipe, **changes)
        optimizer = replace(testbed.methods[name], arguments=arguments or task.arguments[name])
        shown, width = bool(task.problem and not variant), self._width(optimizer, variant, recipe)
        self.made[asked] = [
            Cell(
                task=task,
                optimizer=optimizer,
                recipe=recipe,
                seed=seed,
                variant=variant,
                data=self._data(seed),
                width=width,
                size=self._stacking["size"],
                memory=max(task.memory, self._stacking.get("memory", 0)),
                code=self._code[name],
                torch=self.study.torch,
                keep_path=shown and place == 0 and bool(task.path_every),
                keep_weights=shown and place < self.study.curvature_seeds,
            )
            for place, seed in enumerate(seeds or testbed.settings["seeds"])
        ]
        return self.made[asked]

    def search(self, name: str, seeds: list[int]) -> Arrays:
        """The record of an optimizer's trials, one search after another."""
        records = [
            {
                "arguments": [json.dumps(each) for each in search.tried],
                "validation": search.values,
                "sweep": (numbers := np.arange(len(search.tried))) < search.sweep,
                "chosen": numbers == search.best,
                "trial": numbers,
            }
            | ({} if seed is None else {"seed": np.full(len(numbers), seed)})
            for seed, search in ((s, t.search) for s, t in self._tuners(name, seeds).items())
        ]
        return {column: np.concatenate([each[column] for each in records]) for column in records[0]}

    def _width(self, optimizer: Optimizer, variant: str, recipe: Recipe) -> int:
        # An instance that evaluates again could disturb the other seeds, unless the loss is pure.
        pure = self.task.pure or self._stacking.get("pure")
        limits = {"none": 1, "seeds": MOST_INSTANCES if pure else 1}
        width = self._stacking["width"]
        if variant.startswith(TRIAL) and self.testbed.trial_seeds:  # No more will ever join them.
            width = min(width, len(self.testbed.trial_seeds))
        if recipe.validation_share and "row_groups" in self._shapes:
            return 1  # Whole groups are held out, so each seed has another number of rows.
        return min(width, limits.get(optimizer.stacking, width))

    @property
    def _stacking(self) -> dict[str, Any]:
        task = self.task
        return self.prepared["tasks"][task.name] if task.problem else {"size": 0, "width": 1}

    def _at_budgets(self, run: list[Cell]) -> Iterator[list[Cell]]:
        """The same cells, trained for fewer or more steps."""
        for budget in self.task.budgets if run[0].variant == self.task.leading else ():
            if (variant := at_budget(self.task.leading, budget)) != self.task.leading:
                recipe = replace(self.task.recipe, budget=budget)
                yield [
                    replace(c, variant=variant, recipe=recipe, keep_path=False, keep_weights=False)
                    for c in run
                ]

    def _equal_compute(self, find: Find, seeds: list[int]) -> int | None:
        """The steps in which the baseline makes the candidate's evaluations, if those are more."""
        names = (self.study.candidate, self.study.baseline)
        ours, theirs = (find(self.cells(name, seeds)) for name in names)
        if not (ours and theirs):
            return None
        # Means, since seeds differ if an optimizer decides how often to evaluate.
        costs = [np.mean([t["evaluations"].sum() for t in side]) for side in (ours, theirs)]
        steps = len(theirs[0]["loss"])
        return horizon if (horizon := round(steps * costs[0] / costs[1])) > steps else None

    def _tuned(self, name: str, find: Find, seeds: list[int]) -> list[Cell] | None:
        """The cells with the best settings, once the searches for all seeds are complete."""
        tuners = self._tuners(name, seeds)
        best = {seed: self._advance(name, tuner, find) for seed, tuner in tuners.items()}
        if None in best.values():
            return None
        return [
            cell
            for seed, arguments in best.items()
            for cell in self.cells(name, seeds if seed is None else [seed], TUNED, arguments)
        ]

    def _tuners(self, name: str, seeds: list[int]) -> dict[int | None, Tuner]:
        shared, higher = self.testbed.trial_seeds, self.study.criterion(self.testbed).sign > 0
        owners: list[int | None] = [None] if shared else [*seeds]
        for seed in (seed for seed in owners if (name, seed) not in self.tuners):
            method, budget = self.testbed.methods[name], self.study.tuning["trials"]
            search = Search(method, self.task.arguments[name], budget, higher)
            self.tuners[name, seed] = Tuner(
                search, search.rounds(), shared if seed is None else [seed]
            )
        return {seed: self.tuners[name, seed] for seed in owners}

    def _advance(self, name: str, tuner: Tuner, find: Find) -> Arguments | None:
        """Go as far as the results allow, and return the best settings if that is the end."""
        search, share = tuner.search, self._validation_share
        while True:
            for traces in map(find, tuner.trials[len(search.values) :]):
                if traces is None:
                    return None
                search.values.append(list(map(self._main_metric, traces)))
                search.losses.append(np.array([outcome(t)["final_loss"] for t in traces]).mean())
            if (settings := next(tuner.rounds, None)) is None:
                return self._best(name, tuner, find)
            tuner.trials += [
                self.cells(name, tuner.seeds, f"{TRIAL}-{number}", each, validation_share=share)
                for number, each in enumerate(settings, len(tuner.trials))
            ]

    def _best(self, name: str, tuner: Tuner, find: Find) -> Arguments:
        """One seed's trial can survive too high a rate by luck, so fall back as anyone would."""
        search = tuner.search
        while not self.testbed.trial_seeds and not np.isnan(search.values[search.best][0]):
            variant = f"{TRIAL}-{len(tuner.trials + tuner.discarded)}"
            cells = self.cells(name, tuner.seeds, variant, search.tried[search.best])
            if not any(map(has_diverged, find(cells) or [])):
                break
            tuner.discarded.append(cells)
            search.values[search.best] = [np.nan]
        return search.tried[search.best]

    def _main_metric(self, traces: Arrays) -> float:
        testbed = self.testbed
        values = outcome(traces) | milestones(traces, testbed.settings, testbed.starts_on_plateau)
        value = values[testbed.compared[0]]
        return np.nan if has_diverged(traces) else np.inf if value is None else value

    @cached_property
    def _validation_share(self) -> float | None:
        if (validation := self.testbed.validation) == "none":
            return None
        names = self._shapes
        train, val, test = (parts(names, part) for part in ("train", "val", "test"))
        if test and test <= (val or (train if validation == "random" else set())):
            return self.study.tuning["validation_share"]
        wanted = " and ".join(f"val_{name}" for name in sorted(test))
        source = (
            "have datasets return a validation set too"
            if "sample_digest" in names
            else f"have prepare return {wanted}"
        )
        remedy = (
            f"{source}, split off as the test part is; or if that is random "
            "rows, set independent_rows = True"
            if test
            else "have prepare name its arrays train_…, val_… and test_…; or if seeds share no "
            "test data, set fresh_data = True"
        )
        raise UserError(
            f"tuning.tasks: {self.task.name} is judged on {self.testbed.compared[0]}, and has no "
            f"validation part to tune on; {remedy} in its Settings"
        )

    @property
    def _shapes(self) -> dict[str, list[int]]:
        return self._data(self.testbed.settings["seeds"][0]).shapes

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
