"""The five optimizers as a plain loop over one ordinary model: the baseline for speed."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import get_total_norm, parameters_to_vector, vector_to_parameters

from spgd.optim.streams import stream

Loss = Callable[[], Tensor]


class History(NamedTuple):
    losses: list[float]
    grad_norms: list[float]
    accepted: int


def plain_loop(
    params: list[Tensor],
    steps: Iterable[Loss],
    name: str,
    seed: int,
    lr: float,
    amp: float = 0,
    iter_p: int = 1,
    n_p: int = 1,
    **_: Any,
) -> History:
    """Take a step on each loss in `steps`."""
    optimizer = (torch.optim.Adam if name == "adam" else torch.optim.SGD)(params, lr=lr)
    losses, norms, accepted = [], [], 0
    for step, loss in enumerate(steps):
        if name.endswith("pgd") and step > 0 and step % iter_p == 0:
            accepted += phase(params, loss, name, seed, step // iter_p - 1, amp, n_p)
        optimizer.zero_grad()
        value = loss()
        value.backward()
        losses.append(value.item())
        norms.append(get_total_norm([p.grad for p in params if p.grad is not None]).item())
        optimizer.step()
    return History(losses, norms, accepted)


@torch.no_grad()
def phase(
    params: list[Tensor], loss: Loss, name: str, seed: int, number: int, amp: float, n_p: int
) -> bool:
    def loss_at(point: Tensor) -> float:
        vector_to_parameters(point, params)
        return loss().item()

    here = parameters_to_vector(params)
    draw: dict[str, Any] = {"device": here.device}
    draw["generator"] = stream(seed, "offsets", number, **draw)
    if name == "pgd":
        vector_to_parameters(here + amp / math.sqrt(3) * torch.randn(len(here), **draw), params)
        return True
    current = loss().item()
    candidates = here + amp * (2 * torch.rand(n_p, len(here), **draw) - 1)
    scores = [loss_at(candidate) for candidate in candidates]
    pick = scores.index(min(scores))
    if name == "rpgd":
        pick = int(torch.randint(n_p, (1,), generator=stream(seed, "pick", number)))
    keep = scores[pick] <= current
    vector_to_parameters(candidates[pick] if keep else here, params)
    return keep
