"""The one training loop, for every testbed and optimizer."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgd.errors import Stopped, UserError
from spgd.optim.streams import stream_seed
from spgd.store.arrays import Arrays
from spgd.store.checkpoints import Checkpoint
from spgd.testbeds.core.problem import LossAndGradient, Problem, flatten
from spgd.training import devices
from spgd.training.cuda_graph import CudaGraph
from spgd.training.drivers import Driver
from spgd.training.recorder import Recorder

SCORE_POINTS = 50
PROGRESS_POINTS = 100


def train(
    driver: Driver,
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
    problem, cells = driver.problem, len(seeds)
    recorder, stop = Recorder(driver, cells), stop or problem.steps
    epochs = math.ceil(problem.steps / problem.steps_per_epoch)
    score_every = math.ceil(epochs / SCORE_POINTS) * problem.steps_per_epoch
    report_every = math.ceil(epochs / PROGRESS_POINTS) if problem.stacked else 1
    measure: Callable[[Any], tuple[LossAndGradient, Tensor]] = partial(_gradient_and_norm, problem)
    if problem.replayable and devices.records_graphs(recorder.device):
        measure = CudaGraph(measure)

    def evaluate(step: int, batch: Any) -> LossAndGradient:
        measured, norm = measure(batch)
        if step == 0 and measured.objective.numel() != cells:
            raise UserError(
                f"{type(problem).__name__}.loss must return a value for each of its {cells} seeds, "
                f"not a tensor of shape {tuple(measured.objective.shape)}"
            )
        recorder.gradient_evals += 1
        if step == recorder.steps:  # An optimizer may ask again within the step.
            recorder.record_step(measured, norm)
            watch(step)
        return measured

    batches = enumerate(problem.batches())
    if checkpoint and (saved := checkpoint.load()):
        recorder.restore(saved["recorder"])
        next(islice(batches, recorder.steps, recorder.steps), None)
        driver.restore(saved["driver"])
        print(f"{checkpoint.cells[0].task.name} goes on from step {recorder.steps:,}.", flush=True)
    else:
        recorder.record_scores(0)
    for step, batch in batches:
        if path_every and step % path_every == 0:
            recorder.record_position()
        if not problem.pure:
            # Dropout draws from the global generator, which an optimizer may have used.
            devices.seed_globally(stream_seed(seeds[0], "dropout", step), recorder.device)
        driver.step(partial(evaluate, step, batch), batch)
        if (done := step + 1) % score_every == 0 or done == stop:
            recorder.record_scores(done)
        if done % report_every == 0:
            report(done / problem.steps)
        if done == stop:
            break
        if checkpoint and checkpoint.due:
            resumable = driver.resumable
            state = {"driver": driver.state(), "recorder": recorder.state()} if resumable else None
            checkpoint.save(state, recorder.so_far())
            if checkpoint.stopping():
                raise Stopped
    else:
        raise UserError(f"{type(problem).__name__}.batches must yield self.steps batches")
    if path_every:
        recorder.record_position()
    return recorder.traces() | _counters(driver.optimizer, cells)


def _gradient_and_norm(problem: Problem, batch: Any) -> tuple[LossAndGradient, Tensor]:
    """The gradient in the shape of the optimizer's tensors, and its norm for each cell."""
    objective, loss, gradients = measured = problem.loss_and_gradient(batch)
    if not problem.stacked:
        return measured, torch.nn.utils.get_total_norm(gradients)
    flat = flatten(gradients)
    return LossAndGradient(objective, loss, [flat]), torch.linalg.vector_norm(flat, dim=1)


def _counters(optimizer: torch.optim.Optimizer, cells: int) -> Arrays:
    return {
        name: np.full(cells, getattr(optimizer, name, 0))
        for name in ("phases", "accepted", "forward_evals")
    }
