"""SPGD on Two Moons, over a grid of how many candidates it draws and how often."""

from dataclasses import dataclass
from typing import Annotated

from spgd.store.arrays import Arrays
from spgd.study.rules import CANDIDATES, STEPS, NonNegative, Positive, Steps, list_of
from spgd.testbeds import moons as two_moons
from spgd.testbeds.core.mlp import Classifier
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed):
    problem = Classifier
    compared = ("test_accuracy", "final_loss")
    fresh_data = True
    tunable = False
    only_optimizer = "spgd"
    grid = ("n_p", "iter_p")
    borrows = ("moons",)

    moons: two_moons.Settings
    steps: Steps
    lr: Positive
    amp: NonNegative
    n_p: Annotated[list[int], list_of(CANDIDATES)]
    iter_p: Annotated[list[int], list_of(STEPS)]

    def tasks(self) -> list[Task]:
        (base,) = self.moons.tasks()
        return [
            Task(
                name=f"moons-np{n_p}-every{iter_p}",
                data=base.data,
                hyper=Hyperparameters(
                    lr=self.lr, adam_lr=base.hyper.adam_lr, amp=self.amp, n_p=n_p, iter_p=iter_p
                ),
                setup=base.setup | {"steps": self.steps},
                size=base.size,
            )
            for n_p in self.n_p
            for iter_p in self.iter_p
        ]

    def prepare(self, data: str, seed: int) -> Arrays:
        return self.moons.prepare(data, seed)
