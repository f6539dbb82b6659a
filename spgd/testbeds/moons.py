"""Two Moons: a network small enough that its loss surface can be drawn."""

from dataclasses import dataclass
from typing import Annotated

from spgd.store.arrays import Arrays
from spgd.study.rules import NonNegative, Share, Steps, Widths, integer
from spgd.testbeds.core.mlp import Classifier, mlp_size
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed


@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem = Classifier
    compared = ("test_accuracy", "final_loss")
    fresh_data = True

    samples: Annotated[int, integer(100, 1_000_000)]
    noise: NonNegative
    test_share: Share
    hidden: Widths
    steps: Steps
    path_every: Steps

    def tasks(self) -> list[Task]:
        setup = {"steps": self.steps, "hidden": self.hidden, "binary": True}
        path_every, size = self.path_every, mlp_size(self.hidden)
        return [
            Task(
                name="moons",
                data="moons",
                hyper=self,
                setup=setup,
                path_every=path_every,
                size=size,
            )
        ]

    def prepare(self, data: str, seed: int) -> Arrays:
        from sklearn.datasets import make_moons

        from spgd.datasets.splits import split_points

        points, labels = make_moons(self.samples, noise=self.noise, random_state=seed)
        return split_points(points, labels, self.test_share, seed)
