"""The search for an optimizer's settings.

The first round sweeps the learning rate, on a grid that is the same multiples of the configured
rate for every optimizer. The second varies all settings around the best of those.
"""

import math

import numpy as np

from spgd.study.cell import Arguments

DECADES_BELOW, DECADES_ABOVE = 1.5, 2.0

Factors = dict[str, float]


def search_rounds(trials: int, spans: Factors) -> list[list[Factors]]:
    from torch.quasirandom import SobolEngine

    sweep = math.ceil(trials / 2)
    spacing = (DECADES_BELOW + DECADES_ABOVE) / (sweep - 1)
    # Outwards from the configured rate, so that a tie goes to the smaller change.
    notches = sorted((n - round(DECADES_BELOW / spacing) for n in range(sweep)), key=abs)
    spans = {"lr": 10**spacing} | spans
    points = 2 * SobolEngine(len(spans), scramble=True, seed=0).draw(trials - sweep) - 1
    return [
        [{"lr": 10 ** (spacing * notch)} for notch in notches],
        [
            {name: span**power for (name, span), power in zip(spans.items(), point, strict=True)}
            for point in points.tolist()
        ],
    ]


def scaled(arguments: Arguments, factors: Factors) -> Arguments:
    def scale(value: float, factor: float) -> float:
        if isinstance(value, int):
            return max(1, round(value * factor))
        return value if factor == 1 else float(f"{value * factor:.3g}")

    return arguments | {name: scale(arguments[name], factor) for name, factor in factors.items()}


def best_trial(values: np.ndarray, higher_is_better: bool) -> int:
    """The first with the fewest diverged seeds, and among those the best mean.

    `values` is [trial, seed], with NaN where a cell diverged.
    """
    # In float32, so that equal accuracies tie in whatever order they were added.
    totals = np.nansum(-values if higher_is_better else values, axis=1).astype(np.float32)
    return int(np.lexsort([totals, np.isnan(values).sum(axis=1)])[0])
