"""The mechanism that PGD, RPGD and SPGD share: when to perturb, what is drawn, what is kept."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import Optimizer, ParamsT
from torch.optim.sgd import sgd

from spgd.optim.candidates import NOISES, Candidates, RedrawnCandidates, StackedCandidates
from spgd.optim.scoring import Closure, traceless

Seed = int | Sequence[int] | None


class PerturbedDescent(Optimizer):
    """Plain gradient descent, with a perturbation phase before every `iter_p`-th step.

    Args:
        params: The weights, or groups of them with their own `lr` and `amp`.
        lr: Step size of the gradient step.
        amp: Size of the offsets: each coordinate's has variance `amp² / 3`.
        iter_p: Steps between phases. Steps count from 0, and step 0 has no phase.
        n_p: Candidates drawn in a phase.
        noise: `"uniform"` or `"gaussian"`.
        seed: Seeds the optimizer's own random streams; by default `torch.initial_seed()`.
            A sequence declares that axis 0 of every weight, and of the loss, runs over that
            many independent models (cells). Each then draws and decides for itself.
    """

    def __init__(
        self, params: ParamsT, lr: float, amp: float, iter_p: int, n_p: int, noise: str, seed: Seed
    ) -> None:
        for name, count in (("iter_p", iter_p), ("n_p", n_p)):
            if not isinstance(count, int) or count < 1:
                raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
        if noise not in NOISES:
            raise ValueError(f"noise must be one of {', '.join(NOISES)}, not {noise!r}")
        seed = torch.initial_seed() if seed is None else seed
        seed = [int(each) for each in seed] if isinstance(seed, Sequence) else int(seed)
        schedule = {"iter_p": iter_p, "n_p": n_p, "noise": noise, "seed": seed}
        super().__init__(params, {"lr": lr, "amp": amp, **schedule})

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        for name in ("lr", "amp"):
            if not 0 <= group[name] < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {group[name]!r}")
        for name in ("iter_p", "n_p", "noise", "seed"):
            if group[name] != self.defaults[name]:
                raise ValueError(f"{name} holds for the whole optimizer; a group cannot set it")
        super().add_param_group(param_group)

    @property
    def phases(self) -> int:
        """How many phases have run."""
        return self._counters["phases"]

    @property
    def accepted(self) -> list[int]:
        """How many phases moved the point, for each cell."""
        return self._counters["accepted"]

    @property
    def forward_evals(self) -> int:
        """How many times the loss was evaluated to score a point."""
        return self._counters["forward_evals"]

    def step(  # type: ignore[override]
        self, closure: Closure | None = None, score: Closure | None = None
    ) -> Tensor:
        """Run a phase if one is due, then take a gradient step from the point it left.

        Args:
            closure: Clears the gradients, computes the loss, calls `backward`, returns the loss.
            score: Computes and returns the same loss, and nothing more. With it, scoring the
                candidates costs no backward passes.
        """
        if closure is None:
            raise TypeError(
                f"{type(self).__name__}.step needs a closure that computes the loss and "
                "calls backward, because a phase moves the weights before the gradient is taken"
            )
        steps = self._counters["steps"]
        if steps > 0 and steps % self._schedule["iter_p"] == 0:
            self._phase(score or torch.enable_grad()(closure))
        with torch.enable_grad():
            loss = closure()
        self._descend()
        self._counters["steps"] = steps + 1
        return loss

    def _decide(self, candidates: Candidates, score: Closure) -> tuple[list[int], list[bool]]:
        """Say for each cell which candidate is chosen, and whether it is kept."""
        raise NotImplementedError

    def _score_all(self, candidates: Candidates, closure: Closure) -> tuple[Tensor, Tensor]:
        """Return the loss here, [cells], and at the candidates, [n_p, cells], on the CPU."""
        with traceless(closure, list(candidates.amps)) as score:
            scores = [score()]
            for index in range(self._schedule["n_p"]):
                candidates.visit(index)
                scores.append(score())
        self._counters["forward_evals"] += len(scores)
        losses = torch.stack(scores).reshape(len(scores), len(self._seeds)).cpu()
        return losses[0], losses[1:]

    @torch.no_grad()
    def _phase(self, score: Closure) -> None:
        candidates = self._draw()
        try:
            choices, kept = self._decide(candidates, score)
            candidates.settle(choices, kept)
        except BaseException:
            candidates.restore()
            raise
        self._counters["phases"] += 1
        self._counters["accepted"] = [sum(pair) for pair in zip(self.accepted, kept, strict=True)]

    def _draw(self) -> Candidates:
        amps = {
            param: group["amp"]
            for group in self.param_groups
            for param in group["params"]
            if param.requires_grad
        }
        noise, seed = NOISES[self._schedule["noise"]], self._schedule["seed"]
        if isinstance(seed, int):
            return RedrawnCandidates(amps, noise, seed, self.phases)
        return StackedCandidates(amps, noise, seed, self.phases, self._schedule["n_p"])

    @torch.no_grad()
    def _descend(self) -> None:
        moved = False
        for group in self.param_groups:
            params = [param for param in group["params"] if param.grad is not None]
            grads = [param.grad for param in params]
            sgd(
                params,
                grads,
                [None] * len(params),
                has_sparse_grad=any(grad.is_sparse for grad in grads),
                lr=group["lr"],
                weight_decay=0,
                momentum=0,
                dampening=0,
                nesterov=False,
                maximize=False,
            )
            moved |= bool(params)
        if not moved:
            raise RuntimeError("the closure left no gradients: it must call loss.backward()")

    # Settings and counters live where torch.optim.LBFGS keeps its own, so state_dict saves them.

    @property
    def _schedule(self) -> dict[str, Any]:
        return self.param_groups[0]

    @property
    def _seeds(self) -> list[int]:
        seed = self._schedule["seed"]
        return [seed] if isinstance(seed, int) else seed

    @property
    def _counters(self) -> dict[str, Any]:
        counters = self.state[self._schedule["params"][0]]
        if not counters:
            counters.update(steps=0, phases=0, forward_evals=0, accepted=[0] * len(self._seeds))
        return counters
