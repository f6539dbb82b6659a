"""Seeds of a user's module are stacked where that changes no result, and nowhere else."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import NO_CONTROLS, cells_of, resumed, train_cells

from spgd.training.stacks import arrange

pytestmark = pytest.mark.usefixtures("bundled_data")
MODELS = """
import random
import numpy as np, torch
from torch import nn
from torch.nn import functional as F

def around(*middle):
    return lambda i, o: nn.Sequential(nn.Linear(i, 6), *(new() for new in middle), nn.Linear(6, o))

class Layer(nn.Module):
    def __init__(self, compute, **state):
        super().__init__()
        self.compute = compute
        for name, value in state.items():
            setattr(self, name, value)
    def forward(self, x): return self.compute(self, x)

def layer(compute, state=dict): return around(lambda: Layer(compute, **state()))

plain = around(nn.Tanh)
dropout = around(nn.GELU, lambda: nn.Dropout(0.3), lambda: nn.Dropout(0.2, inplace=True))
batch_norm = around(lambda: nn.BatchNorm1d(6), nn.ReLU)
layer_norm = around(lambda: nn.LayerNorm(6), nn.SiLU)
convolution = around(lambda: nn.Unflatten(1, (2, 3)), lambda: nn.Conv1d(2, 3, 2), nn.Flatten)
scalar = layer(lambda m, x: m.gain * x.tanh(), lambda: {"gain": nn.Parameter(torch.tensor(1.0))})
random_buffer = layer(lambda m, x: (x + m.at).cos(), lambda: {"at": nn.Buffer(torch.randn(6))})
def tied(i, o):
    first, second = nn.Linear(6, 6), nn.Linear(6, 6)
    second.weight = first.weight
    return around(lambda: first, nn.Tanh, lambda: second)(i, o)

def padded(i, o):
    def look_up(m, x):  # The padding is looked up only once the weights have moved.
        return x + m.table((m.table.weight[0, 0] != 1).long() + x.gt(0).long())[..., 0]
    table = nn.Embedding(3, 1, padding_idx=-1, _weight=torch.tensor([[1.0], [0.5], [0.0]]))
    return layer(look_up, lambda: {"table": table})(i, o)

branching = layer(lambda m, x: x.relu() if x.mean() > 0 else x.tanh())
noisy = layer(lambda m, x: x + 1e-9 * torch.randn_like(x))
numpy_draw = layer(lambda m, x: x * (1 + 1e-9 * np.random.rand()))
rare_draw = layer(lambda m, x: x * (random.random() > 0.001))
random_attribute = layer(lambda m, x: x + m.shift, lambda: {"shift": 1e-9 * torch.randn(6)})
last_seed_differs = layer(
    lambda m, x: m.f(x), lambda: {"f": F.relu if torch.initial_seed() < 31 else F.gelu}
)
unused = layer(lambda m, x: x, lambda: {"spare": nn.Linear(2, 2)})
frozen = around(lambda: nn.Linear(6, 6).requires_grad_(False))
test_dropout = layer(lambda m, x: F.dropout(x, 0.5))

def count(m, x):
    m.calls += 1
    return x * (m.calls < 5)
counting = layer(count, lambda: {"calls": 0})

def rebind(m, x):
    m.mean = 0.9 * m.mean + 0.1 * x.detach().mean(0) if m.training else m.mean
    return x - m.mean
rebound_buffer = layer(rebind, lambda: {"mean": nn.Buffer(torch.zeros(6))})

def hooked(i, o):
    (model := plain(i, o))[0].weight.register_hook(lambda gradient: gradient.clamp(-9, 9))
    return model

def listed_weight(i, o):
    model = layer(lambda m, x: x + 1e-9 * m.kept[0].sum())(i, o)
    model[1].kept = [model[0].weight]
    return model

def in_place(i, o): return nn.Sequential(Layer(lambda m, x: x.mul_(2)), nn.Linear(i, o))
"""
DATASETS = """
import torch
from torch import nn
from torch.utils.data import TensorDataset, random_split
from spgd.testbed import ModelTestbed

class Rows(torch.utils.data.Dataset):
    def __init__(self, rows, noise): self.rows, self.noise = rows, noise
    def __len__(self): return len(self.rows)
    def __getitem__(self, n):
        x = self.rows[n, :2] + (torch.randn(2) if self.noise else 0)
        return {"x": x}, self.rows[n, 2:]

class Model(nn.Sequential):
    def forward(self, x): return super().forward(x["x"] if isinstance(x, dict) else x)

