"""The mechanism that PGD, RPGD and SPGD share: when to perturb, what is drawn, what is kept."""

import math
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypedDict
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.optim.optimizer import Optimizer, ParamsT

from spgd.optim.candidates import NOISES, Candidates, RedrawnCandidates, StackedCandidates
from spgd.optim.gradients import descend, differentiate, total_norm
from spgd.optim.models import Replicas, find_owners
from spgd.optim.scoring import Closure, PointScore, Score, without_side_effects
from spgd.optim.stepping import take_step

Decision = tuple[list[int], list[bool]]
"""For each cell, the candidate that is chosen and whether it is kept."""

_SHARED_BY_GROUPS = ("iter_p", "n_p", "noise", "seed", "relative", "trigger")
_NEED_A_BASE = ("momentum", "weight_decay", "betas", "eps", "maximize")


class Options(TypedDict, total=False):
    """The keyword arguments that all three optimizers take. `PerturbedDescent` explains them."""

    seed: int | Sequence[int] | None
    base: Callable[..., Optimizer] | None
    relative: bool
    trigger: float | None


class PerturbedDescent(Optimizer):
    """Gradient descent, with a perturbation phase before every `iter_p`-th step.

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
        base: Takes the gradient steps in place of plain descent. Called as `base(params, lr=lr)`.
        relative: Multiply `amp` by the root mean square of each tensor.
        trigger: Hold a phase that is due until the last gradient's norm is at most this.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float,
        amp: float,
        iter_p: int,
        n_p: int,
        noise: str,
        *,
        seed: int | Sequence[int] | None = None,
        base: Callable[..., Optimizer] | None = None,
        relative: bool = False,
        trigger: float | None = None,
    ) -> None:
        for name, count in (("iter_p", iter_p), ("n_p", n_p)):
            if not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} must be an integer of at least 1, not {count!r}")
        if noise not in NOISES:
            raise ValueError(f"noise must be one of {', '.join(NOISES)}, not {noise!r}")
        if trigger is not None and (isinstance(seed, Sequence) or not trigger >= 0):
            raise ValueError(f"trigger must be at least 0 and have a single seed, not {trigger!r}")
        seed = torch.initial_seed() if seed is None else seed
        seed = [int(each) for each in seed] if isinstance(seed, Sequence) else int(seed)
        settings = (int(iter_p), int(n_p), noise, seed, relative, trigger)
        shared = zip(_SHARED_BY_GROUPS, settings, strict=True)
        if isinstance(base, Optimizer):
            raise TypeError(
                "base must be a class or function that makes an optimizer, not one made"
            )
        # The base is built as it would be alone, and its groups and state then serve both.
        self.base = base and base(list(params), lr=lr)
        super().__init__(
            self.base.param_groups if self.base else params, {"lr": lr, "amp": amp, **dict(shared)}
        )
        if self.base:
            self.defaults = self.defaults | self.base.defaults
            self.param_groups, self.state = self.base.param_groups, self.base.state
        self._run.update(phases=0, forward_evals=0, accepted=[0] * len(self._seeds))
        self._run.update(since_phase=0, triggered=True, forward_only=False, unused=[])
        self._owners: WeakSet[nn.Module] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"base": self.base, "_owners": None}

    def __getattr__(self, name: str) -> Any:
        """`train` and `eval` exist if the base has them, as a schedule-free one does."""
        if name in ("train", "eval") and self.base:
            return getattr(self.base, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        group = self.defaults | param_group
        for name in ("lr", "amp"):
            if not 0 <= group[name] < math.inf:
                raise ValueError(f"{name} must be finite and at least 0, not {group[name]!r}")
        for name in _SHARED_BY_GROUPS:
            if group[name] != self.defaults[name]:
                raise ValueError(f"{name} holds for the whole optimizer; a group cannot set it")
        self._check_groups([group])
        if self.base and self.param_groups is self.base.param_groups:
            self.base.add_param_group(param_group)
            self.param_groups[-1].update(self.defaults | self.param_groups[-1])
        else:
            super().add_param_group(param_group)
        self._owners = None

    def state_dict(self) -> dict[str, Any]:
        """With a base it is the base's, whose groups hold our settings and counters too."""
        return self.base.state_dict() if self.base else super().state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if groups := state_dict.get("param_groups"):
            if "phases" not in groups[0]:
                raise ValueError("this checkpoint is not from SPGD, RPGD or PGD")
            self._check_groups(groups)
        if self.base:
            self.base.load_state_dict(state_dict)
            self.param_groups, self.state = self.base.param_groups, self.base.state
        else:
            super().load_state_dict(state_dict)

    def _check_groups(self, groups: Sequence[dict[str, Any]]) -> None:
        """Reject settings that would otherwise be silently ignored."""
        for name in (name for group in groups for name in _NEED_A_BASE if group.get(name)):
            if name == "maximize":
                raise ValueError(
                    "maximize cannot be used, because phases minimise: negate the loss"
                )
            if not self.base:
                raise ValueError(f"{name} needs an optimizer that applies it: pass one as `base`")

    @property
    def phases(self) -> int:
        """How many phases have run."""
        return self._run["phases"]

    @property
    def accepted(self) -> int | list[int]:
        """How many phases moved the point; with a sequence of seeds, a count for each."""
        counts = self._run["accepted"]
        return counts[0] if isinstance(self._run["seed"], int) else counts

    @property
    def forward_evals(self) -> int:
        """How many times the loss was evaluated to score a point."""
        return self._run["forward_evals"]

    def step(  # type: ignore[override]
        self, closure: Closure | None = None, score: Score | None = None
    ) -> Tensor:
        """Run a phase if one is due, then take a gradient step from the point it left.

        Args:
            closure: Returns the loss on this step's batch. It may clear the gradients and call
                `backward`, as is usual in PyTorch, or leave both to the optimizer.
            score: Returns the same loss and does nothing more. It spares a closure of the usual
                kind the backward passes on the candidates. To get it past a wrapper that hands on
                only the closure, set it as the closure's attribute `score`.
        """
        if closure is None and not any(group["lr"] for group in self.param_groups):
            # This is how torch.distributed.checkpoint has an optimizer set up its state.
            return self.base.step() if self.base else None  # type: ignore[return-value]
        if closure is None:
            raise TypeError(
                f"{type(self).__name__}.step needs a closure that returns the loss, because a "
                "phase moves the weights before the gradient is taken. GradScaler passes none: "
                "use bfloat16 autocast, which needs no scaler"
            )
        run, params, score = self._run, self._params(), score or getattr(closure, "score", None)
        first = run["phases"] == run["since_phase"] == 0
        if run["forward_only"]:
            self.zero_grad()
        if run["since_phase"] >= run["iter_p"] and run["triggered"]:
            self._phase(score or (closure if run["forward_only"] else torch.enable_grad()(closure)))
        loss, run["forward_only"] = differentiate(closure, params, first)
        run["unused"] = [index for index, param in enumerate(params) if param.grad is None]
        run["since_phase"] += 1
        if run["trigger"] is not None and run["since_phase"] >= run["iter_p"]:
            run["triggered"] = total_norm([p.grad for p in params]).item() <= run["trigger"]
        if self.base:
            take_step(self.base, params, loss, lambda: differentiate(closure, params, False)[0])
        else:
            descend(self.param_groups)
        return loss

    def _decide(self, candidates: Candidates, score: Score) -> Decision:
        raise NotImplementedError

    def _score_all(self, candidates: Candidates, score: Score) -> tuple[Tensor, Tensor]:
        """Return the loss here, [cells], and at the candidates, [n_p, cells], on the CPU."""
        if isinstance(score, PointScore):
            assert isinstance(candidates, StackedCandidates)
            losses = score.losses(*candidates.points.values())
        else:
            losses = self._visit_all(candidates, score)
        self._run["forward_evals"] += len(losses)
        losses = losses.cpu()  # The phase's only GPU synchronization.
        return losses[0], losses[1:]

    def _visit_all(self, candidates: Candidates, closure: Closure) -> Tensor:
        params, owners = self._params(), list(self._owners or ())
        with without_side_effects(closure, params, owners) as score:
            scores = [score()]
            for index in range(self._run["n_p"]):
                candidates.visit(index)
                scores.append(score())
        if scores[0].numel() != len(self._seeds):
            raise ValueError(
                f"the closure must return one loss for each seed, not {scores[0].shape}"
            )
        return Replicas(owners).all_reduce(
            torch.stack(scores).view(len(scores), -1), params[0].device
        )

    @torch.no_grad()
    def _phase(self, score: Score) -> None:
        run = self._run
        if self._owners is None:
            owners = find_owners(self._params())
            run["seed"] = Replicas(owners).broadcast_seed(run["seed"])
            self._owners = WeakSet(owners)
        candidates = self._draw()
        try:
            choices, kept = self._decide(candidates, score)
            candidates.settle(choices, kept)
        except BaseException:
            candidates.restore()
            raise
        finally:
            torch.clear_autocast_cache()
        run["accepted"] = [sum(pair) for pair in zip(run["accepted"], kept, strict=True)]
        run.update(phases=run["phases"] + 1, since_phase=0)

    def _draw(self) -> Candidates:
        run, unused = self._run, set(self._run["unused"])
        everything = ((p, group["amp"]) for group in self.param_groups for p in group["params"])
        # Moving an unused weight never raises the loss, so it would drift at random.
        amps = {
            param: amp
            for index, (param, amp) in enumerate(everything)
            if param.requires_grad and index not in unused
        }
        how = (amps, run["relative"], NOISES[run["noise"]])
        if isinstance(run["seed"], int):
            return RedrawnCandidates(*how, run["seed"], self.phases)
        return StackedCandidates(*how, run["seed"], self.phases, run["n_p"])

    def _params(self) -> list[Tensor]:
        return [param for group in self.param_groups for param in group["params"]]

    @property
    def _run(self) -> dict[str, Any]:
        """The shared settings and the counters. In the first group, `state_dict` saves them."""
        return self.param_groups[0]

    @property
    def _seeds(self) -> list[int]:
        seed = self._run["seed"]
        return [seed] if isinstance(seed, int) else seed
