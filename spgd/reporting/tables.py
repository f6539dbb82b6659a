"""The report's tables, as Markdown."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from spgd.analysis.ablation import cheapest_near_best, grid_table
from spgd.reporting import wording
from spgd.reporting.document.markdown import bold, escape, markdown_table
from spgd.reporting.findings import Findings
from spgd.reporting.numbers import measured, p_value, setting, significant
from spgd.reporting.verdict_tables import SYMBOLS, verdict
from spgd.study.cell import PlannedTask
from spgd.study.metric import metric_of
from spgd.verdicts.paired import FAILURES

Row = dict[str, str]

_STAGNATION = (
    "stagnation_episodes",
    "long_episodes",
    "stagnation_longest",
    "stagnant_steps",
    "plateau_steps",
    "resting_steps",
)
_DIVERGED = (
    "† Seeds that diverged. They keep what they had reached, and their counts include the steps "
    "that followed. In a compared metric they count as in the verdicts: as a score of 0, or ten "
    "times the worst loss or time. Other means are over the other seeds."
)
_GEOMETRIC = (
    "Compared losses and times have geometric means, and after ×/÷, a geometric standard deviation."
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
            escape(f"{found.labels.optimizer(name)}'s ") + Markup(symbol): arguments.get(argument)
            for name, arguments in task.arguments.items()
            for argument, symbol in SYMBOLS.items()
            if name in found.labels.custom
        }
        used: Row = {
            Markup(head): setting(value) for head, value in values.items() if value is not None
        }
        return {"Task": task.name, **used}

    return markdown_table(list(map(row, found.testbed.tasks)), left=1)


def results(found: Findings, columns: Sequence[str]) -> Markup:
    """A row for each task and optimizer, and a column for each metric."""
    unwanted = {
        "acceptance_rate": not found.cells["phases"].any(),
        "train_seconds": (found.cells.groupby("task")["timing"].nunique() > 1).any(),
    }
    columns = [name for name in columns if not unwanted.get(name)]
    rows = [
        {"Task": task, "Optimizer": _with_diverged(found.labels.optimizer(optimizer), cells)}
        | _means(found, cells, columns)
        for (task, optimizer), cells in found.cells.groupby(["task", "optimizer"], sort=False)
    ]
    return markdown_table(rows, left=2, grouped=True, note=_note_on_means(found, columns))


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
    rows = _across(found, lambda cells: _with_diverged(_mean(found, cells, "best_loss"), cells))
    return markdown_table(rows, left=1, note=_note_on_means(found, ["best_loss"]))


def successes(found: Findings) -> Markup:
    def entry(cells: pd.DataFrame) -> str:
        steps = cells["success_step"].dropna()
        median = f" (step {measured(steps.median(), 'success_step')})" if len(steps) else ""
        return _with_diverged(f"{len(steps)}{median}", cells)

    return markdown_table(_across(found, entry), left=1, note=_diverged_note(found))


def paired(found: Findings, columns: Sequence[str]) -> Markup:
    """The comparisons on several metrics of one task, or on one metric of several tasks."""
    shown = found.paired[found.paired["metric"].isin(columns)]
    has_failures = shown[FAILURES].any(axis=None)
    rows = [
        (
            {"Task": row.task}
            if len(found.testbed.tasks) > 1
            else {"Metric": metric_of(row.metric).heading(delta=True)}
        )
        | _comparison(found, row)
        | ({"Failed": wording.failures(row)} if has_failures else {})
        for row in shown.itertuples()
    ]
    notes = {
        "In brackets: what would settle it.": shown["needs"].notna().any(),
        "Failures are the candidate's, and then the baseline's.": has_failures,
        "The noise floor is a difference, also where the effect is a ratio.": (
            (shown["scale"] == "ratio") & shown["noise_floor"].notna()
        ).any(),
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
    return markdown_table(rows, left=0, note=_note_on_means(found, columns))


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
    return {
        "Baseline": found.labels.optimizer(row.baseline),
        "Verdict": verdict(row),
        "Effect": wording.effect(row),
        "Interval": wording.bounds(row),
        "Noise floor": measured(row.noise_floor, row.metric),
        "Wins": f"{row.wins}/{row.n}",
        Markup("Holm's $p$"): p_value(row.p_holm),
    }


def _means(found: Findings, cells: pd.DataFrame, columns: Sequence[str]) -> Row:
    return {metric_of(column).heading(): _mean(found, cells, column) for column in columns}


def _mean(found: Findings, cells: pd.DataFrame, column: str) -> str:
    """Of a compared metric, the mean that the verdicts rest on, with its spread."""
    if column not in found.testbed.compared:
        return measured(cells[column].mean(), column)
    scale, runs = found.counted(cells, column)
    mean = scale.mean(runs.counted)
    text = measured(np.nan if np.isnan(runs.values).all() else mean, column)
    if len(cells) > 1 and not np.isnan(runs.values).all():
        spread = scale.level(runs.counted).std(ddof=1)
        if scale.kind == "ratio" and spread > 0.1:
            text += f" ×/÷ {significant(np.exp(spread), 2)}"
        else:
            text += (
                f" ± {measured(spread * (mean if scale.kind == 'ratio' else 1), column, like=mean)}"
            )
    return f"{text} ({runs.censored.sum()} censored)" if runs.censored.any() else text


def _note_on_means(found: Findings, columns: Sequence[str]) -> str:
    lower = {*columns} & {*found.testbed.compared} - {*found.testbed.higher_is_better}
    return f"{_GEOMETRIC * bool(lower)} {_diverged_note(found)}".strip()


def _with_diverged(text: str, cells: pd.DataFrame) -> str:
    diverged = (cells["status"] == "diverged").sum()
    return f"{text} ({diverged}†)" if diverged else text


def _diverged_note(found: Findings) -> str:
    return _DIVERGED if found.tally("status == 'diverged'") else ""
