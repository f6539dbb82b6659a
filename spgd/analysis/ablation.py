"""The ablation grid: what each setting achieves and what it costs."""

import pandas as pd

from spgd.study.plan import PlannedTestbed

TOLERANCE = 0.01


def grid_table(testbed: PlannedTestbed, cells: pd.DataFrame) -> pd.DataFrame:
    """A row of means for each setting. One with a diverged seed has no accuracy or loss."""
    columns = ["test_accuracy", "final_loss", "evaluations", "train_seconds"]
    means = cells.groupby("task")[columns].agg(lambda values: values.mean(skipna=False))
    settings = {task.name: task.arguments[testbed.optimizers[0]] for task in testbed.tasks}
    return pd.DataFrame.from_dict(settings, orient="index")[["n_p", "iter_p"]].join(means)


def cheapest_near_best(grid: pd.DataFrame) -> str | None:
    """The task with the fewest evaluations among those within 1% of the best accuracy."""
    near_best = grid[grid["test_accuracy"] >= (1 - TOLERANCE) * grid["test_accuracy"].max()]
    ranked = near_best.sort_values(["evaluations", "test_accuracy"], ascending=[True, False])
    return None if ranked.empty else ranked.index[0]
