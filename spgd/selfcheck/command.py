"""Running the checks in a worker, as training would, and printing their tables."""

import platform
import time
from collections.abc import Callable, Sequence
from contextlib import chdir
from functools import partial
from tempfile import TemporaryDirectory

import torch

from spgd import __version__
from spgd.errors import UserError
from spgd.running.placement import best_device, checked_device
from spgd.running.workers import Job, Slot, run_jobs, usable_cores
from spgd.selfcheck import agreement, timing
from spgd.training import shortcuts
from spgd.training.devices import describe_device

Row = Callable[[Slot], list[str]]
FELL_BACK = " *"


def check_machine(device: str, seconds: float) -> None:
    """`seconds` is how long each CIFAR-10 cell is timed."""
    started, device = (
        time.monotonic(),
        best_device() if device == "auto" else checked_device(device),
    )
    device, on_gpu = "cuda:0" if device == "cuda" else device, device != "cpu"
    tables: dict[Sequence[str], list[Row]] = {
        agreement.COLUMNS: [
            partial(agreement.agreement_row, each) for each in agreement.short_samples(on_gpu)
        ],
        timing.CIFAR_COLUMNS: [
            partial(timing.cifar_row, way, seconds) for way in timing.ways(on_gpu)
        ],
        timing.STACK_COLUMNS: [
            partial(timing.stack_row, each, seconds / 10) for each in timing.stacked_samples()
        ],
    }
    rows = [((), _machine), *((header, row) for header, own in tables.items() for row in own)]
    # The costliest job goes first, so falling costs keep the order.
    jobs = [
        Job(f"row {n}", partial(_noting_fallbacks, row), device, cost=1 / n)
        for n, (_, row) in enumerate(rows, 1)
    ]
    shown, differences = set[Sequence[str]]({()}), []
    fell_back = False
    with TemporaryDirectory() as folder, chdir(folder):
        for index, fields in run_jobs(jobs, [device]):
            if (header := rows[index][0]) not in shown:
                shown.add(header)
                print(
                    f"\n{_line(header)}\n{_line(['-' * 34] + ['-' * 15 + ':'] * len(header[1:]))}"
                )
            print(_line(fields) if header else ", ".join(fields), flush=True)
            differences += fields[:1] * (agreement.FAILED in fields)
            fell_back |= fields[0].endswith(FELL_BACK)
    if fell_back:
        print(f"\n{FELL_BACK} A graph or compiling failed, so this row is of the slower steps.")
    if differences:
        raise UserError(
            f"results differ for {'; '.join(differences)}; train with device: cpu, or with "
            "images.compile: false if only the compiled ones do, and send us these tables"
        )
    print(f"\nAll results agree. This took {time.monotonic() - started:.0f} s.")


def _noting_fallbacks(row: Row, slot: Slot) -> list[str]:
    before = len(shortcuts.dropped)
    name, *fields = row(slot)
    return [name + FELL_BACK * (len(shortcuts.dropped) > before), *fields]


def _machine(slot: Slot) -> list[str]:
    return [
        describe_device(torch.device(slot.device)),
        f"{usable_cores()} cores",
        f"{platform.system()} {platform.machine()}",
        f"Python {platform.python_version()}",
        f"torch {torch.__version__}",
        f"spgd {__version__}",
    ]


def _line(fields: Sequence[str]) -> str:
    return f"| {fields[0]:<34} | {' | '.join(f'{each:>16}' for each in fields[1:])} |"
