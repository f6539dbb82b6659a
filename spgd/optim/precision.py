"""Where bfloat16 is faster than float32, and what to do where it is not."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

PRECISIONS = ("auto", "float32", "bfloat16")
_PRODUCTS = {"matmul", "mm", "addmm"}


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself. Emulating that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return _cpu_has_bfloat16()


def fast_bfloat16_products(device: torch.device) -> AbstractContextManager[Any]:
    """A CPU without bfloat16 gets the same products, to rounding, over twenty times as fast."""
    return _InFloat32() if device.type == "cpu" and not _cpu_has_bfloat16() else nullcontext()


def _cpu_has_bfloat16() -> bool:
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_tile"))
    return native and torch.backends.mkldnn.is_available()


class _InFloat32(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func.__name__ in _PRODUCTS and args[0].dtype == torch.bfloat16:
            return func(*map(Tensor.float, args), **(kwargs or {})).bfloat16()
        return func(*args, **(kwargs or {}))
