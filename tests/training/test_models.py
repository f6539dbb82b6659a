"""Any nn.Module: by the key `model`, and as a `ModelTestbed`."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torchvision
from sklearn import datasets, model_selection
from sklearn.metrics import root_mean_squared_error
from support import (
    NO_CONTROLS,
    TINY_IMAGES,
    cells_of,
    examples,
    plan,
    resumed,
    tiny_images,
    trained,
    updated,
)
from torch import nn

from spgd.curvature.hessian import curvature_at
from spgd.errors import UserError
from spgd.running import memory
from spgd.running.placement import check_devices
from spgd.store import loading
from spgd.store.loading import resolve
from spgd.training.data import cell_data
from spgd.training.stacks import Stack
from spgd.training.trainer import build_driver, train_stack

pytestmark = pytest.mark.usefixtures("bundled_data")
MODELS = """
from torch import nn

def same(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))

def lazy(channels, classes):
    return nn.Sequential(nn.Conv2d(channels, 2, 3), nn.Flatten(), nn.LazyLinear(classes))

def huge(inputs, outputs):
    return nn.Sequential(*map(nn.Linear, (inputs, 10**6, 10**6), (10**6, 10**6, outputs)))

import torch

def frozen(inputs, outputs):
    backbone = nn.Sequential(nn.Linear(inputs, 2), nn.BatchNorm1d(2)).requires_grad_(False).eval()
    backbone[0].weight.copy_(torch.load("backbone.pt"))
    return nn.Sequential(backbone, nn.Linear(2, outputs))

SHARED = nn.Linear(13, 3)
def shared(inputs, outputs): return nn.Sequential(SHARED)

def peeking(vocabulary, context):
    attention = nn.TransformerEncoderLayer(8, 1, 8, batch_first=True)
    return nn.Sequential(nn.Embedding(vocabulary, 8), attention, nn.Linear(8, vocabulary))

def bigram(vocabulary, context): return nn.Embedding(vocabulary, vocabulary)
def narrow(inputs, outputs): return nn.Linear(inputs, 2)
def misfit(inputs, outputs): return nn.Linear(inputs + 1, outputs)
def unbuilt(inputs, outputs): return nn.Linear
def unary(inputs): return nn.Linear(inputs, 3)
"""
NOISY = """
import numpy as np, torch
from torch import nn
from spgd.testbed import ModelTestbed

class Noisy(torch.utils.data.Dataset):
    def __init__(self, rows): self.rows = rows
    def __len__(self): return len(self.rows)
    def __getitem__(self, index):
        return self.rows[index, :2] + torch.randn(2) + np.random.rand(), self.rows[index, 2:]

class Settings(ModelTestbed):
    compared, better = ("spread",), {"spread": "lower"}
    width: int = 4

    def model(self):
        return nn.Sequential(nn.Linear(2, self.width), nn.Dropout(0.5), nn.Linear(self.width, 1))
    def loss(self, outputs, targets): return (outputs - targets).square().mean()
    def scores(self, outputs, targets): return {"spread": targets.std()}
    def datasets(self):
        rows = torch.tensor(np.loadtxt("rows.txt")).float()
        return Noisy(rows[:50]), Noisy(rows[50:])
