"""From the evidence of several comparisons to verdicts that allow for their number."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from spgd.verdicts.evidence import FEWEST_FOR_EQUIVALENCE, Evidence

ALPHA = 0.05
VERDICTS = ("better", "worse", "equivalent", "undecided")


def holm(p_values: Sequence[float]) -> np.ndarray:
    """Holm's step-down adjusted p-values, in the order given."""
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1.0)[np.argsort(order)]


def judge(family: Sequence[Evidence], looks: int = 1, over: str = "seeds") -> list[dict[str, Any]]:
    """Each verdict, with an interval from which it can be read.

    `looks` is how often the results may be judged as seeds are added. Each look has an equal
    part of the error rate, so that it holds wherever one stops.
    """
    p_values = [each.p_value for each in family]
    differs = np.minimum(looks * holm(p_values), 1)
    level = ALPHA / looks / max(1, len(family))
    holm_level = ALPHA / looks / max(1, (differs >= ALPHA).sum())
    rows = []
    for evidence, p_value, p_holm in zip(family, p_values, differs, strict=True):
        low, high = evidence.interval(level)
        if p_holm < ALPHA and low <= 0 <= high:  # Holm's later steps ask less than the first.
            near = evidence.interval(holm_level)
            low, high = (near[0], high) if near[0] > 0 else (low, near[1])
        p_equivalent = min(1, evidence.p_equivalent * ALPHA / level)
        if p_equivalent < ALPHA:  # A real difference that is too small to matter is none.
            verdict = "equivalent"
        elif p_holm < ALPHA and max(-low, high) >= evidence.margin:
            verdict = "better" if low > 0 else "worse"
        else:
            verdict = "undecided"
        rows.append(
            {"verdict": verdict, "low": low, "high": high, "n": evidence.n}
            | {"test": evidence.gains[0].test, "p_value": p_value}
            | {"p_holm": p_holm, "p_equivalent": p_equivalent}
            | (_remedy(evidence, level, over) if verdict == "undecided" else {})
        )
    return rows


def count_verdicts(comparisons: pd.DataFrame) -> dict[str, int]:
    return {verdict: int((comparisons["verdict"] == verdict).sum()) for verdict in VERDICTS}


def _remedy(evidence: Evidence, level: float, over: str) -> dict[str, Any]:
    if not np.isnan(size := evidence.size_needed(level, over)):
        return {"needs": over, "n_needed": size}
    if over == "tasks" and evidence.seeds < FEWEST_FOR_EQUIVALENCE:
        return {"needs": "seeds"}
    if evidence.n > 1 and not evidence.complete:
        return {"needs": "finished runs"}
    return {"needs": "data" if evidence.n > 1 and evidence.shares_data else over}
