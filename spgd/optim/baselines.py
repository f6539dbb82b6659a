"""torch's AdamW and Muon, with the parameter groups that they are usually given."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from spgd.optim.precision import fast_bfloat16_products
from spgd.optim.scoring import Closure


def adamw(
    params: Iterable[Tensor],
    lr: float = 1e-3,
    betas: Sequence[float] = (0.9, 0.999),
    weight_decay: float = 0.01,
    eps: float = 1e-8,
    fused: bool | None = None,
    stacked: bool = False,
) -> optim.AdamW:
    """AdamW that decays matrices and filters, but not biases and norms.

    With `stacked`, axis 0 of every weight runs over independent models.

    >>> layer = torch.nn.Linear(3, 2)
    >>> [group["weight_decay"] for group in adamw(layer.parameters()).param_groups]
    [0.01, 0.0]
    """
    params = _weights(params)
    groups = [
        {"params": own, "weight_decay": decay}
        for is_matrix, decay in ((True, weight_decay), (False, 0.0))
        if (own := [param for param in params if (param.ndim - stacked >= 2) == is_matrix])
    ]
    return optim.AdamW(groups, lr, (betas[0], betas[1]), eps, fused=fused, foreach=not fused)


class Muon(optim.Optimizer):
    """Muon on the hidden matrices and filters, and `adamw` on all other weights.

    The first and the last matrix are not hidden, unless there are no others. Muon's steps are
    scaled to the size of AdamW's (Liu et al., arXiv:2502.16982), so both share `lr`.

    >>> layers = torch.nn.Sequential(*(torch.nn.Linear(n, n + 1) for n in (2, 3, 4)))
    >>> [each.shape for each in Muon(layers.parameters()).param_groups[0]["params"]]
    [torch.Size([4, 3])]
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        lr: float = 1e-3,
        momentum: float = 0.95,
        weight_decay: float = 0.01,
    ) -> None:
        params = _weights(params)
        matrices = [param for param in params if param.ndim >= 2]
        hidden = matrices[1:-1] or matrices
        rest = [param for param in params if param not in {*hidden}]
        # Built on a stand-in, because torch refuses filters. `step` shows it them as matrices.
        muon = optim.Muon(
            [torch.zeros(1, 1)], lr, weight_decay, momentum, adjust_lr_fn="match_rms_adamw"
        )
        muon.param_groups[0]["params"] = hidden
        self.parts = [muon, *([adamw(rest, lr, weight_decay=weight_decay)] if rest else [])]
        super().__init__([g for part in self.parts for g in part.param_groups], {"lr": lr})
        self._share()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"parts": self.parts}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._share()

    def step(self, closure: Closure | None = None) -> Tensor | None:  # type: ignore[override]
        loss = closure and torch.enable_grad()(closure)()
        hidden = self.param_groups[0]["params"]
        filters = {p: (p.data, p.grad) for p in hidden if p.ndim > 2 and p.grad is not None}
        for param, (data, grad) in filters.items():
            param.data = data.flatten(1)
            param.grad = grad.flatten(1)
        with fast_bfloat16_products(self.param_groups[-1]["params"][0].device):
            self.parts[0].step()
        for part in self.parts[1:]:
            part.step()
        for param, (data, grad) in filters.items():
            param.data = data.copy_(param.data.view_as(data))
            param.grad = grad
        return loss

    def _share(self) -> None:
        """The parts work on the groups and the state that a checkpoint holds."""
        for part, own in zip(self.parts, (slice(1), slice(1, None)), strict=False):
            part.param_groups, part.state = self.param_groups[own], self.state


def _weights(params: Iterable[Tensor]) -> list[Tensor]:
    weights = list(params)
    if not all(isinstance(each, Tensor) for each in weights):
        raise TypeError("this optimizer makes its own groups, so give it the weights alone")
    return weights