"""
TABLE = NO_CONTROLS | {"tabular.seeds": [2], "tabular.steps": 20, "tabular.hidden": [8]}
WINE = TABLE | {"tabular.datasets": ["wine"], "optimizers": ["sgd"], "curvature.tasks": "none"}


@pytest.fixture(autouse=True)
def models(own_folder):
    Path("models.py").write_text(MODELS)


@pytest.fixture
def noisy():
    Path("testbeds").mkdir()
    Path("testbeds/noisy.py").write_text(NOISY)
    np.savetxt("rows.txt", rows := np.random.default_rng(0).normal(size=(350, 3)))
    block = {
        "seeds": [1],
        "steps": 12,
        "batch_size": 16,
        "lr": 0.01,
        "amp": 0,
        "n_p": 2,
        "iter_p": 3,
    }
    return rows, NO_CONTROLS | {
        "testbeds": ["noisy"],
        "optimizers": ["sgd", "spgd"],
        "noisy": block,
    }


@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize(("table", "score"), [("wine", "test_accuracy"), ("diabetes", "test_rmse")])
def test_the_built_in_network_is_the_same_as_a_users_module(table, score, batch_size):
    changes = TABLE | {"tabular.datasets": [table], "tabular.batch_size": batch_size}
    ours, theirs = (
        trained("tabular", "adam", changes | {"tabular.model": model})[table]
        for model in ("mlp", "models.py:same")
    )
    for name in ("loss", "grad_norm", f"score.{score}"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-4)


def test_the_error_of_a_regression_is_in_the_targets_unit():
    Path("example.py").write_text(
        next(c for c in examples("extending.md", "python") if "def wide" in c)
    )
    changes = TABLE | {"tabular.datasets": ["diabetes"], "tabular.model": "example.py:wide"}
    (cell,) = cells_of("tabular", "adam", changes)["diabetes"]
    (traces,), _ = train_stack(Stack([cell]))
    model = resolve("example.py:wide")(10, 1).eval()
    nn.utils.vector_to_parameters(torch.tensor(traces["final_weights"]), model.parameters())
    y = datasets.load_diabetes().target
    train, test = model_selection.train_test_split(y, test_size=0.2, random_state=2)
    outputs = model(torch.tensor(cell_data(cell)["test_x"])).detach()[:, 0].numpy()
    expected = root_mean_squared_error(test, outputs * train.std() + train.mean())
    assert traces["score.test_rmse"][-1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("name", ["shufflenet_v2_x0_5", "models.py:lazy"])
def test_an_image_model_by_name_starts_alike_for_every_optimizer(name):
    data = tiny_images()
    grey = {n: x[..., :1] if n[-1] == "x" or n in ("mean", "std") else x for n, x in data.items()}
    changes = TINY_IMAGES | {"images.model": name, "images.seeds": [0], "images.epochs": 1}
    sgd, spgd = (
        trained("images", each, changes, {"digit-images": grey})["digit-images"]
        for each in ("sgd", "spgd")
    )
    np.testing.assert_array_equal(sgd["loss"][0, :2], spgd["loss"][0, :2])
    if name.startswith("shuffle"):
        model = torchvision.models.shufflenet_v2_x0_5(num_classes=2)
        assert sgd["weights"] == sum(weight.numel() for weight in model.parameters())


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("resnet18", 'tabular.model: got "resnet18"; allowed: mlp, or a function'),
        ("models.py:absent", "tabular.model: cannot import models.py:absent"),
        ("models.py:unary", "tabular.model: models.py:unary must take two numbers"),
        ("models.py:unbuilt", "model: got type; allowed: a torch.nn.Module"),
        ("models.py:misfit", r"model: Linear fails on a batch of shape \(2, 13\): RuntimeError"),
        (
            "models.py:narrow",
            r"model: Linear returns \(2, 2\); allowed: a tensor of shape \(2, 3\)",
        ),
        ("models.py:huge", r"tabular: one run on wine needs about 24,00\d GB of memory, but this"),
    ],
)
def test_a_model_that_cannot_train_gets_one_line(model, cause):
    with pytest.raises(UserError, match=cause):
        updated("tabular", WINE | {"tabular.model": model})


@pytest.mark.parametrize(
    "changes",
    [{"tabular.hidden": [4096] * 200}, {"language.context": 4096, "language.batch_size": 4096}],
)
def test_the_plan_refuses_sizes_that_cannot_fit(monkeypatch, changes):
    monkeypatch.setattr(memory, "memory_of", lambda device: 16e9)
    check_devices(plan({"tabular.hidden": [4096] * 3}), "cpu")
    with pytest.raises(
        UserError, match=r"needs about [\d,]+ GB of memory, but this machine has 16"
    ):
        check_devices(plan(changes), "cpu")


def test_the_size_from_the_settings_is_close_to_the_measured_one():
    changes = {"language.width": 128, "language.layers": 4}
    cell = cells_of("language", "adam", changes)["dataset-notes"][0]
    assert cell.task.memory == pytest.approx(cell.memory, rel=0.15)
    assert not cell.takes_all_cores


def test_editing_a_model_retrains():
    changes = WINE | {"tabular.model": "models.py:same"}
    assert [len(updated("tabular", changes)[1].trained) for _ in range(2)] == [1, 0]
    Path("models.py").write_text(MODELS.replace("nn.ReLU()", "nn.Tanh()"))
    assert len(updated("tabular", changes)[1].trained) == 1


def test_augmentation_and_dropout_are_paired_and_resume(noisy):
    rows, changes = noisy
    stacks = [Stack(cells_of("noisy", name, changes)["noisy"]) for name in ("sgd", "spgd")]
    sgd, spgd = (train_stack(stack)[0][0] for stack in stacks)
    assert spgd["phases"] == 3
    for traces in (spgd, resumed(stacks[1], 5)[0]):
        for name in ("loss", "score.test_loss"):
            np.testing.assert_array_equal(traces[name], sgd[name])
    # Over the whole test part, and not as a mean over its batches.
    assert sgd["score.spread"][-1] == pytest.approx(rows[50:, 2].std(ddof=1), rel=1e-5)
    wider = changes | {"noisy": changes["noisy"] | {"width": 9}}
    assert trained("noisy", "sgd", wider)["noisy"]["weights"] == 37


def test_editing_a_file_that_the_data_sets_read_retrains(noisy):
    rows, changes = noisy
    assert [len(updated("noisy", changes)[1].trained) for _ in range(2)] == [2, 0]
    rows[51, 0] += 1  # Which the sample of examples misses.
    np.savetxt("rows.txt", rows)
    assert len(updated("noisy", changes)[1].trained) == 2


def test_tuning_takes_no_random_rows_unasked(noisy):
    with pytest.raises(UserError, match="have datasets return a validation set too"):
        updated("noisy", noisy[1] | {"tuning.tasks": "all"})


def test_a_users_testbed_keeps_the_name_language(noisy):
    Path("testbeds/noisy.py").rename("testbeds/language.py")
    study = plan({"testbeds": ["language"], "language": noisy[1]["noisy"], "optimizers": ["sgd"]})
    assert (study.testbeds["language"].compared, study.testbeds["language"].section) == (
        ["spread"],
        "generic",
    )


def test_a_frozen_backbone_stays_so_and_its_file_is_tracked():
    changes = WINE | {"tabular.model": "models.py:frozen"}
    for seed, expected in ((0, 1), (None, 0), (1, 1)):
        if seed is not None:
            torch.save(torch.randn(2, 13, generator=torch.manual_seed(seed)), "backbone.pt")
        assert len(updated("tabular", changes)[1].trained) == expected
    (cell,) = cells_of("tabular", "sgd", changes)["wine"]
    problem = build_driver(Stack([cell]), [cell_data(cell)], torch.device("cpu")).problem
    assert [part.training for part in problem.model] == [False, True]
    # Its head alone is convex.
    assert curvature_at(problem, problem.snapshot(), None, 1e-3).smallest > -1e-5


def test_weights_that_another_run_has_trained_are_refused():
    (cell,) = cells_of("tabular", "sgd", WINE | {"tabular.model": "models.py:shared"})["wine"]
    loading.unload_custom_modules()
    train_stack(Stack([cell]))
    with pytest.raises(UserError, match="has weights that an earlier run has trained"):
        train_stack(Stack([cell]))


def test_a_language_model_may_not_look_ahead():
    changes = {"language.steps": 2, "language.seeds": 1, "language.test_tokens": 64}
    (traces,) = trained(
        "language", "sgd", changes | {"language.model": "models.py:bigram"}
    ).values()
    assert np.isfinite(traces["score.test_loss"]).all()
    with pytest.raises(UserError, match="peeking sees the characters that it is to predict"):
        trained("language", "sgd", changes | {"language.model": "models.py:peeking"})


DICTS = """
import numpy as np, torch
from sklearn.metrics import r2_score
from spgd.testbed import ModelTestbed
Y = torch.tensor(np.load("y.npy"))

