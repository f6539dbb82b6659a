"""The tables of verdicts, and of the checks that they are put through."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from spgd.analysis.metrics import Metrics
from spgd.analysis.paired import headline
from spgd.analysis.views import CONFIGURED, EQUAL_COMPUTE, TUNED
from spgd.reporting.document.markdown import bold, markdown_table
from spgd.reporting.labels import Labels
from spgd.reporting.numbers import NO_VALUE, gain, interval, measured, paired_delta, setting
from spgd.study.metric import metric_of
from spgd.study.plan import Study

Row = dict[str, str]
_CHECKS = {EQUAL_COMPUTE: "Equal compute", TUNED: "Tuned"}


def verdict(row: Any, unit: str = "seeds") -> str:
    if row.verdict != "undecided":
        return bold(row.verdict)
    return "undecided" + ("" if np.isnan(row.n_needed) else f" ({row.n_needed:,.0f} {unit})")


def answer(verdicts: pd.DataFrame, baseline: str) -> Markup:
    """The first page's table: each testbed's verdict against the main baseline."""
    own = verdicts[verdicts["baseline"] == baseline]
    views = {(row.view, row.testbed): row for row in own.itertuples()}
    rows = [
        {"Testbed": row.testbed, "Metric": metric_of(row.metric).label}
        | _pooled(row)
        | {
            title: _checked(views.get((view, row.testbed)), row)
            for view, title in _CHECKS.items()
            if (own["view"] == view).any()
        }
        for row in own[own["view"] == CONFIGURED].itertuples()
    ]
    return markdown_table(rows, left=len(rows[0]))


def all_verdicts(study: Study, metrics: Metrics, labels: Labels) -> Markup:
    main = metrics.verdicts[metrics.verdicts["view"] == CONFIGURED]
    tasks = headline(study, metrics.paired).groupby(["testbed", "baseline"])
    medians = tasks[["correlation", "pairing_gain"]].median()
    rows = [
        {"Testbed": row.testbed, "Baseline": labels.optimizer(row.baseline)}
        | _pooled(row)
        | {"Noise floor": gain(row.noise_floor, row.metric, signed=False)}
        | _pairing(*medians.loc[row.testbed, row.baseline])
        for row in main.itertuples()
    ]
    return markdown_table(rows, left=4, grouped=True)


def side_by_side(study: Study, metrics: Metrics, labels: Labels, view: str) -> Markup:
    """Each task's comparisons in one view, beside the same as configured."""
    key = ["testbed", "task", "metric", "baseline"]
    before = {tuple(getattr(row, name) for name in key): row for row in metrics.paired.itertuples()}
    shown = headline(study, metrics.extra_paired[metrics.extra_paired["view"] == view])
    rows = [
        {"Task": row.task, "Metric": metric_of(row.metric).heading(delta=True)}
        | ({"Baseline": labels.optimizer(row.baseline)} if view == TUNED else {})
        | _delta(before[tuple(getattr(row, name) for name in key)], "As configured", "Delta")
        | _delta(row, _CHECKS[view], "Delta ")
        | {"Noise floor": measured(row.noise_floor, row.metric, like=row.noise_floor)}
        for row in shown.itertuples()
    ]
    return markdown_table(rows, left=len(rows[0]) - 1, grouped=True)


def chosen_settings(metrics: Metrics, labels: Labels) -> Markup:
    tuned = metrics.extra_cells[metrics.extra_cells["variant"] == TUNED]
    key, rows = ["testbed", "task", "optimizer"], []
    before, after = (cells.groupby(key) for cells in (metrics.cells, tuned))
    symbols = {"lr": r"$\eta$", "amp": "$a$", "n_p": "$n_p$", "iter_p": "$k$"}
    symbols = {name: Markup(symbol) for name, symbol in symbols.items()}
    spread = metrics.trials.loc[:, "lr":].groupby([metrics.trials[name] for name in key]).nunique()
    varied = list(spread.columns[spread.max() > 1])
    heads = dict.fromkeys(name.removeprefix("base.") for name in varied)
    for _, row in metrics.trials[metrics.trials["chosen"] == 1].iterrows():
        column = row["metric"]
        means = (
            side.get_group(tuple(row[key]))[column].mean(skipna=False) for side in (before, after)
        )
        # A base's settings share the columns that they have when it runs alone.
        own = {name.removeprefix("base."): y for name, y in row[varied].dropna().items()}
        values = {symbols.get(name, name): own.get(name, np.nan) for name in heads}
        rows.append(
            {"Task": row["task"], "Optimizer": labels.optimizer(row["optimizer"])}
            | {"Metric": metric_of(column).heading()}
            | {head: _tried(y) for head, y in values.items()}
            | {"Validation": measured(row["mean"], column)}
            | dict(
                zip(("As configured", "Tuned"), (measured(y, column) for y in means), strict=True)
            )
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
    names = points["label"] + np.where(points["stationary"], "", "*")
    if len(points) == 1:
        ends = (f"{points[end].item():.2g}".replace("-", "−") for end in ("smallest", "largest"))
        return f"{names.item()} ({', '.join(ends)})"
    return ", ".join(f"{count} {name}" for name, count in names.value_counts().items())


def _pooled(row: Any) -> Row:
    spell = partial(gain, column=row.metric)
    decided = [
        f"{count} {name}"
        for name in ("better", "worse", "equivalent")
        if (count := getattr(row, f"tasks_{name}")) and row.over == "tasks"
    ]
    return {
        "Over": f"{row.n} {row.over if row.n > 1 else 'seed'}"
        + (f": {', '.join(decided)}" if decided else ""),
        "Verdict": verdict(row, row.over),
        "Gain": spell(row.gain),
        "95% interval": interval(row.gain_low, row.gain_high, partial(spell, unit=False)),
    }


def _checked(row: Any, configured: Any) -> str:
    if row is None:
        return NO_VALUE
    tasks, of = (each.n if each.over == "tasks" else 1 for each in (row, configured))
    text = row.verdict if row.verdict == "undecided" else bold(row.verdict)
    return text if tasks == of else Markup(f"{text} ({tasks} of {of} tasks)")


def _pairing(correlation: float, saving: float) -> Row:
    if np.isnan(correlation):
        return {"Correlation": NO_VALUE, "Saving": NO_VALUE}
    times = "> 1,000" if saving > 1000 else f"{saving:,.{int(saving < 10)}f}"
    return {"Correlation": f"{correlation:z.2f}".replace("-", "−"), "Saving": f"{times}×"}


def _delta(row: Any, verdict_head: str, delta_head: str) -> Row:
    spell = partial(paired_delta, row=row)
    effect = f"{spell(row.effect)} {interval(row.ci_low, row.ci_high, spell)}"
    return {verdict_head: verdict(row), delta_head: effect.removesuffix(f" {NO_VALUE}")}
