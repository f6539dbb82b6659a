"""metrics/cells.csv: a row for each cell."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis import diagnostics
from spgd.store.arrays import Arrays
from spgd.store.files import write_text
from spgd.study.cell import VARIANTS
from spgd.study.outcome import first_step, has_diverged, outcome
from spgd.study.plan import PlannedTestbed, Study

KEY = ["testbed", "task", "optimizer", "seed"]
COLUMNS = [
    *KEY,
    "status",
    "final_loss",
    "best_loss",
    "test_accuracy",
    "train_mse",
    "test_rmse",
    "escape_step",
    "stagnation_episodes",
    "stagnation_longest",
    "stagnant_steps",
    "phases",
    "accepted",
    "gradient_evals",
    "forward_evals",
    "train_seconds",
    "escaped",
    "success",
    "success_step",
    "long_episodes",
    "acceptance_rate",
    "evaluations",
    "train_accuracy",
    "distance",
    "dual_objective",
    "duality_gap",
    "weights",
    "train_size",
    "test_size",
    "device",
    "precision",
    "steps",
    "torch",
]


def cells_table(study: Study, variant: str = "") -> pd.DataFrame:
    rows = pd.DataFrame(
        {"testbed": testbed.name, "task": run.task.name, "optimizer": run.optimizer}
        | cell_metrics(testbed, cell)
        | {name: run.provenance.get(name) for name in ("device", "precision", "torch")}
        for testbed in study.testbeds.values()
        for run in testbed.runs(variant=variant)
        for cell in run.cells()
    )
    return rows.reindex(columns=list(dict.fromkeys([*COLUMNS, *rows.columns])))


def extra_cells_table(study: Study) -> pd.DataFrame:
    """The same for the controls and the tuned runs."""
    tables = {variant: cells_table(study, variant) for variant in VARIANTS}
    return pd.concat(tables, names=["variant"]).reset_index("variant")


def rows_of(table: pd.DataFrame, testbed: str) -> pd.DataFrame:
    return table[table["testbed"] == testbed]


def read_table(path: Path) -> pd.DataFrame:
    """Read one of our CSV files, in which only an empty field is a missing value."""
    names = dict.fromkeys(["testbed", "task", "optimizer", "candidate", "baseline", "torch"], str)
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], dtype=names)
    return table.replace({"task": "^'"}, {"task": ""}, regex=True)


def write_table(path: Path, table: pd.DataFrame, digits: int = 10) -> None:
    # A spreadsheet would take such a name for a formula.
    table = table.replace({"task": "^(['=+@-])"}, {"task": r"'\1"}, regex=True)
    write_text(path, table.to_csv(index=False, float_format=f"%.{digits}g", lineterminator="\n"))


def cell_metrics(testbed: PlannedTestbed, cell: Arrays) -> dict[str, Any]:
    episodes = diagnostics.stagnation_episodes(cell["grad_norm"], testbed.settings["eps"])
    gradient_evals = int(cell["gradient_evals"])
    counts = ("seed", "phases", "accepted", "forward_evals", "weights", "train_size", "test_size")
    return {
        "status": "diverged" if has_diverged(cell) else "ok",
        **outcome(cell),
        **_milestones(testbed, cell),
        "stagnation_episodes": len(episodes),
        "stagnation_longest": episodes.max(initial=0),
        "stagnant_steps": episodes.sum(),
        "long_episodes": (episodes >= diagnostics.LONG_EPISODE).sum(),
        **{name: int(cell[name]) for name in counts},
        "acceptance_rate": cell["accepted"] / cell["phases"] if cell["phases"] else np.nan,
        "steps": len(cell["loss"]),
        "gradient_evals": gradient_evals,
        "evaluations": gradient_evals + int(cell["forward_evals"]),
        "train_seconds": float(f"{cell['seconds']:.3g}"),
    }


def _milestones(testbed: PlannedTestbed, cell: Arrays) -> dict[str, int | None]:
    """When the cell escaped and when it succeeded, on the testbeds that define these."""
    milestones: dict[str, int | None] = {}
    if testbed.starts_on_plateau:
        losses = cell.get("data_loss", cell["loss"])
        step = diagnostics.escape_step(losses, testbed.settings["escape_drop"])
        milestones |= {"escape_step": step, "escaped": int(step is not None)}
    if "success_below" in testbed.settings:
        step = first_step(cell["loss"] <= testbed.settings["success_below"])
        milestones |= {"success_step": step, "success": int(step is not None)}
    return milestones
