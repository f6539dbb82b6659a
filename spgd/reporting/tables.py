"""The report's tables, as Markdown."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from spgd.analysis.ablation import cheapest_near_best, grid_table
from spgd.reporting.document.markdown import bold, escape, markdown_table
from spgd.reporting.findings import Findings
from spgd.reporting.numbers import interval, measured, p_value, paired_delta, setting
from spgd.reporting.verdict_tables import verdict
from spgd.study.cell import PlannedTask
from spgd.study.metric import metric_of

Row = dict[str, str]

MAX_LISTED_SEEDS = 5
_STAGNATION = ("stagnation_episodes", "long_episodes", "stagnation_longest", "stagnant_steps")
_DIVERGED = (
    "† Seeds that diverged. They keep what they had reached, and their counts include the steps "
    "that followed. They have no final value, so a mean of final values is over the other seeds."
)


def setup(found: Findings) -> Markup:
    """The sizes and hyperparameters that each task really ran with."""

    def row(task: PlannedTask) -> Row:
        values = {
            "Training size": found.fact(task, "train_size") or None,
            "Test size": found.fact(task, "test_size") or None,
            "Weights": found.fact(task, "weights"),
            "Steps": found.fact(task, "steps"),
            r"$\eta$": found.argument(task, "lr"),
            r"Adam's $\eta$": found.argument(task, "adam_lr"),
            "$a$": found.argument(task, "amp"),
            "$n_p$": found.argument(task, "n_p"),
            "$k$": found.argument(task, "iter_p"),
        }
        values |= {
            escape(f"{found.labels.optimizer(name)}'s ") + Markup(r"$\eta$"): arguments.get("lr")
            for name, arguments in task.arguments.items()
            if name in found.labels.custom
        }
        used: Row = {
            Markup(head): setting(value) for head, value in values.items() if value is not None
        }
        return {"Task": task.name, **used}

    return markdown_table(list(map(row, found.testbed.tasks)), left=1)


def results(found: Findings, columns: Sequence[str]) -> Markup:
    """A row for each task and optimizer, and a column for each metric."""
    columns = [name for name in columns if name != "acceptance_rate" or found.cells["phases"].any()]
    rows = [
        {"Task": task, "Optimizer": _with_diverged(found.labels.optimizer(optimizer), cells)}
        | _means(found, cells, columns)
        for (task, optimizer), cells in found.cells.groupby(["task", "optimizer"], sort=False)
    ]
    return markdown_table(rows, left=2, grouped=True, note=_diverged_note(found))


def stagnation(found: Findings) -> Markup:
    rows = [
        {
            "Task": task,
            "Optimizer": found.labels.optimizer(optimizer),
            "Runs with any": f"{(cells['stagnant_steps'] > 0).sum()}/{len(cells)}",
        }
        | _means(found, cells, _STAGNATION)
        for (task, optimizer), cells in found.cells.groupby(["task", "optimizer"], sort=False)
        if cells["stagnant_steps"].any()
    ]
    return markdown_table(rows, left=2, grouped=True)


def best_values(found: Findings) -> Markup:
    rows = _across(found, lambda cells: _with_diverged(_mean(cells, "best_loss", True), cells))
    return markdown_table(rows, left=1, note=_diverged_note(found))


def successes(found: Findings) -> Markup:
    def entry(cells: pd.DataFrame) -> str:
        steps = cells["success_step"].dropna()
        median = f" (step {measured(steps.median(), 'success_step')})" if len(steps) else ""
        return _with_diverged(f"{len(steps)}{median}", cells)

    return markdown_table(_across(found, entry), left=1, note=_diverged_note(found))


def paired(found: Findings, columns: Sequence[str]) -> Markup:
    """The comparisons on several metrics of one task, or on one metric of several tasks."""
    shown = found.paired[found.paired["metric"].isin(columns)]
    rows = [
        (
            {"Task": row.task}
            if len(found.testbed.tasks) > 1
            else {"Metric": metric_of(row.metric).heading(delta=True)}
        )
        | _comparison(found, row)
        for row in shown.itertuples()
    ]
    notes = {
        "In brackets: about how many seeds would settle it.": shown["n_needed"].notna().any(),
        "† Pairs in which a run diverged.": shown["diverged"].any(),
        "* A median, by the sign test.": (shown["test"] == "sign").any(),
    }
    note = " ".join(text for text, applies in notes.items() if applies)
    return markdown_table(rows, left=3, grouped=True, note=note)


def ablation(found: Findings) -> Markup:
    grid = grid_table(found.testbed, found.cells)
    cheapest = cheapest_near_best(grid)
    columns = ["test_accuracy", "final_loss", "acceptance_rate", "evaluations", "train_seconds"]
    rows: list[Row] = []
    for task, cells in found.cells.groupby("task", sort=False):
        row: Row = {
            Markup("$n_p$"): setting(grid.loc[task, "n_p"]),
            Markup("$k$"): _with_diverged(setting(grid.loc[task, "iter_p"]), cells),
            **_means(found, cells, columns),
        }
        rows.append({head: bold(text) for head, text in row.items()} if task == cheapest else row)
    return markdown_table(rows, left=0, note=_diverged_note(found))


def _across(found: Findings, entry: Callable[[pd.DataFrame], str]) -> list[Row]:
    """A row for each task and a column for each optimizer."""
    return [
        {"Task": task}
        | {
            found.labels.optimizer(name): entry(own)
            for name, own in cells.groupby("optimizer", sort=False)
        }
        for task, cells in found.cells.groupby("task", sort=False)
    ]


def _comparison(found: Findings, row: Any) -> Row:
    deltas = np.array(json.loads(row.deltas), dtype=float)
    delta = partial(paired_delta, row=row)

    return {
        "Baseline": found.labels.optimizer(row.baseline)
        + (f" ({row.diverged}†)" if row.diverged else ""),
        "Verdict": verdict(row),
        "Delta": delta(row.effect) + ("*" if row.test == "sign" else ""),
        "95% interval": interval(row.ci_low, row.ci_high, delta),
        "Noise floor": measured(row.noise_floor, row.metric),
        "Wins": f"{row.wins}/{row.n}",
        Markup("Holm's $p$"): p_value(row.p_holm),
        **({"Each seed": ", ".join(map(delta, deltas))} if row.n <= MAX_LISTED_SEEDS else {}),
    }


def _means(found: Findings, cells: pd.DataFrame, columns: Sequence[str]) -> Row:
    return {
        metric_of(column).heading(): _mean(cells, column, column in found.testbed.compared)
        for column in columns
    }


def _mean(cells: pd.DataFrame, column: str, spread: bool) -> str:
    values = cells[column].dropna()
    text = measured(values.mean(), column)
    if spread and len(values) > 1:
        text += f" ± {measured(values.std(), column, like=values.mean())}"
    if column == "escape_step" and (censored := (cells["escaped"] == 0).sum()):
        text += f" ({censored} censored)"
    return text


def _with_diverged(text: str, cells: pd.DataFrame) -> str:
    diverged = (cells["status"] == "diverged").sum()
    return f"{text} ({diverged}†)" if diverged else text


def _diverged_note(found: Findings) -> str:
    return _DIVERGED if found.tally("status == 'diverged'") else ""
