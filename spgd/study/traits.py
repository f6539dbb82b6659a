"""A user's own optimizers: their settings, and a trial run that shows how to drive each."""

import inspect
import io
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from spgd.errors import UserError, explain
from spgd.optim import PerturbedDescent
from spgd.study.cell import Optimizer, Traits
from spgd.study.custom import load_code
from spgd.study.rules import LABEL, Rule, Switch, or_null, text

TRIAL_STEPS = 12
_RATES = ("lr", "adam_lr")
_LAYER, _MATRIX_ONLY = [[4, 3], [4]], [[4, 4]]


def _is_block_of(holds: Callable[[Any], object]) -> Callable[[Any], bool]:
    return lambda block: (
        isinstance(block, dict)
        and all(
            isinstance(name, str) and name.isidentifier() and holds(value)
            for name, value in block.items()
        )
    )


def _is_plain(value: Any) -> bool:
    try:
        return bool(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return False


_PATH = text("a path such as torch.optim.AdamW or my_file.py:MyOptimizer", r"[^\0\n]+[.:]\w+")
_ARGUMENTS = Rule("a block of keyword arguments", _is_block_of(_is_plain))
_SPANS = Rule(
    "a block that maps arguments to factors above 1",
    _is_block_of(lambda factor: type(factor) in (int, float) and 1 < factor < 1e6),
)


@dataclass(frozen=True, kw_only=True)
class CustomOptimizer:
    path: Annotated[str, _PATH]
    arguments: Annotated[dict[str, Any], _ARGUMENTS] = field(default_factory=dict)
    elementwise: Switch = False
    tune: Annotated[dict[str, float], _SPANS] = field(default_factory=dict)
    label: Annotated[str | None, or_null(LABEL)] = None


def probe(name: str, custom: CustomOptimizer) -> Optimizer:
    key = f"own_optimizers.{name}"
    kind, arguments = load_code(custom.path, f"{key}.path"), dict(custom.arguments)
    takes = {"lr": arguments.pop("lr")} if arguments.get("lr") in _RATES else {}
    try:
        default = inspect.signature(kind).parameters.get("lr")
        lr = arguments.get("lr", default and default.default)
        if not takes and isinstance(lr, int | float):
            arguments["lr"] = float(lr)
        traits = _Trial(kind, arguments | dict.fromkeys(takes, 0.01)).traits(custom.elementwise)
    except Exception as error:
        raise UserError(f"{key}: {custom.path} failed in a trial run: {explain(error)}") from None
    if custom.elementwise and not traits.elementwise:
        raise UserError(
            f"{key}.elementwise: in a trial run, one weight's step depended on others, so stacking "
            "would couple the seeds; allowed: false"
        )
    for argument in custom.tune:
        if type(arguments.get(argument)) not in (int, float) or not arguments[argument] > 0:
            raise UserError(f"{key}.tune.{argument}: needs a number above 0 in {key}.arguments")
    return Optimizer(
        name=name,
        path=custom.path,
        arguments=arguments,
        takes=takes,
        spans=custom.tune,
        traits=traits,
        label=custom.label or name,
    )


class _Trial:
    """A few steps on a small problem, in which every weight has a rippled bowl of its own."""

    def __init__(self, kind: Callable[..., Any], arguments: dict[str, Any]) -> None:
        self.kind, self.arguments = kind, arguments
        self.start = torch.linspace(-1, 2, 16)

    def traits(self, stacked: bool) -> Traits:
        try:
            shapes, (path, points) = _LAYER, self._run(_LAYER)
        except ValueError:  # Some optimizers take only matrices, and some testbeds have no more.
            shapes, (path, points) = _MATRIX_ONLY, self._run(_MATRIX_ONLY)
        calls_first = bool(points) and torch.equal(points[0], self.start)
        try:
            calls_first = calls_first and _same(self._run(shapes, prepared=False)[0], path)
        except Exception:  # It reads the gradient before it calls the closure.
            calls_first = False
        return Traits(
            closure="first" if calls_first else "later" if points else "never",
            resumable=self._resumes(shapes, path),
            costly=len(points) > TRIAL_STEPS * calls_first or self.is_perturbed,
            elementwise=stacked and not self.is_perturbed and self._ignores_neighbour(path, points),
        )

    def _ignores_neighbour(self, path: Tensor, points: list[Tensor]) -> bool:
        joint_path, joint_points = self._run([[2, 16]], neighbour=True)
        alone, joint = [*path, *points], [*joint_path, *joint_points]
        return len(alone) == len(joint) and _same(torch.stack(joint)[:, :16], torch.stack(alone))

    def _resumes(self, shapes: list[Any], path: Tensor) -> bool:
        """Whether its `state_dict` holds all that it remembers, and nothing but plain data."""
        try:
            return torch.equal(self._run(shapes, resumed=True)[0], path)
        except Exception:
            return False

    def _run(
        self,
        shapes: list[Any],
        prepared: bool = True,
        neighbour: bool = False,
        resumed: bool = False,
    ) -> tuple[Tensor, list[Tensor]]:
        """The weights after each step, and those at which the optimizer called the closure."""
        start = torch.cat([self.start, 1e3 * self.start.flip(0)]) if neighbour else self.start
        parts = start.split([torch.Size(shape).numel() for shape in shapes])
        params = [
            nn.Parameter(p.clone().view(shape)) for p, shape in zip(parts, shapes, strict=True)
        ]
        points: list[Tensor] = []
        path = []

        def here() -> Tensor:
            return torch.cat([param.detach().flatten() for param in params])

        def evaluate() -> Tensor:
            for param in params:
                param.grad = param.detach() + 0.6 * torch.sin(3 * param.detach())
            return (here().square() / 2 - 0.2 * torch.cos(3 * here())).sum()

        def closure() -> Tensor:
            points.append(here())
            return evaluate()

        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            optimizer = self.kind(params, **self.arguments)
            if not isinstance(optimizer, torch.optim.Optimizer):
                raise TypeError("it is not a torch.optim.Optimizer")
            self.is_perturbed = isinstance(optimizer, PerturbedDescent)
            getattr(optimizer, "train", lambda: None)()
            for step in range(TRIAL_STEPS):
                if resumed and step == TRIAL_STEPS // 2 + 1:
                    torch.save(optimizer.state_dict(), saved := io.BytesIO())
                    optimizer = self.kind(params, **self.arguments)
                    optimizer.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
                for param in params:
                    param.grad = None
                if prepared:
                    evaluate()
                optimizer.step(*[closure][: len(inspect.signature(optimizer.step).parameters)])
                path.append(here())
        return torch.stack(path), points


def _same(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-4, atol=1e-5, equal_nan=True)
