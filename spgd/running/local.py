"""The executor for this machine's cores and GPUs."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from spgd import __version__, paths
from spgd.errors import UserError
from spgd.running.executors import executor_options
from spgd.running.progress import Report
from spgd.running.workers import Job, Slot, run_jobs, usable_cores
from spgd.store.cells import Origin, Result, Store
from spgd.store.checkpoints import Checkpoint, remove_abandoned
from spgd.store.loading import is_custom, recorder, resolve
from spgd.store.results import DAMAGED, ResultFile
from spgd.store.sources import changed_meanwhile, release
from spgd.study.cell import Cell, training_code
from spgd.study.plan import Study
from spgd.training.devices import describe_device
from spgd.training.stacks import Stack

GPU_PAYS_FROM = 2_000_000
"""Below this size, the cores finish a stacked step in the time that a GPU takes to be given it."""
CALL_OVERHEAD = 200_000
"""What calling PyTorch adds to any step, in the same unit."""


@dataclass(frozen=True)
class Local:
    most: int | None = None
    """How many stacks may train at once."""

    def train(self, stacks: list[Stack], report: Report) -> Iterator[Stack]:
        """Yield each stack once its results are in the store."""
        # The first optimizer that a process builds imports a second's worth of torch.
        torch.optim.SGD([torch.zeros(1)])
        remove_abandoned()
        jobs = [job_for(stack, partial(_train, stack)) for stack in stacks]
        for index, _ in self.run(jobs, stacks[0].first.task.large, report):
            yield stacks[index]

    def run(self, jobs: list[Job], large: bool, report: Report) -> Iterator[tuple[int, Any]]:
        """A large model gets a GPU to itself, or else all the cores. A small one gets one core."""
        gpus = [f"cuda:{index}" for index in range(usable_gpus())]
        return run_jobs(jobs, gpus + ["cpu"] * (1 if large else usable_cores()), report, self.most)


def job_for(stack: Stack, work: Callable[[Slot], Any], device: str | None = None) -> Job:
    cell = stack.first
    custom = [
        path for path in (cell.task.problem, *cell.optimizer.paths) if path and is_custom(path)
    ]
    return Job(
        name=f"{cell.task.testbed}, {cell.optimizer.name}",
        work=partial(_with_threads, cell.task.large, work),
        device=device or choose_device(cell),
        cost=cost(stack),
        code=" ".join(custom),
    )


def cost(stack: Stack) -> float:
    """A rough guess, to order jobs and to tell how much is left."""
    cell, setup = stack.first, stack.first.task.setup
    steps = (cell.recipe.horizon or setup["steps"]) if "steps" in setup else 100
    arguments = cell.optimizer.arguments if {"n_p", "iter_p"} <= {*cell.optimizer.takes} else {}
    scored = (arguments["n_p"] + 1) / arguments["iter_p"] if arguments else 0
    return steps * (CALL_OVERHEAD + cell.width * cell.size) * (1 + scored / 3)


def choose_device(cell: Cell) -> str:
    """It follows from the task alone, so all cells that are compared get the same kind."""
    if cell.task.device == "auto":
        # A problem that is not stacked has no known size.
        return "cuda" if usable_gpus() and not 0 < cell.size < GPU_PAYS_FROM else "cpu"
    _check_device(cell.task.device)
    return cell.task.device


def check_devices(study: Study, setting: str) -> None:
    """Refuse a study that needs a missing GPU before its data is downloaded."""
    if executor_options().get("gpus"):  # This is a cluster's login node.
        return
    for testbed in study.testbeds.values():
        device = testbed.tasks[0].device
        if device in ("auto", "cpu") or _has_gpu_results(testbed.name):
            continue
        if setting == "auto" and not usable_gpus():
            raise UserError(
                "device: auto found no GPU, and the paper profile's ResNet-18 takes days on a CPU; "
                "allowed: -S 'images.seeds=[]' to leave it out, or -S device=cpu to train it anyway"
            )
        _check_device(device)


def _has_gpu_results(testbed: str) -> bool:
    """As after `dvc pull`, when there may be nothing left to train."""
    with suppress(OSError, *DAMAGED):
        origins = ResultFile.read(paths.RUNS / f"{testbed}.npz").origins.values()
        return any(origin.provenance["device"] != "CPU" for origin in origins)
    return False


def _check_device(name: str) -> None:
    if name != "cpu" and int(name.partition(":")[2] or 0) >= (gpus := usable_gpus()):
        allowed = ["auto", "cpu", *(f"cuda:{index}" for index in range(gpus))]
        raise UserError(
            f"device: got {name}, but PyTorch sees no such GPU here; "
            f"allowed: one of {', '.join(allowed)}"
        )


def usable_gpus() -> int:
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _with_threads(large: bool, work: Callable[[Slot], Any], slot: Slot) -> Any:
    if not large:  # Small models gain nothing from threads.
        torch.set_num_threads(1)
    return work(slot)


def _train(stack: Stack, slot: Slot) -> None:
    first, device = stack.first, describe_device(torch.device(slot.device))
    if release(torch.__version__) != first.torch:
        raise UserError(
            f"the study was planned with torch {first.torch}, but would be trained with "
            f"{torch.__version__}; use the same environment for both"
        )
    checkpoint = Checkpoint(stack.cells, device, lambda: slot.stop.requested)
    trained, provenance = resolve(first.task.trainer)(stack, slot.device, slot.report, checkpoint)
    if training_code(first.task, first.optimizer) != first.code:
        checkpoint.remove()
        raise changed_meanwhile("spgd's training code")
    store, origin = Store(), Origin({"spgd": __version__} | provenance, recorder.sources)
    for cell, traces in zip(stack.cells, trained, strict=True):
        store.put(cell.key, Result(traces, origin))
    checkpoint.remove()
