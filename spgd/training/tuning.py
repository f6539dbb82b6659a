"""Choosing an optimizer's settings on validation data, and then training with them.

Half of the trials sweep the learning rate, on a grid that is the same multiples of the configured
rate for every optimizer. The others vary all settings around the best of those.
"""

import json
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from torch.quasirandom import SobolEngine

from spgd.analysis.outcome import has_diverged, outcome
from spgd.errors import UserError
from spgd.running.progress import Report
from spgd.store import results
from spgd.store.arrays import Arrays
from spgd.training.checkpoints import Checkpoints
from spgd.training.job import run_job
from spgd.training.stacks import Job

DECADES_BELOW, DECADES_ABOVE = 1.5, 2.0
_SPLIT = {"train_x", "train_y", "test_x", "test_y"}
Arguments = dict[str, Any]


def tune(
    job: Job, prepared: dict[str, Arrays], report: Report, checkpoints: Checkpoints | None = None
) -> dict[str, Arrays]:
    """For each task that the job tunes, the record of its trials and the tuned traces."""
    search, groups, run = job["tuning"], {}, partial(run_job, checkpoints=checkpoints)
    for done, task in enumerate(search["tasks"]):
        report(done / len(search["tasks"]))
        keys = {task["data"], *(f"{task['data']}/{seed}" for seed in search["trial_seeds"])}
        validation = {
            key: validation_split(prepared[key], search["validation_share"])
            for key in keys & prepared.keys()
        }
        if search["metric"] not in ("final_loss", "best_loss") and any(
            each and not each.keys() >= _SPLIT for each in validation.values()
        ):
            raise UserError(
                f"tuning.tasks: {task['name']} is judged on {search['metric']}, so prepare must "
                f"call its arrays {', '.join(sorted(_SPLIT))}, for tuning to avoid the test data"
            )
        trials = _search(
            task["arguments"], search, _judge(job, task, partial(run, prepared=validation))
        )
        chosen = str(trials["arguments"][trials["chosen"]][0])
        groups[results.group(results.TRIALS, task["name"])] = trials
        runs = [
            task
            | {"name": results.group(variant, task["name"]), "arguments": json.loads(chosen)}
            | {"nudge": variant == results.TUNED_NUDGED}
            for variant in task["variants"]
        ]
        tuned = run(job | {"tasks": runs, "seeds": search["seeds"]}, prepared)[0]
        for name, traces in tuned.items():
            groups[name] = traces | {"arguments": np.array([chosen] * len(search["seeds"]))}
    return groups


def validation_split(arrays: Arrays, share: float) -> Arrays:
    """Drop the test part, and put a share of the training part in its place."""
    if not arrays.keys() >= _SPLIT:
        return arrays
    order = np.random.default_rng(0).permutation(len(arrays["train_y"]))
    held_out, kept = np.split(order, [max(1, int(share * len(order)))])
    parts = {"train": kept, "test": held_out}
    return arrays | {
        f"{part}_{axis}": arrays[f"train_{axis}"][rows]
        for part, rows in parts.items()
        for axis in "xy"
    }


def _judge(
    job: Job, task: dict[str, Any], run: Callable[[Job], Any]
) -> Callable[[list[Arguments]], np.ndarray]:
    """A function from trials to their validation metric, [trial, seed]; NaN if it diverged."""
    metric, seeds = job["tuning"]["metric"], job["tuning"]["trial_seeds"]

    def judge(trials: list[Arguments]) -> np.ndarray:
        tasks = [
            task | {"name": str(n), "arguments": each, "trial": True}
            for n, each in enumerate(trials)
        ]
        runs = run(job | {"tasks": tasks, "seeds": seeds})[0].values()
        cells = (cell for traces in runs for cell in results.cells(traces))
        values = [np.nan if has_diverged(cell) else outcome(cell)[metric] for cell in cells]
        return np.reshape(values, (len(trials), len(seeds)))

    return judge


def _search(
    configured: Arguments, search: dict[str, Any], judge: Callable[[list[Arguments]], np.ndarray]
) -> Arrays:
    sweep = math.ceil(search["trials"] / 2)
    spacing = (DECADES_BELOW + DECADES_ABOVE) / (sweep - 1)
    # Outwards from the configured rate, so that a tie goes to the smaller change.
    notches = sorted(np.arange(sweep) - round(DECADES_BELOW / spacing), key=abs)
    trials = [_scaled(configured, {"lr": 10 ** (spacing * notch)}) for notch in notches]
    values = judge(trials)

    centre, spans = trials[_best(values, search)], {"lr": 10**spacing} | search["spans"]
    points = SobolEngine(len(spans), scramble=True, seed=0).draw(search["trials"] - sweep)
    for point in (2 * points - 1).tolist():
        factors = {
            name: span**power for (name, span), power in zip(spans.items(), point, strict=True)
        }
        trials.append(_scaled(centre, factors))
    values = np.concatenate([values, judge(trials[sweep:])])
    numbers = np.arange(len(trials))
    return {
        "arguments": np.array([json.dumps(each) for each in trials]),
        "validation": values,
        "sweep": numbers < sweep,
        "chosen": numbers == _best(values, search),
    }


def _scaled(arguments: Arguments, factors: dict[str, float]) -> Arguments:
    def scale(value: float, factor: float) -> float:
        if isinstance(value, int):
            return max(1, round(value * factor))
        return value if factor == 1 else float(f"{value * factor:.3g}")

    return arguments | {name: scale(arguments[name], factor) for name, factor in factors.items()}


def _best(values: np.ndarray, search: dict[str, Any]) -> int:
    """The first of the trials with the fewest diverged seeds, and among those the best mean."""
    sign = -1 if search["higher_is_better"] else 1
    # In float32, so that equal accuracies tie in whatever order they were added.
    totals = np.nansum(sign * values, axis=1).astype(np.float32)
    return int(np.lexsort([totals, np.isnan(values).sum(axis=1)])[0])
