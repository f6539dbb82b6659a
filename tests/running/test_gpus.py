"""Finding GPUs that work, choosing between them and the CPU, and sharing one."""

import time
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support import NO_CONTROLS, TINY_IMAGES, cells_of, tiny_images, train_cells, updated

from spgd.errors import UserError
from spgd.running import gpus, sharing
from spgd.running.gpus import Gpus
from spgd.running.local import Local
from spgd.running.placement import choose_device
from spgd.running.sharing import side_by_side
from spgd.running.workers import Job, Slot
from spgd.training.clock import clock
from spgd.training.stacks import arrange

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.cuda)]


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(sharing.room, "cells", None)


def machine_with(monkeypatch, usable=0, faults=()):
    found = Gpus([f"cuda:{index}" for index in range(usable)], list(faults))
    monkeypatch.setattr(gpus, "find_gpus", lambda: found)


def moons(samples, **changes):
    return cells_of("moons", "sgd", {"device": "auto", "moons.samples": samples} | changes)["moons"]


def slot_on(device):
    return Slot(device, SimpleNamespace(requested=False), lambda done: None)


@pytest.mark.parametrize(("samples", "expected"), [(1000, "cpu"), (50_000, "cuda")])
def test_auto_takes_a_gpu_for_large_work_whatever_the_seeds(monkeypatch, samples, expected):
    machine_with(monkeypatch, usable=1)
    for seeds in (1, 12):
        assert set(map(choose_device, moons(samples, **{"moons.seeds": seeds}))) == {expected}


def test_a_card_that_is_listed_is_tried_with_a_real_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    found = gpus.find_gpus()
    assert found.usable == []
    assert [fault.startswith("cuda:0 cannot be used") for fault in found.faults] == [True]


@pytest.mark.parametrize(
    ("message", "line"),
    [
        ("The NVIDIA driver on your system is too old (found version 12020).", "driver .*; update"),
        ("CUDA error: no kernel image is available for execution", "V100 .* sm_70.*; install"),
        ("CUDA error: CUDA-capable device(s) is/are busy or unavailable", "another program.*; run"),
    ],
)
def test_a_card_that_cannot_be_used_gets_one_line_with_cause_and_cure(
    monkeypatch, capsys, message, line
):
    card = SimpleNamespace(name="Tesla V100", major=7, minor=0)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: card)
    machine_with(monkeypatch, faults=[fault := gpus.diagnosis(RuntimeError(message), "cuda:0")])
    cells = moons(50_000)
    assert set(map(choose_device, cells)) == {"cpu"}
    assert capsys.readouterr().err == f"{fault}.\n"
    with pytest.raises(UserError, match=line):
        choose_device(moons(1000, device="cuda")[0])
    monkeypatch.setenv("SLURM_JOB_GPUS", "0")
    with pytest.raises(UserError, match=line):
        choose_device(cells[0])


def test_a_build_without_cuda_is_named_only_beside_a_card(monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.find_gpus.__wrapped__().faults == []
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: NVIDIA A30'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert "without CUDA" in gpus.find_gpus.__wrapped__().faults[0]


def test_a_slurm_job_with_a_gpu_never_takes_the_cpu_in_silence(monkeypatch, capsys):
    machine_with(monkeypatch)
    monkeypatch.setenv("SLURM_GPUS_ON_NODE", "1")
    with pytest.raises(UserError, match="Slurm gave this job a GPU, but"):
        choose_device(moons(50_000)[0])
    assert choose_device(moons(1000)[0]) == "cpu"
    assert "moons is too small" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("cells", "cards", "most", "sizes"),
    [
        (6, 1, None, [3, 3]),
        (4, 1, None, [2, 2]),
        (3, 4, None, [1] * 3),
        (8, 2, None, [2] * 4),
        (4, 1, 1, [1] * 4),
        (8, 2, 4, [2] * 4),
    ],
)
def test_cells_share_cards_but_leave_none_idle(monkeypatch, cells, cards, most, sizes):
    machine_with(monkeypatch, cards)
    monkeypatch.setenv("SPGD_CELLS_PER_GPU", "3")
    changes = TINY_IMAGES | {"images.seeds": cells, "images.model": "cifar-resnet18"}
    stacks = arrange(*cells_of("images", "sgd", changes, {"digit-images": tiny_images()}).values())
    groups = Local(most)._groups(stacks, [Job("", print, "cuda")] * cells)
    assert list(map(len, groups)) == sizes
    assert sorted(index for group in groups for index in group) == list(range(cells))


def test_cells_take_turns_and_are_charged_their_share_of_the_time():
    order, charged = [], []

    def work(name, steps, slot):
        started = clock.now()
        for step in range(steps):
            order.append(name)
            time.sleep(0.01)
            slot.report(step / steps)
        charged.append(clock.now() - started)

    started = time.perf_counter()
    side_by_side([partial(work, "a", 2), partial(work, "b", 4)], slot_on("cpu"))
    assert "".join(order) == "ababbb"
    assert 0.04 <= sum(charged) <= time.perf_counter() - started
    assert clock.speed == 1


@pytest.mark.parametrize("device", DEVICES)
def test_running_out_of_memory_lowers_the_cells_at_once_and_loses_none(capsys, device):
    running, finished = [], []

    def work(number, slot):
        if device != "cpu":
            _held = torch.empty(int(0.4 * free), dtype=torch.uint8, device=device)
        elif len(running) == 2:
            raise UserError("as the trainer words it") from torch.OutOfMemoryError()
        running.append(number)
        slot.report(0.5)
        finished.append(running.pop(running.index(number)))

    free = device != "cpu" and torch.cuda.mem_get_info(device)[0]
    side_by_side([partial(work, number) for number in range(5)], slot_on(device))
    assert sorted(finished) == list(range(5))
    assert capsys.readouterr().err == f"{device} ran out of memory, and goes on with 2 at once.\n"


def test_a_cell_that_does_not_fit_alone_fails_after_the_others_have_finished():
    finished = []

    def too_large(slot):
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        side_by_side([too_large, finished.append, finished.append], slot_on("cpu"))
    assert len(finished) == 2


@pytest.mark.cuda
def test_a_study_that_shares_a_gpu_equals_its_cells_trained_alone(monkeypatch):
    monkeypatch.setenv("SPGD_CELLS_PER_GPU", "3")
    changes = TINY_IMAGES | NO_CONTROLS | {"device": "auto", "optimizers": ["adam", "spgd"]}
    data = {"digit-images": tiny_images()}
    study, _ = updated("images", changes, data)
    for run in study.testbeds["images"].runs():
        assert run.provenance["device"] == torch.cuda.get_device_name()
        (cells,) = cells_of("images", run.optimizer, changes | {"device": "cuda"}, data).values()
        np.testing.assert_array_equal(run.traces["loss"], train_cells(cells)["loss"])
