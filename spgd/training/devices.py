"""Setting a device up for training."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from spgd.errors import causes

GRAPHS = "SPGD_CUDA_GRAPHS"


def set_up(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
        # By default, float32 convolutions drop to TF32 and differ from run to run.
        torch.backends.cudnn.allow_tf32, torch.backends.cudnn.deterministic = False, True


@contextmanager
def without_atomics(device: torch.device, wanted: bool = True) -> Iterator[None]:
    """For code that was not written to avoid them: a GPU's atomic sums differ from run to run."""
    if switched := wanted and device.type == "cuda":
        torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        # With `warn_only`, the fused kernels for attention would go on using them.
        with sdpa_kernel(SDPBackend.MATH) if switched else nullcontext():
            yield
    finally:
        if switched:
            torch.use_deterministic_algorithms(False)


def seed_globally(seed: int, device: torch.device) -> None:
    """Seed the generators that a user's model may draw from without naming one."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


def records_graphs(device: torch.device) -> bool:
    return device.type == "cuda" and torch.version.hip is None and os.environ.get(GRAPHS) != "0"


def describe_device(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def wait_for(device: torch.device) -> None:
    """Until this cell's kernels have run. Those of other cells have streams of their own."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def is_out_of_memory(error: BaseException) -> bool:
    """CUDA's libraries allocate for themselves, and each has its own words for failing to."""
    return any(
        isinstance(each, torch.OutOfMemoryError)
        or any(words in str(each) for words in ("CUDA error: out of memory", "_ALLOC_FAILED"))
        for each in causes(error)
    )
