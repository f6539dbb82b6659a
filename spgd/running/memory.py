"""Whether a cell fits into memory, judged before anything is allocated."""

import os
from contextlib import suppress
from pathlib import Path

from spgd.errors import UserError
from spgd.study.cell import PlannedTask

ALWAYS_FITS = 10**9
"""In bytes. Asking a GPU for its memory takes seconds."""
# A container's limit, in versions 2 and 1 of control groups.
_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def memory_of(device: str) -> float:
    """In bytes. `cuda` stands for the largest card."""
    if device != "cpu":
        import torch

        cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        return max((card.total_memory for card in cards), default=float("inf"))
    sizes = [float("inf")]
    with suppress(AttributeError, ValueError):  # Windows has neither.
        sizes.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for file in _LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(file).read_bytes()))
    return min(sizes)


def check_memory(task: PlannedTask, needed: int, device: str) -> None:
    if needed > (available := memory_of(device)):
        place = "this machine" if device == "cpu" else "the GPU"
        raise UserError(
            f"{task.testbed}: one run on {task.name} needs about {needed / 1e9:,.0f} GB of "
            f"memory, but {place} has {available / 1e9:,.0f} GB; choose a smaller model or batch"
        )
