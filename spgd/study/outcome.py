"""How a cell ended, from its traces. Tuning and the analysis judge by the same rules."""

from typing import Any

import numpy as np

from spgd.store.arrays import Arrays
from spgd.store.results import SCORE

BLOW_UP = 1e4


def outcome(cell: Arrays) -> dict[str, float]:
    """The final loss and scores, which are NaN if the cell diverged, and the best loss."""
    with np.errstate(invalid="ignore"):
        epochs = epoch_means(cell["loss"], int(cell["steps_per_epoch"]))
    final = {"final_loss": epochs[-1]} | {
        name.removeprefix(SCORE): float(trace[-1])
        for name, trace in cell.items()
        if name.startswith(SCORE)
    }
    best = {"best_loss": running_minimum(epochs)[-1]}
    return (dict.fromkeys(final, np.nan) if has_diverged(cell) else final) | best


def milestones(cell: Arrays, settings: dict[str, Any], plateau: bool) -> dict[str, int | None]:
    """When the cell escaped and when it succeeded, on the testbeds that define these."""
    found: dict[str, int | None] = {}
    if plateau:
        step = escape_step(cell.get("data_loss", cell["loss"]), settings["escape_drop"])
        found |= {"escape_step": step, "escaped": int(step is not None)}
    if "success_below" in settings:
        step = first_step(cell["loss"] <= settings["success_below"])
        found |= {"success_step": step, "success": int(step is not None)}
    return found


def escape_step(losses: np.ndarray, drop: float) -> int | None:
    """The first step at which the loss is the share `drop` below its initial value."""
    return first_step(np.isfinite(losses) & (losses <= (1 - drop) * losses[0]))


def first_step(condition: np.ndarray) -> int | None:
    """The first step at which `condition` holds. None means censored: it never did."""
    return int(condition.argmax()) if condition.any() else None


def divergence_steps(losses: np.ndarray) -> np.ndarray:
    """Where a loss overflowed or ended on its way there, the step at which it blew up; else NaN."""
    finite = np.isfinite(losses)
    wild = ~finite | (losses > np.float64(BLOW_UP) * np.maximum(losses[..., :1], 1))
    return np.where(wild[..., -1] | ~finite.all(axis=-1), wild.argmax(axis=-1), np.nan)


def divergence_step(losses: np.ndarray) -> int | None:
    """The same for one cell."""
    return None if np.isnan(step := divergence_steps(losses)) else int(step)


def has_diverged(cell: Arrays) -> bool:
    """Whether its loss blew up, its weights overflowed or a score is NaN. Infinity is a score."""
    scores = [trace[-1] for name, trace in cell.items() if name.startswith(SCORE)]
    finite = cell["finite"] and not np.isnan(scores).any()
    return not finite or divergence_step(cell["loss"]) is not None


def epoch_means(losses: np.ndarray, steps_per_epoch: int) -> np.ndarray:
    """The mean loss of each epoch, counted back from the end. On the full batch, one is a step."""
    complete = losses[len(losses) % steps_per_epoch :]
    return complete.reshape(-1, steps_per_epoch).mean(axis=1, dtype=np.float64)


def running_minimum(losses: np.ndarray) -> np.ndarray:
    """The lowest finite loss so far, along the last axis."""
    return np.fmin.accumulate(np.where(np.isfinite(losses), losses, np.nan), axis=-1)
