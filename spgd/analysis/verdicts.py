"""From the evidence of many comparisons to verdicts that allow for their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spgd.analysis.evidence import ALPHA, Evidence, Levels

VERDICTS = ("better", "worse", "equivalent", "undecided")


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's step-down adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1.0)[np.argsort(order)]


def judge(family: Sequence[tuple[Evidence, int]]) -> list[dict[str, Any]]:
    """Describe each comparison. Its sign is 1 if a positive effect is good, and else −1."""
    if not family:
        return []
    differs = holm([each.p_value for each, _ in family])
    within = holm([each.p_equivalent for each, _ in family])
    # What the next comparison to be settled would have to reach.
    levels = Levels(*(ALPHA / max(1, (each >= ALPHA).sum()) for each in (differs, within)))
    rows = []
    for (evidence, sign), p_holm, p_within in zip(family, differs, within, strict=True):
        if p_within < ALPHA:  # A real difference that is too small to matter is none.
            verdict = "equivalent"
        elif p_holm < ALPHA and not evidence.is_negligible:
            verdict = "better" if evidence.positive == (sign > 0) else "worse"
        else:
            verdict = "undecided"
        wins, losses = (evidence.above, evidence.below)[::sign]
        rows.append(
            {"n": evidence.n, "effect": evidence.effect, "test": evidence.test}
            | dict(zip(("ci_low", "ci_high"), evidence.interval, strict=True))
            | {"wins": wins, "losses": losses, "margin": evidence.margin}
            | {"p_value": evidence.p_value, "p_holm": p_holm, "p_equivalent": p_within}
            | {"verdict": verdict}
            | {"n_needed": evidence.size_needed(levels) if verdict == "undecided" else None}
        )
    return rows


def count_verdicts(comparisons: pd.DataFrame) -> dict[str, int]:
    return {verdict: int((comparisons["verdict"] == verdict).sum()) for verdict in VERDICTS}
