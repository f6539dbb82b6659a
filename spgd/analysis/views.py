"""The three ways in which the candidate is compared: as configured, at equal compute, and tuned."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.cells import KEY, rows_of
from spgd.study.cell import LONGER, NUDGED, VARIANTS
from spgd.study.metric import Criterion
from spgd.study.plan import Study
from spgd.verdicts import paired, pooled

CONFIGURED, EQUAL_COMPUTE, TUNED = "configured", "equal-compute", "tuned"
_TWIN = "nudged baseline"


def compare_views(
    study: Study, cells: pd.DataFrame, extra: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The comparisons by task and the verdicts by testbed, each with a column for the view."""
    nudged, longer, tuned, tuned_nudged = (extra[extra["variant"] == v] for v in VARIANTS)
    noise = _beside(nudged.assign(optimizer=_TWIN), cells, study.baseline)
    views = {
        CONFIGURED: (cells, noise),
        EQUAL_COMPUTE: (_in_evaluations(study, _beside(longer, cells, study.candidate)), noise),
        TUNED: (tuned, _beside(tuned_nudged.assign(optimizer=_TWIN), tuned, study.baseline)),
    }
    by_task, by_testbed = [], []
    for (view, tables), (name, testbed) in product(views.items(), study.testbeds.items()):
        own, own_noise = (rows_of(table, name) for table in tables)
        for metric in testbed.compared:
            family = _family(own, own_noise, study.candidate, study.criterion(testbed, metric))
            by_task += (rows := [row | {"view": view} for row in paired.paired_rows(family)])
            if metric == testbed.compared[0]:
                by_testbed += [row | {"view": view} for row in pooled.pooled_rows(family, rows)]
    verdicts = pd.DataFrame(by_testbed, columns=["view", *pooled.COLUMNS])
    is_headline = _leads(verdicts, ["testbed"]) & (verdicts["strongest"] == 1)
    return (
        pd.DataFrame(by_task, columns=["view", *paired.COLUMNS]),
        verdicts.assign(headline=is_headline.astype(int)),
    )


def on_main_metric(study: Study, compared: pd.DataFrame) -> pd.DataFrame:
    first = {name: testbed.compared[0] for name, testbed in study.testbeds.items()}
    return compared[compared["metric"] == compared["testbed"].map(first)]


def leading(study: Study, compared: pd.DataFrame) -> pd.DataFrame:
    """Each task's comparisons on the main metric: the tuned ones, or else as configured."""
    main = on_main_metric(study, compared)
    return in_order(study, main[_leads(main, ["testbed", "task"])])


def headlines(study: Study, verdicts: pd.DataFrame) -> pd.DataFrame:
    """A row for each testbed, with a column that says in words whether it was tuned."""

    def tuning(row: Any) -> str:
        tasks, of = row.n if row.over == "tasks" else 1, len(study.testbeds[row.testbed].tasks)
        if row.view != TUNED:
            return "untuned"
        return "tuned" if tasks == of else f"tuned, {tasks} of {of} tasks"

    rows = in_order(study, verdicts[verdicts["headline"] == 1])
    return rows.assign(tuning=list(map(tuning, rows.itertuples())))


def controls(study: Study, verdicts: pd.DataFrame, testbed: str) -> dict[str, str]:
    """What became of each control on a testbed that has verdicts, also if it did not run."""
    own, tasks = rows_of(verdicts, testbed), study.testbeds[testbed].tasks
    longer = own.loc[own["view"] == EQUAL_COMPUTE, "verdict"]
    asked = {variant for task in tasks for variant in task.variants}
    return {
        "equal_compute": next(iter(longer), "not needed" if LONGER in asked else "off"),
        "noise_floor": "measured"
        if own["noise_floor"].notna().any()
        else "no finished run"
        if NUDGED in asked
        else "off",
    }


def in_order(study: Study, table: pd.DataFrame) -> pd.DataFrame:
    places = {name: place for place, name in enumerate(study.testbeds)}
    return table.sort_values("testbed", key=lambda names: names.map(places), kind="stable")


def _leads(table: pd.DataFrame, subject: list[str]) -> pd.Series:
    is_tuned = table["view"] == TUNED
    has_tuned = is_tuned.groupby([table[name] for name in subject]).transform("any").astype(bool)
    return is_tuned | ((table["view"] == CONFIGURED) & ~has_tuned)


def _family(
    cells: pd.DataFrame, noise: pd.DataFrame, candidate: str, criterion: Criterion
) -> list[paired.Comparison]:
    floors = {
        each.names["task"]: np.sqrt(np.mean(each.pairs.gains[each.pairs.finished] ** 2))
        for each in paired.comparisons(noise, _TWIN, criterion)
        if each.pairs.finished.any()
    }
    return [
        replace(each, noise=floors.get(each.names["task"], np.nan))
        for each in paired.comparisons(cells, candidate, criterion)
    ]


def _beside(variant: pd.DataFrame, cells: pd.DataFrame, optimizer: str) -> pd.DataFrame:
    """A variant's cells, with those of one optimizer on the same tasks."""
    tasks = variant[["testbed", "task"]].drop_duplicates()
    return pd.concat([variant, cells[cells["optimizer"] == optimizer].merge(tasks)])


def _in_evaluations(study: Study, cells: pd.DataFrame) -> pd.DataFrame:
    """At equal compute, time is counted in evaluations rather than in steps."""
    counts = {
        (name, run.task.name, run.optimizer, seed): made
        for name, testbed in study.testbeds.items()
        if testbed.starts_on_plateau
        # The baseline's longer run takes the place of its ordinary one.
        for run in (*testbed.runs(), *testbed.runs(variant=LONGER))
        for seed, made in zip(run.traces["seed"], run.evaluations, strict=True)
    }
    escapes = [
        step if np.isnan(step) else counts[*key][int(step) + 1] - 1
        for *key, step in cells[[*KEY, "escape_step"]].itertuples(index=False)
    ]
    return cells.assign(escape_step=escapes, steps=cells["evaluations"])
