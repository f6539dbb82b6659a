"""What a testbed tells the plan: its settings, its tasks and how to prepare their data."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from spgd.datasets.catalog import Dataset
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.study.rules import Amplitude, Candidates, Interval, MaxSeeds, Positive, Rate, Seeds
from spgd.testbeds.core.problem import Problem, data_key

MAX_PREPARED_BYTES = 16 * 10**9


@dataclass(frozen=True, kw_only=True)
class Hyperparameters:
    """All that the built-in optimizers need. One that none of the study's takes may be left out."""

    lr: Rate = None
    adam_lr: Rate = None
    amp: Amplitude = None
    n_p: Candidates = None
    iter_p: Interval = None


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
    tunable: ClassVar[bool] = True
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
        return [each.options["path"] for each in self.sources() if "path" in each.options]

    def prepare(self, data: str, seed: int) -> Arrays:
        """Make the arrays that `problem` receives for one seed."""
        return {}

    def prepare_all(self, more_seeds: Sequence[int] = ()) -> dict[str, Arrays]:
        needed = {
            data_key(self.problem, task.data, seed): (task.data, seed)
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
