"""What is recorded of a stack while it trains."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spgd.store.arrays import Arrays
from spgd.store.results import SCORE
from spgd.testbeds.core.problem import LossAndGradient, Problem
from spgd.training.clock import clock
from spgd.training.devices import wait_for

LIVE_POINTS = 200


class Recorder:
    """Gathers traces on the training device, so that no step waits for the host."""

    def __init__(self, problem: Problem, cells: int) -> None:
        self.problem, self.cells = problem, cells
        self.steps = self.forward_evals = 0
        self.evaluations = np.ones((problem.steps, cells), np.int32)
        """Those of each step, with or without a gradient."""
        self.device = problem.weights[0].device
        names = ["loss", "grad_norm"] + ([] if problem.penalty() is None else ["data_loss"])
        self.curves = {name: problem.weights[0].new_empty(problem.steps, cells) for name in names}
        self.scores: dict[int, dict[str, Tensor]] = {}
        self.path: list[Tensor] = []
        self.seconds, self.started = 0.0, self._now()

    def record_step(self, measured: LossAndGradient, norm: Tensor) -> None:
        step, self.steps = self.steps, self.steps + 1
        self.curves["loss"][step], self.curves["grad_norm"][step] = measured.objective, norm
        if "data_loss" in self.curves:
            self.curves["data_loss"][step] = measured.loss

    def count_forward(self, step: int, count: int) -> None:
        self.evaluations[step] += count
        self.forward_evals += count

    def record_scores(self, step: int, scores: Callable[[], dict[str, Tensor]]) -> None:
        self.seconds += self._now() - self.started
        self.scores[step] = {name: y.reshape(self.cells) for name, y in scores().items()}
        self.started = self._now()

    def record_position(self) -> None:
        self.path.append(self.problem.snapshot())

    def state(self) -> dict[str, Any]:
        return {
            "curves": {name: curve[: self.steps].clone() for name, curve in self.curves.items()},
            "seconds": self.seconds + self._now() - self.started,
            "evaluations": torch.tensor(self.evaluations[: self.steps]),
            **{name: getattr(self, name) for name in ("steps", "forward_evals", "scores", "path")},
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.forward_evals = state["steps"], state["forward_evals"]
        self.evaluations[: self.steps] = state["evaluations"].numpy()
        for name, curve in state["curves"].items():
            self.curves[name][: self.steps] = curve
        self.scores, self.path = state["scores"], [each.to(self.device) for each in state["path"]]
        self.seconds, self.started = state["seconds"], self._now()

    def so_far(self) -> list[list[tuple[str, int, float]]]:
        """Each cell's curves as metric, step and value. Points once given stay as they are."""
        width = math.ceil(self.problem.steps / LIVE_POINTS)
        ends = range(width, self.steps + 1, width)
        series = [(name, step, y) for step, at in self.scores.items() for name, y in at.items()]
        for name, curve in self.curves.items():
            means = curve[: len(ends) * width].view(len(ends), width, self.cells).cpu().mean(dim=1)
            series += [(name, end - 1, y) for end, y in zip(ends, means, strict=True)]
        listed = [(f"live/{name}", step, values.tolist()) for name, step, values in series]
        return [
            [(name, step, y[cell]) for name, step, y in listed if math.isfinite(y[cell])]
            for cell in range(self.cells)
        ]

    def traces(self) -> Arrays:
        problem, counts = self.problem, self.evaluations[: self.steps].T
        finite = [
            weight.isfinite().reshape(self.cells, -1).all(dim=1) for weight in problem.weights
        ]
        tensors = {name: curve[: self.steps].T for name, curve in self.curves.items()}
        tensors["finite"] = torch.stack(finite).all(dim=0)
        for name in self.scores[self.steps]:
            tensors[SCORE + name] = torch.stack(
                [at[name].cpu() for at in self.scores.values()], dim=1
            )
        if self.path:
            tensors["path"] = torch.stack(self.path, dim=1)
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()} | {
            "score_steps": np.tile(list(self.scores), (self.cells, 1)),
            "evaluations": counts.astype(np.min_scalar_type(counts.max())),
            "gradient_evals": counts.sum(axis=1) - self.forward_evals,
            "forward_evals": np.full(self.cells, self.forward_evals),
            "steps_per_epoch": np.full(self.cells, problem.steps_per_epoch),
            "seconds": np.full(self.cells, self.seconds / self.cells),
        }

    def _now(self) -> float:
        wait_for(self.device)
        return clock.now()
