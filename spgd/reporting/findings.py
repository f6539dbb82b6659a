"""The facts from which the templates build their sentences."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.analysis.views import TUNED
from spgd.study.cell import PlannedTask
from spgd.study.plan import PlannedTestbed, Study
from spgd.verdicts.family import VERDICTS
from spgd.verdicts.scales import Runs, Scale, count_runs


@dataclass(frozen=True)
class Findings:
    """One testbed, with its rows of cells.csv, paired.csv and curvature.csv, and tuned pairs."""

    study: Study
    testbed: PlannedTestbed
    cells: pd.DataFrame
    paired: pd.DataFrame
    curvature: pd.DataFrame
    tuned: pd.DataFrame
    tuned_cells: pd.DataFrame

    @classmethod
    def of(cls, study: Study, name: str, metrics: Metrics) -> "Findings":
        own = metrics.of(name)
        tuned = own.extra_paired[own.extra_paired["view"] == TUNED]
        tuned_cells = own.extra_cells[own.extra_cells["variant"] == TUNED]
        # Elsewhere the curvature says nothing about being stuck.
        stationary = own.curvature[own.curvature["stationary"] == 1].dropna(subset="label")
        tables = (own.cells, own.paired, stationary, tuned, tuned_cells)
        return cls(study, study.testbeds[name], *tables)

    @property
    def leading_cells(self) -> pd.DataFrame:
        """Those that each task's main verdicts rest on."""
        untuned = self.cells[~self.cells["task"].isin(self.tuned_cells["task"])]
        parts = (self.tuned_cells, untuned.assign(variant=""))
        return pd.concat([each for each in parts if len(each)])

    @property
    def labels(self) -> Labels:
        return Labels.of(self.study)

    def only(self, task: PlannedTask) -> "Findings":
        tables = (self.cells, self.paired, self.curvature, self.tuned, self.tuned_cells)
        own = (table[table["task"] == task.name] for table in tables)
        return Findings(self.study, replace(self.testbed, tasks=[task]), *own)

    def counted(self, cells: pd.DataFrame, metric: str) -> tuple[Scale, Runs]:
        """Some cells of one task, as the verdicts count them."""
        task = self.cells[self.cells["task"] == cells["task"].iloc[0]]
        scale, runs = count_runs(task, self.study.criterion(self.testbed, metric))
        return scale, runs[task.index.isin(cells.index)]

    def argument(self, task: PlannedTask, name: str) -> Any:
        """The value that a setting had in training; None if no built-in optimizer took it."""
        for who, method in self.testbed.methods.items():
            takes = method.takes | (method.base.takes if method.base else {})
            for argument in (each for each in takes if takes[each] == name and not method.custom):
                return task.arguments[who].get(argument)
        return None

    def recipe(self) -> list[str]:
        """In words, whatever differs from plain training."""
        recipe = self.testbed.tasks[0].recipe
        decay = "late linear" if recipe.schedule == "wsd" else recipe.schedule
        words = {
            "batch_size": f"batches of at most {recipe.batch_size}",
            "clip": f"its gradient clipped to norm {recipe.clip or 0:g}",
            "warmup": f"linear warm-up over {100 * recipe.warmup:g}% of the steps",
            "schedule": f"{decay} decay to {100 * recipe.final_lr:g}% of its rate",
        }
        return [text for key, text in words.items() if key in recipe.settings]

    def fact(self, task: PlannedTask, column: str) -> Any:
        """A value from the task's first cell, such as its number of weights."""
        return self.cells.loc[self.cells["task"] == task.name, column].iloc[0]

    def tasks_by_verdict(self, comparisons: pd.DataFrame) -> dict[str, dict[str, list[str]]]:
        """For each baseline, the tasks that have each verdict."""
        tasks: dict[str, dict[str, list[str]]] = {}
        for row in comparisons.itertuples():
            by_verdict = tasks.setdefault(row.baseline, {verdict: [] for verdict in VERDICTS})
            by_verdict[row.verdict].append(row.task)
        return tasks

    def leaders(self, metric: str) -> list[tuple[str, list[str], float]]:
        """Each task's best mean, as the verdicts count it, and who has it."""
        leaders = []
        for task, cells in self.cells.groupby("task", sort=False):
            scale, runs = self.counted(cells, metric)
            counted = pd.Series(runs.counted, cells["optimizer"])
            means = counted.groupby("optimizer", sort=False).agg(scale.mean)
            best = means.max() if scale.sign > 0 else means.min()
            if not np.isnan(runs.values).all():
                leaders.append((task, list(means.index[np.isclose(means, best, 1e-9, 0)]), best))
        return leaders

    def tally(self, query: str) -> dict[str, int]:
        """How many cells of each optimizer match, leaving out the optimizers with none."""
        return self.cells.query(query).groupby("optimizer", sort=False).size().to_dict()

    def point_labels(self, point: str) -> dict[str, int]:
        """How many of the measured points of that kind have each label."""
        return (
            self.curvature.loc[self.curvature["point"] == point, "label"].value_counts().to_dict()
        )

    def stagnation(self) -> dict[str, dict[str, float]]:
        """For each kind, each optimizer's mean number of stagnant steps, unless that is 0."""
        means = self.cells.groupby("optimizer", sort=False)[
            ["plateau_steps", "resting_steps"]
        ].mean()
        return {
            str(kind): own[own >= 0.5].round().astype(int).to_dict() for kind, own in means.items()
        }

    def acceptance(self) -> dict[str, float]:
        """The scoring optimizers' mean acceptance rates, over the cells that did not diverge."""
        rates = self.cells.query("status == 'ok'").groupby("optimizer")["acceptance_rate"].mean()
        return rates.reindex(["spgd", "rpgd"]).dropna().to_dict()
