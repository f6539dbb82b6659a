"""The one training loop, for every testbed and optimizer."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgd.errors import Stopped, UserError
from spgd.optim.perturbed import PerturbedDescent
from spgd.optim.scoring import restoring
from spgd.store.arrays import Arrays
from spgd.store.checkpoints import Checkpoint
from spgd.study.recipe import Recipe
from spgd.testbeds.core.problem import Problem
from spgd.training.averaging import (
    REFRESH_BATCHES,
    evaluation_switch,
    refresh_statistics,
    running_norms,
)
from spgd.training.batches import batches
from spgd.training.devices import seed_globally, without_atomics
from spgd.training.drivers import Driver
from spgd.training.evaluator import Evaluator
from spgd.training.recorder import Recorder
from spgd.training.resuming import driver_state, restore_driver
from spgd.training.schedule import scheduled

FEWEST_SCORES, MOST_SCORES = 8, 50
PROGRESS_POINTS = 100


def train(
    driver: Driver,
    recipe: Recipe,
    seeds: list[int],
    path_every: int | None = None,
    report: Callable[[float], None] = lambda done: None,
    checkpoint: Checkpoint | None = None,
    watch: Callable[[int], None] = lambda step: None,
    stop: int | None = None,
) -> Arrays:
    """Train all of a problem's cells, and return their traces with the cells along axis 0.

    `report` is told from time to time what share of the steps is done. `watch` is called at
    each step, while the weights are those that its gradient was taken at. With `stop`, it ends
    after that many steps, which are the same as those of the whole run.
    """
    problem, stop = driver.problem, stop or driver.problem.steps
    steps = enumerate(batches(problem, seeds, recipe.batch_size))
    recorder = Recorder(problem, len(seeds))
    evaluator = Evaluator(recorder, seeds[0], driver.flat, recipe.clip, watch)
    score_every = problem.steps if recipe.validation_share else _score_interval(problem)
    report_every = math.ceil(problem.steps / PROGRESS_POINTS) if problem.stacked else 1
    refreshes = running_norms(problem) and evaluation_switch(driver.optimizers[0])
    recent = deque[Any](maxlen=REFRESH_BATCHES if refreshes else 1)

    # The gradients that suit a graph are known to use none.
    with without_atomics(recorder.device, driver.second_order or not problem.replayable):
        if checkpoint and (saved := checkpoint.load()):
            recorder.restore(saved["recorder"])
            recent.extend(batch for _, batch in islice(steps, recorder.steps))
            restore_driver(driver, saved["driver"])
            print(
                f"{checkpoint.cells[0].task.name} goes on from step {recorder.steps:,}.", flush=True
            )
        else:
            recorder.record_scores(0, lambda: _scores(driver, recent))
        for step, batch in steps:
            if path_every and step % path_every == 0:
                recorder.record_position()
            recent.append(batch)
            evaluator.begin(step, batch)
            if recipe.is_scheduled:
                with scheduled(driver.optimizers, recipe, step, problem.steps):
                    driver.step(evaluator)
            else:
                driver.step(evaluator)
            if (done := step + 1) % score_every == 0 or done == stop:
                recorder.record_scores(done, lambda: _scores(driver, recent))
            if done % report_every == 0:
                report(done / problem.steps)
            if done == stop:
                break
            if checkpoint and checkpoint.due:
                state = driver_state(driver)
                checkpoint.save(
                    state and {"driver": state, "recorder": recorder.state()}, recorder.so_far()
                )
                if checkpoint.stopping():
                    raise Stopped
        else:
            raise UserError(f"{type(problem).__name__}.batches must yield self.steps batches")
    if path_every:
        recorder.record_position()
    return recorder.traces() | _phases(driver, len(seeds))


def _score_interval(problem: Problem) -> int:
    """In steps: whole epochs, unless that would give too few points for a curve."""
    if (epochs := problem.steps / problem.steps_per_epoch) < FEWEST_SCORES:
        return math.ceil(problem.steps / FEWEST_SCORES)
    return math.ceil(epochs / MOST_SCORES) * problem.steps_per_epoch


@torch.no_grad()
def _scores(driver: Driver, recent: Sequence[Any]) -> dict[str, Tensor]:
    """Before the first step, no optimizer has averaged weights."""
    problem = driver.problem
    if not problem.pure:  # Test examples may be augmented, and must be so alike for all.
        seed_globally(0, problem.weights[0].device)
    with ExitStack() as stack:
        moved = stack.enter_context(driver.evaluation_weights()) if recent else False
        if moved and running_norms(problem):
            stack.enter_context(restoring(problem.weights, problem.modules()))
            refresh_statistics(problem, recent)
        stack.enter_context(problem.eval_mode())
        return {name: torch.as_tensor(y).clone() for name, y in problem.scores().items()}


def _phases(driver: Driver, cells: int) -> Arrays:
    optimizer = driver.optimizers[0]
    return {
        name: np.full(
            cells, getattr(optimizer, name) if isinstance(optimizer, PerturbedDescent) else 0
        )
        for name in ("phases", "accepted")
    }
