"""The cell: one optimizer on one task with one seed. Everything that trains is a cell."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from spgd.store.code import imported_code
from spgd.store.digests import digest
from spgd.study.recipe import Recipe

# The variants. A cell of the study as it is configured has none.
NUDGED = "nudged"
"""The baseline from weights one rounding unit away."""
LONGER = "longer"
"""The baseline, trained until it has made as many evaluations as the candidate."""
TUNED = "tuned"
TUNED_NUDGED = "tuned-nudged"
VARIANTS = (NUDGED, LONGER, TUNED, TUNED_NUDGED)
TRIAL = "trial"
"""Followed by its number: one setting that tuning tries."""

ALL_CORES_FROM = 30_000_000
"""Below this size, the cores get more done with a cell each."""

Arguments = dict[str, Any]


def at_budget(variant: str, budget: float) -> str:
    """The variant that is trained for that multiple of the steps, with its whole schedule."""
    return variant if budget == 1 else f"{variant}-budget-{budget:g}".lstrip("-")


def is_extra(variant: Any) -> bool:
    """Whether that is the name of one of our variants."""
    return variant in VARIANTS or bool(re.fullmatch(rf"({TUNED}-)?budget-[\d.]+", str(variant)))


class Prepared(NamedTuple):
    """Where the `prepare` stage leaves a task's arrays."""

    file: str
    data: str
    seeded: bool = True
    """Whether each seed has arrays of its own."""

    def group(self, seed: int) -> str:
        return f"{self.data}/{seed}" if self.seeded else self.data


@dataclass(frozen=True, kw_only=True)
class PlannedTask:
    testbed: str
    name: str
    data: str
    prepared: Prepared
    problem: str | None
    """The import path of its `Problem`. None for the classical solvers."""
    setup: dict[str, Any]
    arguments: dict[str, Arguments]
    """What each optimizer is built with, before any tuning."""
    recipe: Recipe = Recipe()
    trainer: str = "spgd.training.trainer:train_stack"
    scores: list[str] = field(default_factory=list)
    """Those that the problem must measure, because they are compared."""
    device: str = "auto"
    large: bool = False
    shares_gpu: bool = False
    pure: bool = False
    resplit: bool = False
    """Whether each seed may split the same data anew, so that one's test rows train another."""
    variants: list[str] = field(default_factory=list)
    curvature: bool = False
    path_every: int | None = None
    models: list[str] = field(default_factory=list)
    """The import paths of the user's functions that build its model."""
    memory: int = 0
    """The bytes that a cell needs at least, as far as the settings tell."""
    target: float | None = None
    budgets: list[float] = field(default_factory=list)

    @property
    def leading(self) -> str:
        """The variant that its main verdicts rest on."""
        return TUNED if TUNED in self.variants else ""


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: str
    path: str
    arguments: Arguments = field(default_factory=dict)
    takes: dict[str, str] = field(default_factory=dict)
    """More constructor arguments, each with the testbed's setting that supplies it."""
    space: dict[str, Any] = field(default_factory=dict)
    """What tuning may vary, as the key `tune` gives it."""
    points: list[list[float]] = field(default_factory=list)
    """A Sobol sequence in the unit cube, for tuning to draw on."""
    stacking: Literal["flat", "layers", "seeds", "none"] = "flat"
    """How it trains a stack: as one tensor, as one for each layer, with an instance for each
    seed, or not at all."""
    base: "Optimizer | None" = None
    """The one that takes its gradient steps, whose arguments are those under `base`."""
    custom: bool = False
    perturbed: bool = False
    """Whether it is built on the mechanism of PGD, RPGD and SPGD."""
    set_later: list[str] = field(default_factory=list)
    """Settings of a phase that, if given, go into its groups rather than to its constructor."""
    create_graph: bool = False
    """Whether it differentiates the gradient."""
    has_rate: bool = True
    schedulable: bool = True
    label: str | None = None

    @property
    def paths(self) -> list[str]:
        """Of all the code that building it imports."""
        named = [value for name, value in self.arguments.items() if names_code(name, value)]
        return [self.path, *named, *(self.base.paths if self.base else [])]


def names_code(argument: str, value: Any) -> bool:
    """Whether an argument is the path of another optimizer."""
    return (argument == "base" or "optim" in argument) and isinstance(value, str) and "." in value


@dataclass(frozen=True, kw_only=True)
class Data:
    """A seed's arrays in the prepared file."""

    group: str
    digest: str
    shapes: dict[str, list[int]]


@dataclass(frozen=True, kw_only=True)
class Cell:
    task: PlannedTask
    optimizer: Optimizer
    recipe: Recipe = Recipe()
    seed: int
    variant: str = ""
    data: Data
    width: int = 1
    """How many seeds its stack has room for, which affects rounding."""
    size: int = 0
    """The weights and activations of a step, or 0 if they are unknown."""
    memory: int = 0
    """An estimate in bytes, or 0."""
    code: str
    """A hash of the part of spgd that trains it."""
    torch: str
    """The release of torch that trains it."""
    keep_path: bool = False
    """Whether a figure draws its weights' path. This changes what is recorded, not the result."""
    keep_weights: bool = False
    """Likewise, whether it is one of the seeds whose curvature may be asked for."""

    @cached_property
    def key(self) -> str:
        """Equal for cells that give the same result, whatever they are called.

        Custom code is not part of it: the store holds that against each result's sources.
        """
        return digest([self.method, self.seed, self.lane, self.data.digest])

    @cached_property
    def method(self) -> str:
        """All that decides the result but the seed and its data."""
        task, optimizer = self.task, self.optimizer
        built = [optimizer.paths, optimizer.arguments, optimizer.set_later, optimizer.stacking]
        how = [*built, (optimizer.base or optimizer).create_graph, vars(self.recipe), self.width]
        return digest([task.trainer, task.problem, task.setup, *how, self.code, self.torch])

    @property
    def lane(self) -> int:
        """Its place in the stack, which never depends on which other seeds there are."""
        return self.seed % self.width

    @property
    def takes_all_cores(self) -> bool:
        """If it trains on the CPU."""
        return self.task.large and not 0 < self.size < ALL_CORES_FROM

    @property
    def needs_weights(self) -> bool:
        """A large model's are too heavy to pass around, unless its curvature is measured."""
        return self.keep_weights and (self.task.curvature or not self.task.large)


def training_code(task: PlannedTask, optimizer: Optimizer) -> str:
    """A hash of as much of spgd as such a cell runs."""
    paths = [task.trainer, task.problem or "", *optimizer.paths]
    modules = [path.partition(":")[0] for path in paths]
    if task.problem and not task.problem.startswith("spgd."):  # A user's may be built on this.
        modules.append("spgd.testbeds.core.model_testbed")
    helpers = ("streams", "gradients", "scoring", "stepping", "precision")
    shared = [f"spgd.optim.{name}" for name in helpers]
    if optimizer.perturbed or optimizer.stacking in ("seeds", "none"):
        modules += ["spgd.optim", "spgd.optim.baselines"]
        shared = ["spgd.optim"]
    within = ("spgd.training", "spgd.testbeds", "spgd.solvers", "spgd.optim.baselines", *shared)
    return imported_code(modules, within)