class Settings(ModelTestbed):
    data: str = "a field of this name is fine"
    def model(self): return torch.nn.Linear(1, 1)
    def loss(self, outputs, targets): return (outputs[:, 0] - targets["y"]).square().mean()
    def scores(self, outputs, targets): return {"r2": r2_score(targets["y"], outputs[:, 0])}
    def datasets(self): return [[(torch.zeros(1), {"y": y}) for y in Y]] * 2
"""


def test_dicts_are_scored_by_their_rows_and_divergence_stops_nothing(noisy):
    Path("testbeds/noisy.py").write_text(DICTS)
    np.save("y.npy", y := np.float32([0] * 128 + [100]))
    changes = noisy[1] | {"optimizers": ["sgd"]}
    traces = trained("noisy", "sgd", changes)["noisy"]
    expected = np.mean((traces["final_weights"][0, 1] - y) ** 2)
    assert traces["score.test_loss"][0, -1] == pytest.approx(expected, rel=1e-5)
    assert "data:y.npy" in loading.recorder.sources
    changes["noisy"] |= {"lr": 1e30}
    assert np.isnan(trained("noisy", "sgd", changes)["noisy"]["score.r2"][0, -1])


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ("batch_size: int = 16", "a field of Settings cannot be called batch_size"),
        ("root: object = np.pi * 1j", "noisy.root: its default must be a number, text"),
    ],
)
def test_a_field_that_cannot_work_is_named(noisy, field, cause):
    Path("testbeds/noisy.py").write_text(NOISY.replace("width: int = 4", field))
    with pytest.raises(UserError, match=cause):
        plan(noisy[1])
