import errno
import os

import numpy as np
import pytest
from support import TINY_IMAGES, cells_of, tiny_images

from spgd import paths
from spgd.errors import Stopped
from spgd.store import loading
from spgd.store.checkpoints import Checkpoint, remove_abandoned
from spgd.store.files import atomic_write, write_text
from spgd.training.stacks import arrange
from spgd.training.trainer import train_stack

SMALL = TINY_IMAGES | {
    "moons.steps": 30,
    "moons.iter_p": 4,
    "moons.seeds": 2,
    "moons.path_every": 3,
    "completion.steps": 12,
    "completion.seeds": 1,
    "optimizers": ["sgd", "adam", "rpgd", "spgd", "lbfgs", "counting", "forgetful", "muon"],
    "tuning.tasks": "none",
    "own_optimizers": {
        "lbfgs": {"path": "torch.optim.LBFGS", "arguments": {"max_iter": 2, "lr": 0.1}},
        "counting": {"path": "forgetful.py:Decaying"},
        "forgetful": {"path": "forgetful.py:Remembering"},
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

class Remembering(torch.optim.SGD):
    # Its list is not in the state_dict, and first matters late.
    def __init__(self, params):
        super().__init__(params)
        self.seen = []
    def step(self):
        self.seen.append(0)
        self.param_groups[0]["lr"] = 0.1 if len(self.seen) < 25 else 0.5
        super().step()
"""


LATE = """
import torch
class Late(torch.optim.SGD):
    def step(self):
        if not self.state:  # Only before the checkpoint.
            from scale import SCALE
            self.param_groups[0]["lr"] *= SCALE
        super().step()
"""


@pytest.fixture(autouse=True)
def workspace(bundled_data, tmp_path):
    (tmp_path / "forgetful.py").write_text(FORGETFUL)


def stack_of(testbed, optimizer, changes=SMALL):
    data = {"digit-images": tiny_images()} if testbed == "images" else None
    if changes.get("device") == "cuda":  # The one that is replayed as a graph.
        changes = changes | {"images.model": "cifar-resnet18"}
    (cells,) = cells_of(testbed, optimizer, changes, data).values()
    return arrange(cells)[0]


def run(stack, stop_after=np.inf):
    """Train, and ask for a stop after that many reports of progress."""
    reports, device = [], stack.first.task.device
    checkpoint = Checkpoint(stack.cells, device, lambda: len(reports) >= stop_after)
    return [
        each | {"seconds": 0} for each in train_stack(stack, device, reports.append, checkpoint)[0]
    ]


def stop(stack, after):
    with pytest.raises(Stopped):
        run(stack, after)


@pytest.mark.parametrize(
    ("testbed", "optimizer", "device"),
    [
        *(("moons", name, "cpu") for name in ("adam", "rpgd", "lbfgs", "counting", "muon")),
        ("completion", "spgd", "cpu"),
        ("images", "spgd", "cpu"),
        *(pytest.param("images", n, "cuda", marks=pytest.mark.cuda) for n in ("adam", "spgd")),
    ],
)
def test_a_stack_stopped_twice_ends_bit_for_bit_as_if_it_never_was(
    testbed, optimizer, device, capsys
):
    stack = stack_of(testbed, optimizer, SMALL | {"device": device})
    expected = run(stack)
    assert not paths.CHECKPOINTS.exists()
    for _ in range(2):
        stop(stack, after=2)
    np.testing.assert_equal(run(stack), expected)
    assert "goes on from step 4." in capsys.readouterr().out


def test_an_optimizer_with_memory_outside_its_state_starts_its_cell_anew(capsys):
    stack = stack_of("moons", "forgetful")
    expected = run(stack)
    stop(stack, after=20)
    np.testing.assert_equal(run(stack), expected)
    assert "starts anew" in capsys.readouterr().out


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-999] + b"x" + b[-998:]]
)
def test_a_damaged_checkpoint_is_reported_and_not_trusted(damage, capsys):
    stack = stack_of("moons", "adam")
    expected = run(stack)
    stop(stack, after=5)
    (file,) = paths.CHECKPOINTS.absolute().glob("*.pt")
    file.write_bytes(damage(file.read_bytes()))
    np.testing.assert_equal(run(stack), expected)
    assert f"The checkpoint {file} is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("change", [{"moons.steps": 31}, {"moons.noise": 0.3}, {"moons.seeds": 3}])
def test_other_settings_data_or_neighbours_do_not_find_it(change, capsys):
    stop(stack_of("moons", "adam"), after=5)
    run(stack_of("moons", "adam", SMALL | change))
    assert "goes on" not in capsys.readouterr().out


def test_a_module_that_was_imported_before_it_still_counts(tmp_path, capsys):
    (tmp_path / "late.py").write_text(LATE)
    (tmp_path / "scale.py").write_text("SCALE = 2")
    late = {"path": "late.py:Late", "arguments": {"momentum": 0.5}}
    stack = stack_of(
        "moons", "late", SMALL | {"optimizers": ["spgd", "late"], "own_optimizers": {"late": late}}
    )
    stop(stack, after=5)
    loading.recorder.sources.clear()
    run(stack)
    assert "goes on" in capsys.readouterr().out
    assert any("scale" in source for source in loading.recorder.sources)
    (tmp_path / "scale.py").write_text("SCALE = 3")
    run(stack)
    assert "goes on" not in capsys.readouterr().out


def test_those_that_nobody_came_back_to_are_removed():
    for name in ("old.pt", "new.pt"):
        write_text(paths.CHECKPOINTS / name, "state")
    os.utime(paths.CHECKPOINTS / "old.pt", (0, 0))
    remove_abandoned()
    assert [file.name for file in paths.CHECKPOINTS.iterdir()] == ["new.pt"]


def test_training_goes_on_when_no_checkpoint_fits_on_the_disk(monkeypatch, capsys):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    stack = stack_of("moons", "adam")
    expected = run(stack)
    write_text(kept := paths.RUNS / "kept.txt", "old")
    monkeypatch.setenv("SPGD_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("os.fsync", full)
    np.testing.assert_equal(run(stack), expected)
    assert "No checkpoint could be saved" in capsys.readouterr().err
    with pytest.raises(OSError, match=r"kept\.txt"), atomic_write(kept) as draft:
        draft.write_text("new")
    assert [file.read_text() for file in paths.RUNS.iterdir()] == ["old"]
    assert not list(paths.CHECKPOINTS.iterdir())
