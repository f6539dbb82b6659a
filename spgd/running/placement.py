"""Whether a cell trains on a GPU or on the CPU."""

from contextlib import suppress

from spgd import paths
from spgd.errors import UserError, say_once
from spgd.running import gpus
from spgd.running.executors import executor_options
from spgd.running.memory import ALWAYS_FITS, check_memory
from spgd.store.results import DAMAGED, ResultFile
from spgd.study.cell import Cell
from spgd.study.plan import Study

GPU_PAYS_FROM = 2_000_000
"""Below this size, the cores finish a stacked step in the time that a GPU takes to be given it."""


def choose_device(cell: Cell) -> str:
    """It follows from the task alone, so all cells that are compared get the same kind."""
    if cell.task.device != "auto":
        return checked_device(cell.task.device)
    if not suits_a_gpu(cell):
        if gpus.slurm_gave_a_gpu():
            say_too_small(cell)
        return "cpu"
    return best_device()


def suits_a_gpu(cell: Cell) -> bool:
    """One of unknown size may."""
    return not 0 < cell.size < GPU_PAYS_FROM


def say_too_small(cell: Cell) -> None:
    say_once(f"{cell.task.testbed} is too small to gain from a GPU, and trains on the CPU.")


def best_device() -> str:
    if gpus.slurm_gave_a_gpu():
        return checked_device("cuda")
    for fault in gpus.find_gpus().faults:
        say_once(f"{fault}.")
    return "cuda" if gpus.find_gpus().usable else "cpu"


def checked_device(name: str) -> str:
    if name == "cpu":
        return name
    found = gpus.find_gpus()
    if name in found.usable or (name == "cuda" and found.usable):
        return name
    if found.faults:
        raise UserError(found.faults[0])
    if gpus.slurm_gave_a_gpu() and not found.usable:
        raise UserError(
            "Slurm gave this job a GPU, but PyTorch sees none; look at CUDA_VISIBLE_DEVICES and "
            "nvidia-smi on that node"
        )
    raise UserError(
        f"device: got {name}, but PyTorch sees no such GPU here; "
        f"allowed: one of {', '.join(['auto', 'cpu', *found.usable])}"
    )


def check_devices(study: Study, setting: str) -> None:
    """Refuse a study that lacks a GPU or the memory that it needs, before any download."""
    if executor_options().get("gpus"):  # It trains on another machine.
        return
    for testbed in study.testbeds.values():
        device, largest = testbed.tasks[0].device, max(testbed.tasks, key=lambda t: t.memory)
        is_here = not executor_options().get("slurm")
        if largest.memory > ALWAYS_FITS and is_here and not _has_gpu_results(testbed.name):
            trains_on = best_device() if device == "auto" else checked_device(device)
            check_memory(largest, largest.memory, trains_on)
        if device in ("auto", "cpu") or _has_gpu_results(testbed.name):
            continue
        if setting == "auto" and best_device() == "cpu":
            raise UserError(
                "device: auto found no GPU, and the paper profile's ResNet-18 takes days on a CPU; "
                "allowed: -S 'images.seeds=[]' to leave it out, or -S device=cpu to train it anyway"
            )
        checked_device(device)


def _has_gpu_results(testbed: str) -> bool:
    """As after `dvc pull`, when there may be nothing left to train."""
    with suppress(OSError, *DAMAGED):
        origins = ResultFile.read(paths.RUNS / f"{testbed}.npz").origins.values()
        return any(origin.provenance["device"] != "CPU" for origin in origins)
    return False
