"""A short trial run of a custom optimizer. It finds mistakes early, and whether to stack it.

How the optimizer is stepped, counted and resumed does not depend on what is seen here.
"""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor, nn

from spgd.errors import UserError, explain
from spgd.optim import PGD, PerturbedDescent
from spgd.optim.stepping import ELEMENTWISE, is_identical, take_step
from spgd.store.loading import resolve
from spgd.study.cell import Optimizer
from spgd.training.devices import seed_globally
from spgd.training.optimizers import ADVICE, build_optimizer
from spgd.training.schedule import rates, scale_rates
from spgd.training.second_order import attach_graph

STEPS = 12
_SETTINGS = {"lr": 0.01, "adam_lr": 0.01, "amp": 0.01, "n_p": 2, "iter_p": 5}
_NETWORK = [[4, 3], [4], [4, 4], [4], [2, 4], [2]]
_MATRICES = [[4, 3], [2, 4]]


class _Watched(str):
    """An argument's name that notices being looked up, in a call or in a dict alike."""

    read = False
    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        self.read |= (equal := str.__eq__(self, other) is True) and type(other) is str
        return equal


class _Trial:
    """One instance, on a problem in which every weight has a rippled bowl of its own."""

    def __init__(self, planned: Optimizer, shapes: list[list[int]], sparse: bool = False) -> None:
        self.planned, self.shapes, self.sparse, self.calls = planned, shapes, sparse, 0
        self.names = {name: _Watched(name) for name in planned.arguments}
        starts = (torch.linspace(-1, 2, torch.Size(each).numel()).view(each) for each in shapes)
        self.params: list[Tensor] = [nn.Parameter(each) for each in starts]
        seed_globally(0, torch.device("cpu"))
        self.optimizer = build_optimizer(planned, list(self.params), 0, self.names.__getitem__)
        getattr(self.optimizer, "train", lambda: None)()

    def again(self) -> "_Trial":
        return _Trial(self.planned, self.shapes, self.sparse)

    def steps(self) -> Iterator[Tensor]:
        """The weights after each."""
        for step in range(STEPS):
            seed_globally(step, torch.device("cpu"))
            if isinstance(self.optimizer, PerturbedDescent):
                self.optimizer.step(self._evaluate)
            else:
                take_step(
                    self.optimizer, self.params, self._evaluate(), self._evaluate, self._recall
                )
            yield torch.cat([param.detach().flatten() for param in self.params])

    def _evaluate(self) -> Tensor:
        self.calls += 1
        return self._recall()

    def _recall(self) -> Tensor:
        weights = [param.detach() for param in self.params]
        for param, x in zip(self.params, weights, strict=True):
            gradient = x + 0.6 * torch.sin(3 * x)
            param.grad = None
            if param.requires_grad:
                param.backward(gradient.to_sparse(1) if self.sparse else gradient)
        if self.planned.create_graph:
            attach_graph(self.params, lambda vector: vector)
        return torch.stack(
            [(x * x / 2 + 0.2 * (1 - torch.cos(3 * x))).sum() for x in weights]
        ).sum()


def probe(planned: Optimizer) -> Optimizer:
    key = f"own_optimizers.{planned.name}"
    taken = {name: _SETTINGS[setting] for name, setting in planned.takes.items()}
    with torch.random.fork_rng(devices=[]):
        trial, path = _first_that_runs(replace(planned, arguments=planned.arguments | taken), key)
        for name in (name for name in trial.names.values() if not name.read):
            raise UserError(
                f"{key}.arguments.{name}: {planned.path} never reads it; correct the name, or "
                "declare it in the constructor"
            )
        if resolve(planned.path) in ELEMENTWISE:
            return replace(planned, schedulable=_follows_rates(trial, path))
        # Extra evaluations would each cost a stack's, and shared state would couple its seeds.
        pairs = zip(trial.again().steps(), trial.again().steps(), path, strict=True)
        independent = all(is_identical(a, c) and is_identical(b, c) for a, b, c in pairs)
        perturbed = isinstance(trial.optimizer, PerturbedDescent)
        stacks = independent and trial.calls == STEPS and not (perturbed or planned.create_graph)
        phases = ["amp", "iter_p", "n_p"][: 2 if isinstance(trial.optimizer, PGD) else 3]
        return replace(
            planned,
            stacking="seeds" if stacks else "none",
            perturbed=perturbed,
            set_later=[name for name in phases if perturbed and name not in trial.names],
            has_rate=bool(rates([trial.optimizer])),
            schedulable=_follows_rates(trial, path),
        )


def _first_that_runs(planned: Optimizer, key: str) -> tuple[_Trial, list[Tensor]]:
    """Some optimizers take only matrices or sparse gradients, and some testbeds have no more."""
    errors = []
    for shapes, sparse in ((_NETWORK, False), (_MATRICES, False), (_MATRICES, True)):
        try:
            return (trial := _Trial(planned, shapes, sparse)), list(trial.steps())
        except Exception as error:
            errors.append(error)
    raise UserError(f"{key}: {planned.path} failed in a trial run: {_cause(errors[0])}")


def _cause(error: Exception) -> str:
    if "does not require grad" in str(error):
        return f"{explain(error)}; if it differentiates the gradient, set create_graph: true"
    if "Tensor.__contains__" in str(error):  # It asked a weight for a group's key.
        return f"it takes only groups of weights; {ADVICE}"
    about_arguments = isinstance(error, ValueError) or "unexpected keyword" in str(error)
    return explain(error) + ("" if about_arguments and "param" not in str(error) else f"; {ADVICE}")


def _follows_rates(trial: _Trial, path: list[Tensor]) -> bool:
    """Whether it leaves its rates alone, and a change to them in mid-run has any effect."""
    steps = (slower := trial.again()).steps()
    next(steps)
    scale_rates([slower.optimizer], 0.5)
    expected, (*_, end) = rates([slower.optimizer]), steps
    is_stuck = is_identical(path[0], path[-1])
    return rates([slower.optimizer]) == expected and (is_stuck or not is_identical(end, path[-1]))
