"""What `spgd sweep` prints and draws: each testbed's effect against the swept value."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy
from tabulate import tabulate

from spgd import paths
from spgd.analysis.views import CONFIGURED, TUNED
from spgd.errors import UserError
from spgd.reporting import wording
from spgd.reporting.figures.style import add_legend, marker, plain, save, task_panels
from spgd.store.tables import write_table
from spgd.study.metric import metric_of

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")


def swept_verdicts(
    verdicts: pd.DataFrame, keys: list[str], against: str | None, tuned: bool
) -> pd.DataFrame:
    """A testbed keeps one baseline along the sweep: the one that is most often its strongest."""
    rows = verdicts[verdicts["view"] == (TUNED if tuned else CONFIGURED)]
    strongest = rows[rows["strongest"] == 1].groupby("testbed")["baseline"]
    usual = strongest.agg(lambda names: names.mode().iloc[0])
    chosen = rows[rows["baseline"] == (against or rows["testbed"].map(usual))]
    if chosen.empty:
        known = ", ".join(rows["baseline"].unique()) or "none"
        raise UserError(f"these experiments have no such verdicts; their baselines: {known}")
    place = {name: number for number, name in enumerate(chosen["testbed"].unique())}

    def order(column: pd.Series) -> pd.Series:
        if column.name == "testbed":
            return column.map(place)
        return column if column.dtype.kind in "if" else column.astype(str)

    return chosen.sort_values(["testbed", *keys[::-1]], key=order)


def sweep_text(verdicts: pd.DataFrame, keys: list[str]) -> str:
    rows = [
        {"Testbed": row.testbed, **values, "Against": row.baseline} | wording.columns(row)
        for row, values in zip(
            verdicts.itertuples(), verdicts[keys].to_dict("records"), strict=True
        )
    ]
    return tabulate(rows, headers="keys", disable_numparse=True)


def write_sweep(verdicts: pd.DataFrame, keys: list[str]) -> Path:
    stem = paths.SWEEPS / "--".join(re.sub(r"\W", "-", key) for key in keys)
    first = ["experiment", *keys]
    write_table(stem.with_suffix(".csv"), verdicts[[*first, *verdicts.columns.drop(first)]], 6)
    by_testbed = verdicts.groupby("testbed", sort=False)
    lines = list(verdicts[keys[1]].unique()) if keys[1:] else [None]
    figure, all_axes = task_panels(len(by_testbed), 3, 2)
    for (_, own), axes in zip(by_testbed, all_axes, strict=True):
        _draw(axes, own, keys, lines)
    named = [
        marker("o", plain(f"{keys[1]} = {value}"), _COLOURS[number % len(_COLOURS)], ms=4)
        for number, value in enumerate(lines if keys[1:] else [])
    ]
    add_legend(figure, [*named, marker("o", "undecided", ms=4, mfc="white")])
    save(figure, stem)
    return stem.with_suffix(".png")


def _draw(axes: Axes, rows: pd.DataFrame, keys: list[str], lines: list) -> None:
    values = rows[keys[0]]
    ticks = values.drop_duplicates()
    is_number = values.dtype.kind in "if"
    places = values if is_number else values.map({value: n for n, value in enumerate(ticks)})
    for number, value in enumerate(lines):
        own = rows if value is None else rows[rows[keys[1]] == value]
        colour, x = _COLOURS[number % len(_COLOURS)], places[own.index]
        # Side by side, so that no interval hides another.
        shift = 3 * (number - (len(lines) - 1) / 2)
        moved = offset_copy(axes.transData, axes.figure, shift, units="points")  # type: ignore[arg-type]
        gain, low, high = (100 * own[name] for name in ("gain", "gain_low", "gain_high"))
        ends = np.concatenate([gain, low, high])
        axes.update_datalim(np.c_[np.tile(x, 3), ends][np.isfinite(ends)])
        axes.plot(x, gain, color=colour, linewidth=0.8 * is_number, transform=moved)
        axes.vlines(x, low, high, color=colour, linewidth=1, transform=moved)
        faces = np.where(own["verdict"] == "undecided", "white", colour)
        axes.scatter(x, gain, 16, faces, edgecolors=colour, zorder=3, transform=moved)
    if is_number and 0 < 10 * ticks.min() <= ticks.max():
        axes.set_xscale("log")
    axes.axhline(0, color="black", linewidth=0.6)
    axes.margins(0.1)
    names = [f"{each:g}" if is_number else str(each) for each in ticks]
    axes.set_xticks(places[ticks.index], names, parse_math=False)
    axes.minorticks_off()
    row = next(rows.itertuples())
    tuning = "tuned" if row.view == TUNED else "untuned"
    axes.set_title(f"{row.testbed}: against {row.baseline}, {tuning}", parse_math=False)
    axes.set_xlabel(keys[0], parse_math=False)
    unit = "points" if row.scale == "rate" else "%"
    axes.set_ylabel(f"Improvement in {metric_of(row.metric).label} ({unit})", parse_math=False)
