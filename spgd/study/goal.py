"""The validation value that a testbed's runs race to, and the lengths that they are trained for."""

from dataclasses import dataclass
from typing import Annotated, Any

from spgd.study.rules import Rule, list_of, number, or_null

GOAL_KEYS = ("target", "budgets")
BUDGETS_FOR_A_TARGET = [0.5, 1.0, 2.0]
"""Under a decaying schedule, if a target comes without any."""

_VALUE = number("of any sign", lambda value: True)
_TARGET = Rule(
    "a value of the main metric, or a block with one for each task",
    lambda target: all(
        map(_VALUE.holds, target.values() if isinstance(target, dict) else [target])
    ),
)
_MULTIPLES = list_of(number("from 0.01 to 100", lambda times: 0.01 <= times <= 100), empty=True)
_BUDGETS = Rule(_MULTIPLES.allowed, _MULTIPLES.holds, lambda each: sorted({1.0, *map(float, each)}))


@dataclass(frozen=True, kw_only=True)
class Goal:
    target: Annotated[Any, or_null(_TARGET)] = None
    """None stands for what the strongest baseline ends at."""
    budgets: Annotated[list[float] | None, or_null(_BUDGETS)] = None
    """Multiples of the steps."""

    def target_of(self, task: str) -> float | None:
        return self.target.get(task) if isinstance(self.target, dict) else self.target

    def budgets_of(self, task: str, decays: bool) -> list[float]:
        """Empty if the task is trained for its own steps alone."""
        if self.budgets and len(self.budgets) > 1:
            return self.budgets
        return BUDGETS_FOR_A_TARGET if decays and self.target_of(task) is not None else []
