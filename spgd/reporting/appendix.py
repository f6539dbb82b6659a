"""The tables that let a reader repeat a study, or check it seed by seed."""

import platform
from importlib.metadata import version

import pandas as pd
from markupsafe import Markup

from spgd.analysis.labels import Labels
from spgd.analysis.metrics import Metrics
from spgd.reporting.document.markdown import markdown_table
from spgd.reporting.findings import Findings
from spgd.reporting.numbers import measured, setting
from spgd.study.plan import Study

MAX_LISTED_SEEDS = 20


def software(study: Study) -> list[str]:
    """spgd and PyTorch as they trained the runs, and the rest as they are here."""
    made_by = [run.provenance for testbed in study.testbeds.values() for run in testbed.runs()]
    trained = {
        label: " and ".join(sorted({each[name] for each in made_by if each.get(name)}))
        for name, label in (("spgd", "spgd"), ("torch", "PyTorch"))
    }
    others = {name: version(name) for name in ("NumPy", "SciPy", "scikit-learn")}
    versions = trained | others | {"Python": platform.python_version()}
    return [f"{name} {number}" for name, number in versions.items() if number]


def per_seed(found: Findings) -> Markup | None:
    """The main metric of each run that the verdicts rest on, unless they are too many to print."""
    cells, metric = found.leading_cells, found.testbed.compared[0]
    if cells["seed"].nunique() > MAX_LISTED_SEEDS:
        return None

    def value(cell: dict) -> str:
        if cell["status"] == "diverged":
            return "diverged"
        return "censored" if pd.isna(cell[metric]) else measured(cell[metric], metric)

    rows: dict[tuple[str, int], dict[str, str]] = {}
    for cell in cells.to_dict("records"):
        names = {
            "Task": cell["task"] + " (tuned)" * bool(cell["variant"]),
            "Seed": str(cell["seed"]),
        }
        row = rows.setdefault((cell["task"], cell["seed"]), names)
        row[found.labels.optimizer(cell["optimizer"])] = value(cell)
    return markdown_table(list(rows.values()), left=1, grouped=True)


def search_ranges(metrics: Metrics, labels: Labels) -> Markup:
    """Those that the trials did cover, since a search may go past its first range."""
    rows = []
    for (task, optimizer), trials in metrics.trials.groupby(["task", "optimizer"], sort=False):
        settings = (values.dropna() for _, values in trials.loc[:, "lr":].items())
        ranges = [f"{each.name} {_range(each)}" for each in settings if each.nunique() > 1]
        name = labels.optimizer(optimizer)
        rows.append({"Task": task, "Optimizer": name, "Searched": "; ".join(ranges) or "nothing"})
    return markdown_table(rows, left=3, grouped=True)


def _range(values: pd.Series) -> str:
    if values.dtype.kind in "if":
        return f"{setting(values.min())} to {setting(values.max())}"
    return " or ".join(sorted({str(each).strip('"') for each in values}))
