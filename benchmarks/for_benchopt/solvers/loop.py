"""Each optimizer, in the plain loop."""

from typing import Any, ClassVar

from benchopt import BaseSolver

from benchmarks.plain.models import last_loss


class Solver(BaseSolver):
    name = "plain loop"
    parameters: ClassVar = {"optimizer": ["sgd", "adam", "pgd", "rpgd", "spgd"]}

    def set_objective(self, cells: dict[str, Any]) -> None:
        self.cell = cells[self.optimizer]

    def run(self, _: object) -> None:
        self.loss = last_loss(self.cell)

    def get_result(self) -> dict[str, float]:
        return {"loss": self.loss}
