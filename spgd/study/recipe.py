"""How a cell trains, whichever optimizer it has."""

from dataclasses import dataclass, fields
from typing import Annotated, Any

from spgd.study.rules import POSITIVE, integer, number, one_of, or_null

KEYS = ("schedule", "warmup", "final_lr", "clip", "batch_size")
"""Those that a testbed's block in params.yaml may have."""


@dataclass(frozen=True, kw_only=True)
class Recipe:
    schedule: Annotated[str, one_of("constant", "cosine", "linear", "wsd")] = "constant"
    warmup: Annotated[float, number("from 0 to below 1", lambda share: 0 <= share < 1)] = 0.0
    """The share of the steps over which the rate rises to its peak."""
    final_lr: Annotated[float, number("from 0 to 1", lambda share: 0 <= share <= 1)] = 0.0
    """The share of the peak that the rate decays to."""
    clip: Annotated[float | None, or_null(POSITIVE)] = None
    batch_size: Annotated[int | None, or_null(integer(1, 10**9))] = None

    horizon: int | None = None
    """The steps to train for, if not the task's own. The schedule spans them."""
    budget: float = 1.0
    """The same, as a multiple of the task's own."""
    nudge: bool = False
    """Whether the initial weights move by one rounding unit."""
    validation_share: float | None = None
    """If given, this share of the training part takes the place of the test part."""

    @property
    def is_scheduled(self) -> bool:
        return self.schedule != "constant" or self.warmup > 0

    @property
    def decays(self) -> bool:
        """Then a run's middle says little about where a shorter run would end."""
        return self.schedule != "constant" and self.final_lr < 1

    @property
    def settings(self) -> dict[str, Any]:
        """Those of `KEYS` that differ from plain training."""
        values = ((each, getattr(self, each.name)) for each in fields(self) if each.name in KEYS)
        return {each.name: value for each, value in values if value != each.default}
