"""Figures of the checks at equal compute and with tuning, with a panel for each task."""

from matplotlib.figure import Figure

from spgd.analysis.curves import BEST
from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.reporting.figures.curves import add_curve_legend, draw_curves
from spgd.reporting.figures.style import add_legend, legend_lines, line_style, marker, task_panels
from spgd.study.cell import LONGER
from spgd.study.metric import metric_of
from spgd.study.plan import Study


def costs(study: Study, metrics: Metrics) -> Figure | None:
    longer = [(bed, run) for bed in study.testbeds.values() for run in bed.runs(variant=LONGER)]
    if not longer:
        return None
    labels = Labels.of(study)
    figure, all_axes = task_panels(len(longer), 4, 1.35)
    names: dict[str, None] = {}
    for (testbed, extended), axes in zip(longer, all_axes, strict=True):
        runs = [
            extended if run.optimizer == extended.optimizer else run
            for run in testbed.runs(extended.task)
        ]
        names |= dict.fromkeys(testbed.optimizers)
        draw_curves(axes, labels, runs, BEST if BEST in testbed.compared else "loss", cost=True)
        low, high = axes.dataLim.intervaly
        if high > 30 * low >= 0:
            axes.set_yscale("symlog", linthresh=max(low, 1e-2 * min(high, 1)), linscale=0.7)
            axes.set_ylim(0.9 * low, 1.2 * high)
        axes.set(xlabel="", ylabel="")
        axes.set_title(extended.task.name, parse_math=False)
        axes.locator_params(axis="x", nbins=3)
    figure.supxlabel("Evaluations", fontsize=8)
    figure.supylabel("Training loss", fontsize=8)
    add_curve_legend(figure, labels, list(names))
    return figure


def sensitivity(study: Study, metrics: Metrics) -> Figure | None:
    if metrics.trials.empty:
        return None
    by_task = metrics.trials.groupby(["testbed", "task"], sort=False)
    labels = Labels.of(study)
    figure, all_axes = task_panels(len(by_task), 3, 1.9)
    for ((_, task), trials), axes in zip(by_task, all_axes, strict=True):
        axes.set_title(task, parse_math=False)
        metric = metric_of(trials["metric"].iloc[0])
        for optimizer, own in trials.groupby("optimizer", sort=False):
            style, own = line_style(labels, optimizer), own.assign(y=metric.scale * own["mean"])
            # Where each seed has a search, a rate that few of them tried would say little.
            rates, searches = own[own["round"] == 1].groupby("lr")["y"], own["chosen"].sum()
            axes.plot(
                rates.mean(skipna=False)[rates.size() >= searches / 2], marker=".", ms=3, **style
            )
            for rows, symbol, size in ((own["trial"] == 0, "o", 5), (own["chosen"] == 1, "*", 8)):
                fill = "none" if symbol == "o" else "full"
                look = {"color": style["color"], "ms": size, "fillstyle": fill, "mew": 0.6}
                axes.plot(own["lr"][rows].median(), own["y"][rows].mean(), symbol, zorder=4, **look)
        axes.set(
            xscale="log",
            xlabel="Learning rate",
            ylabel=metric.heading().replace("Test", "Validation"),
        )
        axes.set_xlim(trials["lr"].min() / 2, trials["lr"].max() * 2)
        if 0 < 30 * trials["mean"].min() < trials["mean"].max():
            axes.set_yscale("log")
    marks = [marker("o", "configured", fillstyle="none", ms=5), marker("*", "chosen", ms=8)]
    add_legend(figure, [*legend_lines(labels, metrics.trials["optimizer"].unique()), *marks])
    return figure
