"""The tables of verdicts, and of the checks that they are put through."""

from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.analysis.speedups import requested
from spgd.analysis.views import (
    CONFIGURED,
    EQUAL_COMPUTE,
    TUNED,
    controls,
    in_order,
    on_main_metric,
)
from spgd.reporting import wording
from spgd.reporting.document.markdown import bold, markdown_table
from spgd.reporting.numbers import NO_VALUE, gain, measured, setting
from spgd.reporting.speedups import speedup_rows
from spgd.study.metric import metric_of
from spgd.study.plan import Study
from spgd.verdicts.scales import count_runs

Row = dict[str, str]
SYMBOLS = {"lr": r"$\eta$", "amp": "$a$", "n_p": "$n_p$", "iter_p": "$k$"}
_TITLES = {TUNED: "Tuned", CONFIGURED: "Untuned", EQUAL_COMPUTE: "Equal compute"}


def verdict(row: Any) -> str:
    if row.verdict != "undecided":
        return bold(row.verdict)
    return f"undecided ({f'{row.n_needed:,.0f}' if row.n_needed > 0 else 'more'} {row.needs})"


def answer(headlines: pd.DataFrame, labels: Labels) -> Markup:
    """Each testbed's verdict against its strongest baseline."""
    rows = [
        {"Testbed": row.testbed, "Metric": metric_of(row.metric).label}
        | {"Against": labels.optimizer(row.baseline), "Settings": row.tuning}
        | wording.columns(row)
        | {"Verdict": _emphasised(row.verdict)}
        for row in headlines.itertuples()
    ]
    return markdown_table(rows, left=len(rows[0]))


def control_table(study: Study, verdicts: pd.DataFrame) -> Markup:
    """Against the study's baseline, with what became of each control."""
    own = verdicts[(verdicts["baseline"] == study.baseline) & (verdicts["view"] == CONFIGURED)]
    rows = []
    for row in own.itertuples():
        outcomes = controls(study, verdicts, row.testbed)
        floor = gain(row.noise_floor, row.scale, signed=False)
        rows.append(
            {"Testbed": row.testbed, "Untuned": _emphasised(row.verdict)}
            | {"At equal compute": _emphasised(outcomes["equal_compute"])}
            | {"Noise floor": outcomes["noise_floor"] if floor == NO_VALUE else floor}
        )
    return markdown_table(rows, left=4)


def all_verdicts(study: Study, metrics: Metrics, labels: Labels) -> Markup:
    shown = (metrics.verdicts[metrics.verdicts["view"] == view] for view in (TUNED, CONFIGURED))
    tasks = on_main_metric(study, metrics.compared).groupby(["view", "testbed", "baseline"])
    medians = tasks[["correlation", "pairing_gain"]].median()
    rows = [
        {"Testbed": row.testbed, "Baseline": labels.optimizer(row.baseline)}
        | {"Settings": _TITLES[row.view].lower()}
        | wording.columns(row)
        | {"Verdict": verdict(row), "Over": _over(row)}
        | _pairing(*medians.loc[row.view, row.testbed, row.baseline])
        for row in in_order(study, pd.concat(shown)).itertuples()
    ]
    return markdown_table(rows, left=8, grouped=True)


def side_by_side(study: Study, metrics: Metrics, labels: Labels, view: str) -> Markup:
    """Each task's comparisons in one view, beside the same as configured."""
    key = ["testbed", "task", "metric", "baseline"]
    before = {tuple(getattr(row, name) for name in key): row for row in metrics.paired.itertuples()}
    shown = on_main_metric(study, metrics.extra_paired[metrics.extra_paired["view"] == view])
    rows = [
        {"Task": row.task, "Metric": metric_of(row.metric).label}
        | ({"Baseline": labels.optimizer(row.baseline)} if view == TUNED else {})
        | _judged(row, _TITLES[view], "Effect")
        | _judged(before[tuple(getattr(row, name) for name in key)], "As configured", "Effect ")
        | {"Noise floor": measured(row.noise_floor, row.metric, like=row.noise_floor)}
        for row in shown.itertuples()
    ]
    return markdown_table(rows, left=len(rows[0]) - 1, grouped=True)


def speedups(study: Study, table: pd.DataFrame, labels: Labels) -> Markup:
    """Against the strongest baseline, and on a task with a goal of its own against all."""
    asked = table["task"].isin(requested(study, table)["task"])
    rows = speedup_rows(table[asked | (table["strongest"] == 1)], labels)
    return markdown_table(rows, left=len(rows[0]), grouped=True)


