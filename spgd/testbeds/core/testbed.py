"""What a testbed tells the plan: its settings, its tasks and how to prepare their data."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from spgd.datasets.catalog import Dataset
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.study.cell import Prepared
from spgd.study.rules import Amplitude, Candidates, Interval, MaxSeeds, Positive, Rate, Seeds
from spgd.testbeds.core.problem import Problem

MAX_PREPARED_BYTES = 16 * 10**9


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """All that the built-in optimizers need. One that none of the study's takes may be left out."""

    lr: Rate = None
    adam_lr: Rate = None
    amp: Amplitude = None
    n_p: Candidates = None
    iter_p: Interval = None


class Size(NamedTuple):
    """How many numbers one seed's model holds, or 0 where that is unknown."""

    weights: int = 0
    activations: int = 0
    """Those that a step keeps for its backward pass."""

    def memory(self, candidates: int = 0) -> int:
        """In bytes, with a gradient, an optimizer's state and that many candidates."""
        return 4 * ((6 + 2 * candidates) * self.weights + self.activations * 5 // 4)


@dataclass(frozen=True, kw_only=True)
class Task:
    name: str
    data: str
    """Names the arrays that `Testbed.prepare` makes; tasks may share them."""
    hyper: Hyperparameters
    setup: dict[str, Any]
    """Keyword arguments of the testbed's `Problem`."""
    path_every: int | None = None
    """Store the first seed's weights at this interval, for a picture of the landscape."""
    given_split: bool = False
    """Whether all seeds share one split, although the problem could have one for each."""
    size: Size = Size()
    """As much of it as follows from the settings, without the data."""


@dataclass(frozen=True, kw_only=True)
class Testbed(ABC):
    """A family of tasks. The fields of a subclass are the keys of its block in params.yaml."""

    problem: ClassVar[type[Problem]]
    compared: ClassVar[tuple[str, ...]]
    """Columns of cells.csv on which optimizers are compared. The first is the headline."""
    better: ClassVar[dict[str, str]] = {}
    """For each compared score of the testbed's own, whether "higher" or "lower" is better."""
    starts_on_plateau: ClassVar[bool] = False
    """Whether escape time means anything here."""
    fresh_data: ClassVar[bool] = False
    """Whether seeds share no test data, because each draws its own or there is none."""
    independent_rows: ClassVar[bool] = False
    """Whether its test rows are drawn at random, so that tuning may hold out rows likewise."""
    listed: ClassVar[bool] = True
    """Whether the key `testbeds` turns it on. If not, it runs whenever it has seeds."""
    block_defaults: ClassVar[dict[str, Any]] = {}
    """For keys that it inherits or that belong to the recipe, if its block leaves them out."""
    tunable: ClassVar[bool] = True
    paper_needs_gpu: ClassVar[bool] = False
    only_optimizer: ClassVar[str | None] = None
    grid: ClassVar[tuple[str, ...]] = ()
    """Hyperparameters that the tasks vary, which `optimizer.*` therefore leaves alone."""
    borrows: ClassVar[tuple[str, ...]] = ()
    """Fields that hold another testbed's settings, rather than being keys of this block."""

    seeds: Seeds
    max_seeds: MaxSeeds = None
    eps: Positive

    @abstractmethod
    def tasks(self) -> list[Task]: ...

    def sources(self) -> list[Dataset]:
        """The data sets that a fetch stage must provide."""
        return []

    def files(self) -> list[str]:
        """The user's own files that it reads. Editing one prepares the data anew."""
        return [file for each in self.sources() for file in each.files]

    def model_paths(self) -> list[str]:
        """The import paths of the user's functions that build its model."""
        return []

    def split_by_metric(self) -> dict[str, "Testbed"]:
        """Itself, or if its tasks have different metrics, a testbed for each by a suffix."""
        return {"": self}

    def shares_gpu(self) -> bool:
        """Whether several cells may replay on one GPU at once: its loss draws no random numbers."""
        return False

    def prepared_as(self, name: str, task: Task) -> Prepared:
        """Where a task's arrays go, if this testbed has that name."""
        return Prepared(name, task.data, self.problem.seeded_split and not task.given_split)

    def prepare(self, data: str, seed: int) -> Arrays:
        """Make the arrays that `problem` receives for one seed."""
        return {}

    def prepare_all(self, more_seeds: Sequence[int] = ()) -> dict[str, Arrays]:
        needed = {
            self.prepared_as("", task).group(seed): (task.data, seed)
            for task in self.tasks()
            for seed in (*more_seeds, *self.seeds)
        }
        groups, sizes, copies = {}, {}, Counter(data for data, _ in needed.values())
        for key, (data, seed) in needed.items():
            groups[key] = {
                name: np.asarray(each) for name, each in self.prepare(data, seed).items()
            }
            # The seeds of one data set are alike, so the first tells what all will take.
            sizes[data] = copies[data] * sum(array.nbytes for array in groups[key].values())
            if (size := sum(sizes.values())) > MAX_PREPARED_BYTES:
                raise UserError(
                    f"seeds: a split of {data} for each makes {size / 1e9:.1f} GB; "
                    f"allowed: at most {MAX_PREPARED_BYTES / 1e9:.0f} GB"
                )
        return groups