class Settings(ModelTestbed):
    kind: str
    def model(self): return Model(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    def loss(self, outputs, targets): return (outputs - targets).square().mean()
    def scores(self, outputs, targets): return {"worst": (outputs - targets).abs().max().item()}
    def datasets(self):
        x = torch.randn(400, 3)
        own, tensors = Rows(x, self.kind == "augmented"), TensorDataset(x[:, :2], x[:, 2:])
        train, test = random_split(tensors if self.kind == "tensors" else own, [100, 300])
        return [train, *[Rows(x, True)] * self.kind.endswith("validation"), test]
"""
SEEDS = [3, 0, 31]
STACKED = [
    "plain",
    "dropout",
    "batch_norm",
    "layer_norm",
    "convolution",
    "scalar",
    "random_buffer",
    "tied",
    "padded",
]
ALONE = [
    *("branching", "noisy", "numpy_draw", "rare_draw", "random_attribute", "last_seed_differs"),
    *("unused", "frozen", "test_dropout", "counting", "rebound_buffer", "hooked", "in_place"),
    "listed_weight",
]


@pytest.fixture(autouse=True)
def models(own_folder):
    Path("models.py").write_text(MODELS)


def wine(model, optimizer="sgd", **more):
    block = {"datasets": ["wine"], "model": f"models.py:{model}", "seeds": SEEDS, "steps": 12}
    block |= {"iter_p": 4, "n_p": 3, "amp": 0.01} | more
    changes = NO_CONTROLS | {f"tabular.{key}": value for key, value in block.items()}
    changes |= (
        {"own_optimizers": {"lamb": {"path": "pytorch_optimizer.Lamb"}}}
        if optimizer == "lamb"
        else {}
    )
    changes |= {"optimizers": [optimizer], "candidate": optimizer}
    # torch's Gaussian numbers depend on how many are drawn at once.
    changes |= {"optimizer.noise": "uniform"}
    return cells_of("tabular", optimizer, changes)["wine"]


def assert_trains_as_alone(cells):
    assert cells[0].width > 1
    stacked, alone = train_cells(cells), train_cells([replace(c, width=1) for c in cells])
    assert stacked.keys() == alone.keys()
    for name in stacked.keys() - {"seconds", "timing"}:
        np.testing.assert_allclose(stacked[name], alone[name], rtol=1e-3, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("model", STACKED)
def test_a_stack_trains_each_seed_as_it_would_train_alone(model):
    assert_trains_as_alone(wine(model, "spgd", batch_size=47))  # The last batch has one row.


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "muon", "lamb", "pgd"])
def test_that_holds_for_any_optimizer_and_recipe(optimizer):
    assert_trains_as_alone(wine("dropout", optimizer, clip=0.1, schedule="cosine"))


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["spgd", "lamb"])
@pytest.mark.parametrize("model", ["dropout", "batch_norm", "convolution"])
def test_a_stack_on_the_gpu_follows_the_cpu(model, optimizer):
    cells = wine(model, optimizer, batch_size=32)
    gpu = train_cells([replace(cell, task=replace(cell.task, device="cuda")) for cell in cells])
    np.testing.assert_allclose(gpu["loss"], train_cells(cells)["loss"], rtol=5e-3)


@pytest.mark.parametrize("model", ALONE)
def test_a_model_that_a_stack_would_change_trains_one_seed_at_a_time(model):
    cells = wine(model)
    assert cells[0].width == 1
    assert train_cells(cells[:1])["finite"].all()


@pytest.mark.parametrize("model", ["dropout", "batch_norm", "convolution"])
def test_a_seed_has_the_same_bits_in_any_company_and_after_a_stop(model):
    together = train_cells(cells := wine(model, "spgd", batch_size=32))
    (alone,) = resumed(*arrange(cells[2:]), after=6)
    for name in alone.keys() - {"seconds"}:
        np.testing.assert_array_equal(alone[name], together[name][2], err_msg=name)


@pytest.mark.parametrize("kind", ["tensors", "rows", "augmented", "augmented validation"])
def test_data_sets_are_held_in_memory_unless_reading_draws_numbers(kind):
    Path("testbeds").mkdir()
    Path("testbeds/rows.py").write_text(DATASETS)
    block = {"kind": kind, "seeds": SEEDS, "steps": 12, "lr": 0.1, "batch_size": 16}
    changes = {"testbeds": ["rows"], "rows": block, "optimizers": ["sgd"], "candidate": "sgd"}
    cells = cells_of("rows", "sgd", NO_CONTROLS | changes)["rows"]
    if kind.startswith("augmented"):
        assert cells[0].width == 1
    else:
        assert_trains_as_alone(cells)
