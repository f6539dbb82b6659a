"""metrics/cells.csv: a row for each cell."""

from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis import diagnostics
from spgd.store.arrays import Arrays
from spgd.study.cell import PlannedTask
from spgd.study.outcome import divergence_step
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.sequential import judged_columns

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
    "test_share",
    "looks",
    "success_below",
    "test_loss",
    "timing",
    "plateau_steps",
    "resting_steps",
    "diverged_step",
]


def cells_table(study: Study, variant: str = "") -> pd.DataFrame:
    rows = pd.DataFrame(
        {"testbed": testbed.name, "task": run.task.name, "optimizer": run.optimizer}
        | cell_metrics(testbed, run.task, cell)
        | {name: run.provenance.get(name) for name in ("device", "precision", "torch")}
        for testbed in study.testbeds.values()
        for run in testbed.runs(variant=variant)
        for cell in run.cells()
    )
    return rows.reindex(columns=list(dict.fromkeys([*COLUMNS, *rows.columns])))


def extra_cells_table(study: Study) -> pd.DataFrame:
    """The same for the controls, the tuned runs and those at other budgets."""
    tables = {variant: cells_table(study, variant) for variant in study.variants}
    return pd.concat(tables, names=["variant"]).reset_index("variant")


def rows_of(table: pd.DataFrame, testbed: str) -> pd.DataFrame:
    return table[table["testbed"] == testbed]


def cell_metrics(testbed: PlannedTestbed, task: PlannedTask, cell: Arrays) -> dict[str, Any]:
    episodes = diagnostics.stagnation_episodes(cell["grad_norm"], testbed.settings["eps"])
    gradient_evals = int(cell["gradient_evals"])
    counts = ("phases", "accepted", "forward_evals", "weights", "train_size", "test_size")
    judged, losses = judged_columns(testbed, task, cell), cell["loss"]
    stuck_until = len(losses) if judged.get("escaped") == 0 else judged.get("escape_step", 0)
    stagnant = cell["grad_norm"] < testbed.settings["eps"]
    plateau = diagnostics.plateau_steps(stagnant, losses, stuck_until)
    # Where only its last weights or scores overflowed, that is the end.
    failed_at = divergence_step(losses) if judged["status"] == "diverged" else np.nan
    return {
        **judged,
        "plateau_steps": plateau,
        "resting_steps": episodes.sum() - plateau,
        "diverged_step": len(losses) if failed_at is None else failed_at,
        "stagnation_episodes": len(episodes),
        "stagnation_longest": episodes.max(initial=0),
        "stagnant_steps": episodes.sum(),
        "long_episodes": (episodes >= diagnostics.LONG_EPISODE).sum(),
        **{name: int(cell[name]) for name in counts},
        "acceptance_rate": cell["accepted"] / cell["phases"] if cell["phases"] else np.nan,
        "gradient_evals": gradient_evals,
        "evaluations": gradient_evals + int(cell["forward_evals"]),
        "train_seconds": float(f"{cell['seconds']:.3g}"),
        "timing": str(cell["timing"]) if "timing" in cell else None,
    }