def chosen_settings(study: Study, metrics: Metrics, labels: Labels) -> Markup:
    """Where each seed has its own settings, their median."""
    key, rows = ["testbed", "task", "optimizer"], []
    symbols = {name: Markup(symbol) for name, symbol in SYMBOLS.items()}
    spread = metrics.trials.loc[:, "lr":].groupby([metrics.trials[name] for name in key]).nunique()
    varied = list(spread.columns[spread.max() > 1])
    heads = dict.fromkeys(name.removeprefix("base.") for name in varied)
    tuned = metrics.extra_cells[metrics.extra_cells["variant"] == TUNED]
    before, after = (_counted_means(study, cells) for cells in (metrics.cells, tuned))
    for names, chosen in metrics.trials[metrics.trials["chosen"] == 1].groupby(key, sort=False):
        column, settings = chosen["metric"].iloc[0], chosen[varied].dropna(axis=1, how="all")
        # A base's settings share the columns that they have when it runs alone.
        own = {
            name.removeprefix("base."): values.sort_values().iloc[(values.count() - 1) // 2]
            for name, values in settings.items()
        }
        rows.append(
            {"Task": names[1], "Optimizer": labels.optimizer(names[2])}
            | {"Metric": metric_of(column).heading()}
            | {symbols.get(name, name): _tried(own.get(name, np.nan)) for name in heads}
            | {"Validation": measured(chosen["mean"].mean(), column)}
            | {
                "Tuned": measured(after[names], column),
                "As configured": measured(before[names], column),
            }
        )
    return markdown_table(rows, left=3, grouped=True)


def curvature(points: pd.DataFrame, optimizers: list[str], labels: Labels) -> Markup:
    """A row for each task and kind of point. The start is the same for all optimizers."""
    rows = []
    for task, own in points.groupby("task", sort=False):
        for point in ("start", "stagnation", "end"):
            if not (found := own[own["point"] == point].dropna(subset="label")).empty:
                entries = {
                    labels.optimizer(name): _points(found[found["optimizer"].isin([name, "all"])])
                    for name in optimizers
                }
                rows.append({"Task": task, "Point": point} | entries)
    return markdown_table(rows, left=len(rows[0]), grouped=True)


def _tried(value: float | str) -> str:
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    return (
        value.strip('"')
        if isinstance(value, str)
        else NO_VALUE
        if np.isnan(value)
        else setting(value)
    )


def _points(points: pd.DataFrame) -> str:
    if points.empty:
        return NO_VALUE
    names = points["label"]
    if len(points) == 1:
        ends = (f"{points[end].item():.2g}".replace("-", "−") for end in ("smallest", "largest"))
        return f"{names.item()} ({', '.join(ends)})"
    return ", ".join(f"{count} {name}" for name, count in names.value_counts().items())


def _counted_means(study: Study, cells: pd.DataFrame) -> dict[tuple, float]:
    means = {}
    for (testbed, task), own in cells.groupby(["testbed", "task"]):
        scale, runs = count_runs(own, study.criterion(study.testbeds[testbed]))
        for name, places in own.groupby("optimizer").indices.items():
            means[testbed, task, name] = scale.mean(runs.counted[places])
    return means


def _emphasised(outcome: str) -> str:
    return bold(outcome) if outcome in ("better", "worse", "equivalent") else outcome


def _over(row: Any) -> str:
    decided = ", ".join(
        f"{count} {name}"
        for name in ("better", "worse", "equivalent")
        if (count := getattr(row, f"tasks_{name}")) and row.over == "tasks"
    )
    return wording.columns(row)["Over"] + (f": {decided}" if decided else "")


def _pairing(correlation: float, saving: float) -> Row:
    if np.isnan(correlation):
        return {"Correlation": NO_VALUE, "Saving": NO_VALUE}
    times = "> 1,000" if saving > 1000 else f"{saving:,.{int(saving < 10)}f}"
    return {"Correlation": f"{correlation:z.2f}".replace("-", "−"), "Saving": f"{times}×"}


def _judged(row: Any, verdict_head: str, effect_head: str) -> Row:
    effect = f"{wording.effect(row)} {wording.bounds(row)}".removesuffix(f" {NO_VALUE}")
    failed = "" if (failures := wording.failures(row)) == "none" else f", {failures}"
    return {verdict_head: verdict(row), effect_head: effect + failed}
