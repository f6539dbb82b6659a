"""Batched matrix products, by whichever of PyTorch's libraries is faster for their size."""

from functools import cache

import torch
from torch import Tensor

# Below this many multiplications, calling oneDNN costs more than it saves.
ONEDNN_FROM = 1_500_000


def product(left: Tensor, right: Tensor, plus: Tensor | None = None) -> Tensor:
    """`left @ right + plus`, for each index of axis 0."""
    _, rows, inner = left.shape
    if inner == 1:
        result = left * right
    elif rows * inner * right.shape[2] >= ONEDNN_FROM and _suits_onednn(left, right):
        each = [_onednn_linear(a, b) for a, b in zip(left, right.mT, strict=True)]
        result = each[0][None] if len(each) == 1 else torch.stack(each)
    else:
        return torch.bmm(left, right) if plus is None else torch.baddbmm(plus, left, right)
    return result if plus is None else result.add_(plus)


def _suits_onednn(left: Tensor, right: Tensor) -> bool:
    differentiated = torch.is_grad_enabled() and (left.requires_grad or right.requires_grad)
    return left.is_cpu and left.dtype == torch.float32 and not differentiated and _has_onednn()


def _onednn_linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`inputs @ weight.T`. The op is private; the public ones need tensors in oneDNN's layout."""
    return torch.ops.mkldnn._linear_pointwise.default(inputs, weight, None, "none", [], "")


@cache
def _has_onednn() -> bool:
    # MKL, which `bmm` calls, leaves AVX-512 unused on AMD CPUs. oneDNN is twice as fast there.
    if torch.backends.cpu.get_cpu_capability() != "AVX512":
        return False
    probe = torch.ones(2, 2, dtype=torch.float32, device="cpu")
    try:
        _onednn_linear(probe, probe)
    except (AttributeError, RuntimeError, TypeError):  # The op is missing, or has changed.
        return False
    return True
