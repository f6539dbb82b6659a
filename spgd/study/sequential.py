"""Adding seeds in rounds, until a testbed's main verdicts are decided."""

from itertools import count, islice
from typing import Any

from spgd.store.arrays import Arrays
from spgd.study.cell import TUNED, Cell, PlannedTask
from spgd.study.outcome import has_diverged, milestones, outcome
from spgd.study.plan import PlannedTestbed, Study

SECOND_ROUND = 10
"""The fewest seeds with which a verdict can be `equivalent`."""


def more_seeds(seeds: list[int], most: int | None) -> list[list[int]]:
    """Those that each round adds. It doubles them, and a short last round joins the one before."""
    taken, rounds, total = set(seeds), [], len(seeds)
    unused = (seed for seed in count() if seed not in taken)
    while most and total < most:
        size = max(2 * total, SECOND_ROUND)
        size = most if 1.5 * size > most else size
        rounds.append(list(islice(unused, size - total)))
        total = size
    return rounds


def judged_columns(testbed: PlannedTestbed, task: PlannedTask, cell: Arrays) -> dict[str, Any]:
    """The part of a cell's row that verdicts rest on."""
    train, test = int(cell["train_size"]), int(cell["test_size"])
    return {
        "seed": int(cell["seed"]),
        "status": "diverged" if has_diverged(cell) else "ok",
        **outcome(cell),
        **milestones(cell, testbed.settings, testbed.starts_on_plateau),
        "steps": len(cell["loss"]),
        "test_share": test / (train + test) if task.resplit and train and test else None,
        "looks": 1 + len(testbed.more_seeds),
        "success_below": testbed.settings.get("success_below"),
    }


def is_decided(study: Study, testbed: PlannedTestbed, results: list[tuple[Cell, Arrays]]) -> bool:
    """Whether every comparison on the main metric is. Of a tuned task, the tuned ones count."""
    # Imported here, so that training without `max_seeds` needs neither pandas nor SciPy.
    import pandas as pd

    from spgd.verdicts.paired import comparisons, paired_rows

    cells = pd.DataFrame(
        {"testbed": testbed.name, "task": cell.task.name, "optimizer": cell.optimizer.name}
        | {"variant": cell.variant, **judged_columns(testbed, cell.task, traces)}
        for cell, traces in results
    )
    tuned = {task.name for task in testbed.tasks if TUNED in task.variants}
    return all(
        row["verdict"] != "undecided"
        for variant, own in cells.groupby("variant")
        for row in paired_rows(list(comparisons(own, study.candidate, study.criterion(testbed))))
        if (variant == TUNED) == (row["task"] in tuned)
    )
