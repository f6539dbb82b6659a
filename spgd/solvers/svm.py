"""The linear SVM, Σ max(0, 1 - y wᵀx) + λ‖w‖², solved through its dual."""

import numpy as np

from spgd.store.arrays import Arrays


def projected_gradient(
    signed_points: np.ndarray, ridge: float, step: float, iterations: int, rng: np.random.Generator
) -> Arrays:
    """Maximise 1ᵀα - αᵀKα / (4λ) over 0 ≤ α ≤ 1, recording the start and every iteration.

    With Z the rows y·x, K is ZZᵀ and w is Zᵀα / (2λ), so K itself is never formed.
    """
    alpha, records = rng.uniform(size=len(signed_points)), []
    for _ in range(iterations + 1):
        w = alpha @ signed_points / (2 * ridge)
        slack, penalty = 1 - signed_points @ w, ridge * w @ w  # The slack is the dual's gradient.
        moved = np.clip(alpha + step * slack, 0, 1)
        records.append(
            {
                "path": w,
                "primal": slack.clip(min=0).sum() + penalty,
                "dual": alpha.sum() - penalty,
                "grad_norm": np.linalg.norm(moved - alpha) / step,
            }
        )
        alpha = moved
    return {name: np.array([record[name] for record in records]) for name in records[0]}
