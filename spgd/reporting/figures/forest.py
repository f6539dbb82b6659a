"""The forest plot: every testbed's verdicts on one scale."""

import json
import textwrap
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.analysis.views import CONFIGURED, EQUAL_COMPUTE, TUNED, in_order
from spgd.reporting.figures.style import NOISE, add_legend, marker, panels, plain
from spgd.study.plan import Study

COLOURS = {"better": "#0072B2", "worse": "#D55E00", "equivalent": "#009E73", "undecided": "#666666"}
MARGIN = "#DDF0E8"
VIEWS = {TUNED: ("^", "tuned"), CONFIGURED: ("o", "untuned"), EQUAL_COMPUTE: ("s", "equal compute")}
EDGE = 170


def forest(study: Study, metrics: Metrics) -> Figure | None:
    verdicts, label = metrics.verdicts, Labels.of(study).optimizer
    if verdicts.empty:
        return None
    verdicts = in_order(
        study, verdicts.sort_values("view", key=lambda v: v != TUNED, kind="stable")
    )
    return draw_forest(verdicts.assign(name=verdicts["testbed"]), study.candidate, label)


def draw_forest(verdicts: pd.DataFrame, candidate: str, label: Callable[[str], str]) -> Figure:
    """A panel for each baseline, with a line for each `name` that holds any views."""
    names, by_baseline = list(verdicts["name"].unique()), verdicts.groupby("baseline", sort=False)
    figure, (row,) = panels(1, len(by_baseline), 0.85 + 0.29 * len(names), sharex=True, sharey=True)
    room = 72 - max(len(shortened(name)) for name in names)  # In letters, for all titles.
    for (baseline, rows), axes in zip(by_baseline, row, strict=True):
        for name, views in rows.groupby("name", sort=False):
            height = 0.8 / len(views)
            for place, view in enumerate(views.itertuples()):
                _entry(axes, names.index(name) - 0.4 + (place + 0.5) * height, height, view)
        _frame(axes, names)
        title = textwrap.fill(f"Against {shortened(label(baseline))}", max(7, room // len(row)))
        axes.set_title(title, parse_math=False)
    is_rate = verdicts["scale"] == "rate"
    unit = "points" if is_rate.all() else "points of a rate, or %" if is_rate.any() else "%"
    figure.supxlabel(f"{plain(label(candidate))}'s gain ({unit})", fontsize=8)
    views = {*verdicts.get("view", ())}
    shown = [marker(*look, ms=4, fillstyle="none") for view, look in VIEWS.items() if view in views]
    tasks = [marker("|", "one task", ms=4)] if (verdicts["task_gains"] != "[]").any() else []
    noise = [Patch(color=NOISE, label="noise floor")] * bool(verdicts["noise_floor"].notna().any())
    add_legend(figure, [*shown, *tasks, Patch(color=MARGIN, label="margin"), *noise])
    dots = [marker("o", verdict, colour, ms=4) for verdict, colour in COLOURS.items()]
    figure.legend(handles=dots, loc="outside right center", handletextpad=0, borderaxespad=0)
    return figure


def _entry(axes: Axes, y: float, height: float, row: Any) -> None:
    for half_width, colour, share in ((row.margin, MARGIN, 1), (row.noise_floor, NOISE, 0.7)):
        axes.barh(y, 200 * half_width, share * height, -100 * half_width, color=colour, linewidth=0)
    colour, tasks = COLOURS[row.verdict], 100 * np.array(json.loads(row.task_gains))
    gain, *interval = np.clip(100 * np.array([row.gain, row.gain_low, row.gain_high]), -EDGE, EDGE)
    axes.plot(tasks, [y] * len(tasks), "|", color="black", ms=3, mew=0.5, zorder=3)
    axes.plot(interval, [y, y], color=colour, linewidth=1.1)
    face = "white" if row.verdict == "undecided" else colour
    symbol = VIEWS[getattr(row, "view", CONFIGURED)][0]
    axes.plot(gain, y, symbol, color=colour, mfc=face, mew=0.8, ms=3.8, zorder=4)


def shortened(name: str, most: int = 30) -> str:
    """In the middle, since long names tend to differ at their ends."""
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-most // 2 :]}"


def _frame(axes: Axes, names: list[str]) -> None:
    axes.axvline(0, color="black", linewidth=0.5)
    axes.set_xscale("symlog", linthresh=1, linscale=0.8)
    ticks = [-100, -10, -1, 0, 1, 10, 100]
    axes.set_xticks(ticks, ["−100", "", "−1", "", "1", "", "100"])
    axes.set_yticks(range(len(names)), list(map(shortened, names)), parse_math=False)
    axes.set_yticks(np.arange(len(names) + 1) - 0.5, minor=True)
    axes.set(xlim=(-EDGE, EDGE), ylim=(len(names) - 0.5, -0.5))
    axes.grid(visible=False, axis="y")
    axes.grid(visible=True, axis="y", which="minor")
    axes.tick_params(axis="y", which="both", length=0)
