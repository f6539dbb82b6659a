"""Which GPUs work. torch lists a card that it has no kernels for, and hides one it cannot drive."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache

import torch

from spgd.errors import explain
from spgd.running.workers import Job, Slot, run_jobs
from spgd.training.devices import is_out_of_memory

BUILDS = "https://pytorch.org/get-started/locally"


@dataclass(frozen=True)
class Gpus:
    usable: list[str]
    faults: list[str]
    """For the others, each cause with its cure."""


@cache
def find_gpus() -> Gpus:
    """Each tries real kernels in a process of its own, so that this one takes none of it."""
    if not (devices := [f"cuda:{index}" for index in range(torch.cuda.device_count())]):
        wrong_build = not torch.backends.cuda.is_built() and _has_nvidia_card()
        cure = (
            f"torch {torch.__version__} is built without CUDA; install a build with it ({BUILDS})"
        )
        return Gpus([], [f"This machine's GPU cannot be used: {cure}"] * wrong_build)
    found = dict(sorted(run_jobs([Job(each, _fault, each) for each in devices], devices)))
    usable = [devices[index] for index, fault in found.items() if not fault]
    return Gpus(usable, list(dict.fromkeys(filter(None, found.values()))))


def slurm_gave_a_gpu() -> bool:
    names = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")
    return any(map(os.environ.get, names)) or os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"


def _has_nvidia_card() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "-L"], capture_output=True).stdout.startswith(b"GPU")


def _fault(slot: Slot) -> str | None:
    try:
        # One kernel each of torch itself, cuBLAS and cuDNN.
        ones = torch.ones(1, 1, 2, 2, device=slot.device)
        total = torch.nn.functional.conv2d(ones @ ones, ones).item()
    except Exception as error:
        return diagnosis(error, slot.device)
    return None if total == 8 else f"{slot.device} cannot be used: it computes wrongly; replace it"


def diagnosis(error: Exception, device: str) -> str:
    build = f"torch {torch.__version__}"
    if "driver on your system is too old" in str(error):
        return (
            f"The GPU cannot be used: its driver is too old for {build}, which needs CUDA "
            f"{torch.version.cuda}; update it, or install a build for an older CUDA ({BUILDS})"
        )
    if "no kernel image" in str(error):
        card = torch.cuda.get_device_properties(device)
        return (
            f"{card.name} cannot be used: it is sm_{card.major}{card.minor}, and {build} has "
            f"kernels for {' '.join(torch.cuda.get_arch_list())}; install a build for it ({BUILDS})"
        )
    if is_out_of_memory(error) or "busy or unavailable" in str(error):
        return f"{device} cannot be used: another program has taken it; run again once it is free"
    return f"{device} cannot be used: {explain(error)}; check it with nvidia-smi"
