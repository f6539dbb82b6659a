"""A benchopt benchmark of the plain loop, on the cells of the study in the current folder."""

from typing import Any

from benchopt import BaseObjective


class Objective(BaseObjective):
    name = "training loss"
    sampling_strategy = "run_once"

    def set_data(self, cells: dict[str, Any]) -> None:
        self.cells = cells

    def get_objective(self) -> dict[str, Any]:
        return {"cells": self.cells}

    def evaluate_result(self, loss: float) -> dict[str, float]:
        return {"value": loss}

    def get_one_result(self) -> dict[str, float]:
        return {"loss": 0}
