import errno
from contextlib import nullcontext

import numpy as np
import pytest
from support import TINY_IMAGES, plan, prepared, tiny_images

from spgd import paths
from spgd.store.arrays import write_groups, write_json
from spgd.store.files import atomic_write, write_text
from spgd.training.checkpoints import Checkpoints, Stopped
from spgd.training.stage import run_stage
from spgd.unfinished import Unfinished

SMALL = TINY_IMAGES | {
    "moons.steps": 30,
    "moons.iter_p": 4,
    "moons.seeds": 2,
    "moons.path_every": 3,
    "completion.steps": 12,
    "completion.seeds": 1,
    "optimizers": ["sgd", "adam", "rpgd", "spgd", "lbfgs", "forgetful"],
    "own_optimizers": {
        "lbfgs": {"path": "torch.optim.LBFGS", "arguments": {"max_iter": 2, "lr": 0.1}},
        "forgetful": {"path": "forgetful.py:Decaying"},
    },
}
FORGETFUL = """
import torch
class Decaying(torch.optim.SGD):
    count = 0  # Not in the state_dict.
    def step(self):
        self.count += 1
        self.param_groups[0]["lr"] = 1 / self.count
        super().step()
"""


@pytest.fixture(autouse=True)
def workspace(bundled_data, tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))
    (tmp_path / "forgetful.py").write_text(FORGETFUL)


def lay_out(stage, changes=SMALL):
    testbed = stage.partition("-")[0]
    data = (
        {"digit-images": tiny_images()}
        if testbed == "images"
        else prepared(testbed, changes, [10**6])
    )
    write_groups(paths.PREPARED / f"{testbed}.npz", data)
    write_json(paths.PLAN / f"train/{stage}.json", plan(changes)[f"train/{stage}"])
    return Unfinished(stage.split("-")), data


def run(work, data, stop_after=None):
    """Train, and tell the stage to stop after that many reports of progress."""
    checkpoints, reports = Checkpoints(work), []

    def report(done):
        reports.append(done)
        checkpoints.stop.value = stop_after is not None and len(reports) >= stop_after

    return run_stage(work.job, data, lambda part: nullcontext(report), 1, checkpoints)[0]


def assert_identical(ours, expected):
    assert ours.keys() == expected.keys()
    for name, traces in expected.items():
        np.testing.assert_equal(ours[name] | {"seconds": 0}, traces | {"seconds": 0})


@pytest.mark.parametrize(
    ("stage", "device"),
    [
        *((f"moons-{name}", "cpu") for name in ("adam", "rpgd", "lbfgs")),
        ("completion-spgd", "cpu"),
        ("images-spgd-0", "cpu"),
        *(
            pytest.param(f"images-{name}-0", "cuda", marks=pytest.mark.cuda)
            for name in ("adam", "spgd")
        ),
    ],
)
def test_a_stage_stopped_twice_ends_bit_for_bit_as_if_it_never_was(stage, device, capsys):
    work, data = lay_out(stage, SMALL | {"device": device})
    expected = run(work, data)
    assert not work.folder.exists()
    for _ in range(2):
        with pytest.raises(Stopped):
            run(work, data, stop_after=2)
    assert_identical(run(work, data), expected)
    assert "goes on from step 4." in capsys.readouterr().out


def test_an_optimizer_with_memory_outside_its_state_starts_its_cell_anew(capsys):
    work, data = lay_out("moons-forgetful")
    expected = run(work, data)
    with pytest.raises(Stopped):
        run(work, data, stop_after=40)
    assert_identical(run(work, data), expected)
    assert "goes on" not in capsys.readouterr().out


def test_finished_trials_and_cells_are_not_trained_again(monkeypatch):
    monkeypatch.setenv("SPGD_CHECKPOINT_SECONDS", "0")
    tuning = {"tuning.tasks": "moons", "tuning.trials": 5, "tuning.seeds": 1, "moons.steps": 6}
    work, data = lay_out("moons-spgd", SMALL | tuning | {"controls.equal_compute": "all"})
    expected = run(work, data)
    monkeypatch.setattr("spgd.training.job.train", None)
    assert_identical(run(work, data), expected)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-999] + b"x" + b[-998:]]
)
def test_a_damaged_checkpoint_is_reported_and_not_trusted(damage, capsys):
    work, data = lay_out("moons-adam")
    expected = run(work, data)
    with pytest.raises(Stopped):
        run(work, data, stop_after=5)
    (file,) = work.folder.glob("*.pt")
    file.write_bytes(damage(file.read_bytes()))
    assert_identical(run(work, data), expected)
    assert f"The checkpoint {file} is damaged" in capsys.readouterr().err


def test_other_settings_data_or_code_have_another_folder(tmp_path):
    folders = [lay_out("moons-forgetful")[0].folder for _ in range(2)]
    for change in ({"moons.steps": 31}, {"moons.noise": 0.3}):
        folders.append(lay_out("moons-forgetful", SMALL | change)[0].folder)
    (tmp_path / "forgetful.py").write_text(FORGETFUL + "# Edited since the plan was made.\n")
    folders.append(Unfinished(["moons", "forgetful"]).folder)
    assert (folders[0], len(set(folders))) == (folders[1], 4)


def test_training_goes_on_when_no_checkpoint_fits_on_the_disk(monkeypatch, capsys):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    work, data = lay_out("moons-adam")
    expected = run(work, data)
    write_text(kept := paths.RUNS / "kept.txt", "old")
    monkeypatch.setenv("SPGD_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("os.fsync", full)
    assert_identical(run(work, data), expected)
    assert "No checkpoint could be saved" in capsys.readouterr().err
    with pytest.raises(OSError, match=r"kept\.txt"), atomic_write(kept) as draft:
        draft.write_text("new")
    assert [file.read_text() for file in paths.RUNS.iterdir()] == ["old"]
    assert not list(work.folder.iterdir())
