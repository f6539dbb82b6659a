"""Where bfloat16 is faster than float32."""

import torch

PRECISIONS = ("auto", "float32", "bfloat16")


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies in bfloat16 itself. Emulating that is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    native = any(features.get(name) for name in ("avx512_bf16", "amx_tile"))
    return native and torch.backends.mkldnn.is_available()
