"""The cell: one optimizer on one task with one seed. Everything that trains is a cell."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from spgd.store.code import imported_code
from spgd.store.digests import digest

# The variants. A cell of the study as it is configured has none.
NUDGED = "nudged"
"""SGD from weights one rounding unit away."""
LONGER = "longer"
"""SGD with a step for each of the candidate's evaluations."""
TUNED = "tuned"
TUNED_NUDGED = "tuned-nudged"
VARIANTS = (NUDGED, LONGER, TUNED, TUNED_NUDGED)
TRIAL = "trial"
"""Followed by its number: one setting that tuning tries."""

Arguments = dict[str, Any]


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
    trainer: str = "spgd.training.trainer:train_stack"
    scores: list[str] = field(default_factory=list)
    """Those that the problem must measure, because they are compared."""
    device: str = "auto"
    large: bool = False
    variants: list[str] = field(default_factory=list)
    curvature: bool = False
    path_every: int | None = None


@dataclass(frozen=True, kw_only=True)
class Traits:
    """How to drive a custom optimizer, as a trial run showed."""

    closure: Literal["first", "later", "never"]
    resumable: bool
    costly: bool
    elementwise: bool


@dataclass(frozen=True, kw_only=True)
class Optimizer:
    name: str
    path: str
    arguments: Arguments = field(default_factory=dict)
    takes: dict[str, str] = field(default_factory=dict)
    """More constructor arguments, each with the testbed's setting that supplies it."""
    spans: dict[str, float] = field(default_factory=dict)
    """Besides `lr`, the arguments that tuning may multiply or divide, and by how much at most."""
    search: list[list[dict[str, float]]] = field(default_factory=list)
    """For each round of tuning, the factors by which each trial differs from the best so far."""
    traits: Traits | None = None
    """None for a built-in one."""
    label: str | None = None

    @property
    def costly(self) -> bool:
        """Whether it evaluates the loss more than once a step."""
        return self.traits.costly if self.traits else "n_p" in self.takes

    @property
    def elementwise(self) -> bool:
        """Whether it acts on each weight separately, so that stacking seeds cannot couple them."""
        return self.traits is None or self.traits.elementwise


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a cell trains, whichever optimizer it has."""

    horizon: int | None = None
    """The steps to train for, if not the task's own."""
    nudge: bool = False
    """Whether the initial weights move by one rounding unit."""
    validation_share: float | None = None
    """If given, this share of the training part takes the place of the test part."""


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
        traits = optimizer.traits and asdict(optimizer.traits)
        how = [optimizer.path, optimizer.arguments, traits, vars(self.recipe), self.width]
        return digest([task.trainer, task.problem, task.setup, *how, self.code, self.torch])

    @property
    def lane(self) -> int:
        """Its place in the stack, which never depends on which other seeds there are."""
        return self.seed % self.width

    @property
    def needs_weights(self) -> bool:
        """A large model's are too heavy to pass around, unless its curvature is measured."""
        return self.keep_weights and (self.task.curvature or not self.task.large)


def training_code(task: PlannedTask, optimizer: Optimizer) -> str:
    """A hash of as much of spgd as such a cell runs."""
    modules = [
        path.partition(":")[0] for path in (task.trainer, task.problem, optimizer.path) if path
    ]
    perturbs = not optimizer.path.startswith(("torch.optim", "spgd.solvers"))
    optim = "spgd.optim" if perturbs else "spgd.optim.streams"
    within = ("spgd.training", "spgd.testbeds", "spgd.solvers", optim)
    return imported_code([*modules, optim], within)
