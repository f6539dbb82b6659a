"""What each column of cells.csv measures: its direction, its margin and how it is shown."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Metric:
    name: str
    label: str
    better: Literal["higher", "lower"] | None = None
    """None for a diagnostic or a custom score. A testbed's own `better` takes precedence."""
    margin: Literal["accuracy", "success", "relative"] = "relative"
    """The key of `margins` in params.yaml that says which difference is negligible."""
    from_loss: bool = False
    """Whether it is derived from the loss curve, so that training need not score it."""
    held_out: bool = True
    """Whether it may be measured on test data, as any custom score may."""
    censored_at: str | None = None
    """The column that its value is known to exceed, where it is empty in a run that finished."""
    scale: float = 1
    """From the unit in cells.csv to the one that readers see."""
    unit: str = ""
    delta_unit: str = ""
    decimals: int | None = None
    """None shows three significant digits."""

    @property
    def is_rate(self) -> bool:
        """A rate is compared in points, and anything else relative to the baseline."""
        return self.margin != "relative"

    def heading(self, delta: bool = False) -> str:
        unit = self.delta_unit if delta else self.unit
        return self.label[0].upper() + self.label[1:] + (f" ({unit})" if unit else "")


@dataclass(frozen=True)
class Criterion:
    """A metric as a study judges it."""

    metric: Metric
    sign: int
    """1 if higher is better, and else −1."""
    margin: float
    """A smaller difference is negligible: in a rate, or else as a share of the baseline."""


_LOSS: dict[str, Any] = {"from_loss": True, "held_out": False}
_PERCENT: dict[str, Any] = {"scale": 100, "unit": "%", "delta_unit": "points"}
_STEPS: dict[str, Any] = {"unit": "steps", "delta_unit": "steps", "decimals": 0}
_BUILT_IN = (
    Metric("test_accuracy", "test accuracy", "higher", "accuracy", decimals=1, **_PERCENT),
    Metric(
        "train_accuracy", "accuracy", "higher", "accuracy", held_out=False, decimals=1, **_PERCENT
    ),
    Metric("success", "success rate", "higher", "success", decimals=0, **_LOSS, **_PERCENT),
    Metric("final_loss", "final loss", "lower", **_LOSS),
    Metric("best_loss", "best value", "lower", **_LOSS),
    Metric("escape_step", "escape time", "lower", censored_at="steps", **_LOSS, **_STEPS),
    Metric("train_mse", "training MSE", "lower", held_out=False),
    Metric("test_rmse", "test RMSE", "lower", decimals=4),
    Metric("test_loss", "test loss", "lower"),
    Metric("distance", "distance to optimum"),
    Metric("duality_gap", "duality gap", decimals=2, **_PERCENT),
    Metric("loss", "training loss"),
    Metric("grad_norm", "gradient norm"),
    Metric("success_step", "first success", held_out=False, censored_at="steps", decimals=0),
    Metric("acceptance_rate", "phases kept", decimals=1, **_PERCENT),
    Metric("stagnation_episodes", "episodes", decimals=1),
    Metric("stagnation_longest", "longest", decimals=0),
    Metric("stagnant_steps", "stagnant steps", decimals=0),
    Metric("plateau_steps", "on a plateau", decimals=0),
    Metric("resting_steps", "at rest", decimals=0),
    Metric("long_episodes", "of 5 steps or more", decimals=1),
    Metric("evaluations", "evaluations", decimals=0),
    Metric("train_seconds", "seconds", decimals=2),
)
METRICS = {metric.name: metric for metric in _BUILT_IN}


def metric_of(name: str) -> Metric:
    """A built-in metric, or the defaults for a custom testbed's own score."""
    return METRICS.get(name) or Metric(name, name.replace("_", " "))
