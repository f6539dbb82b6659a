"""Every optimizer of torch.optim and pytorch_optimizer, against the loop that users write."""

from pathlib import Path

import numpy as np
import pytest
import pytorch_optimizer
import torch
from support import NO_CONTROLS, cells_of, examples, resumed, train_cells

from benchmarks.plain.models import plain_model
from spgd.errors import UserError
from spgd.optim.streams import stream_seed
from spgd.store.loading import resolve
from spgd.training.data import cell_data
from spgd.training.devices import seed_globally
from spgd.training.stacks import arrange
from spgd.training.trainer import build_problem

pytestmark = [pytest.mark.usefixtures("bundled_data"), pytest.mark.filterwarnings("ignore")]
STEPS = 30
PATHS = [
    f"{library.__name__}.{name}"
    for library in (torch.optim, pytorch_optimizer)
    for name, kind in vars(library).items()
    if isinstance(kind, type)
    and issubclass(kind, torch.optim.Optimizer)
    and kind.__module__.startswith(library.__name__)
    and name != "Optimizer"
]
ON_SGD = {"base_optimizer": "torch.optim.SGD", "lr": 0.05}
ARGUMENTS = {
    **dict.fromkeys(["SAM", "FriendlySAM", "LookSAM"], ON_SGD),
    **{name: {"lr": 0.01} for name in ("SaRA", "SSAM", "Magma")},
    "BSAM": {"num_data": 142},
    "LBFGS": {"max_iter": 3, "lr": 0.1},
    "Ranger21": {"num_iterations": STEPS},
}
BUILDERS = {
    **dict.fromkeys(["Muon", "AdaGO", "AdaMuon", "NorMuon", "MuonClip"], "grouped"),
    **dict.fromkeys(["Lookahead", "OrthoGrad", "TRAC", "ScheduleFreeWrapper", "PCGrad"], "wrapped"),
    "AdamMini": "of_model",
    "WSAM": "of_model_and_weights",
}
# These cannot train a network with biases and dense gradients, and get a testbed without.
ELSEWHERE = {
    "torch.optim.Muon": "matrices",
    "pytorch_optimizer.SpectralSphere": "matrices",
    "pytorch_optimizer.LoRARite": "matrices",
    "torch.optim.SparseAdam": "sparse",
}
SECOND_ORDER = ("AdaHessian", "SophiaH")
REFUSED = ("LOMO", "AdaLOMO", "GSAM", "DistributedMuon", "DeMo", "SafeFP16Optimizer")
NETWORK = """
from dataclasses import dataclass
import torch
from torch import nn
from spgd.testbed import Hyperparameters, Problem, Task, Testbed

class Net(Problem):
    stacked, resumable = False, True
    def __init__(self, seeds, data, device, *, plain):
        self.steps, self.x, self.y = 30, torch.randint(9, (40,)), torch.randint(3, (40,))
        first = nn.Embedding(9, 6, sparse=plain == "sparse").requires_grad_(plain != "matrices")
        layers = [nn.Linear(6, 8, not plain), nn.Tanh(), nn.Linear(8, 3, not plain)]
        self.model = nn.Sequential(first, *layers * (plain != "sparse"))
        self.weights = [p for p in self.model.parameters() if p.requires_grad]
    def loss(self, batch):
        return nn.functional.cross_entropy(self.model(self.x), self.y)

@dataclass(frozen=True, kw_only=True)
class Settings(Testbed, Hyperparameters):
    problem, compared = Net, ("final_loss",)
    plain: str
    def tasks(self):
        return [Task(name="net", data="net", hyper=self, setup={"plain": self.plain})]
"""
WINE = {"tabular.datasets": ["wine"], "tabular.hidden": [8], "tabular.steps": STEPS}


def study_of(path):
    Path("builders.py").write_text(examples("extending.md", "python")[0])
    Path("testbeds").mkdir()
    Path("testbeds/net.py").write_text(NETWORK)
    name = path.rpartition(".")[2]
    entry = {"path": path, "arguments": ARGUMENTS.get(name, {})}
    if name in BUILDERS and path not in ELSEWHERE:
        entry = {"path": f"builders.py:{BUILDERS[name]}", "arguments": {"optimizer": path}}
    entry["create_graph"] = name in SECOND_ORDER
    return (NO_CONTROLS | WINE) | {
        "testbeds": ["tabular", "net"],
        "net": {"seeds": [3], "eps": 1, "plain": ELSEWHERE.get(path, "")},
        "images.seeds": [],
        "optimizers": ["mine"],
        "candidate": "mine",
        "own_optimizers": {"mine": entry},
    }


def plain_loop(entry, params, loss, seed):
    """Only its seeding of the generators is ours."""
    arguments = {k: resolve(v) if "optim" in k else v for k, v in entry["arguments"].items()}
    seed_globally(stream_seed(seed, "optimizer"), torch.device("cpu"))
    optimizer, losses = resolve(entry["path"])(params, **arguments), []
    getattr(optimizer, "train", lambda: None)()

    @torch.enable_grad()
    def closure():
        optimizer.zero_grad()
        (value := loss()).backward(create_graph=entry["create_graph"])
        return value.detach()

    for step in range(STEPS):
        losses.append(closure().item())
        seed_globally(stream_seed(seed, "optimizer", step), torch.device("cpu"))
        optimizer.step(closure)
    return losses


def check(path):
    changes = study_of(path)
    entry = changes["own_optimizers"]["mine"]
    if path.rpartition(".")[2] in REFUSED:
        with pytest.raises(
            UserError, match=r"^own_optimizers\.mine: .*let path name a function.*$"
        ):
            cells_of("net", "mine", changes)
        return
    cells = cells_of("net", "mine", changes)["net"]
    torch.manual_seed(3)
    net = resolve("testbeds/net.py:Net")([3], [{}], "cpu", plain=changes["net"]["plain"])
    expected, traces = plain_loop(entry, net.weights, lambda: net.loss(None), 3), train_cells(cells)
    np.testing.assert_array_equal(traces["loss"][0], np.float32(expected))
    np.testing.assert_array_equal(
        resumed(arrange(cells)[0], after=14)[0]["loss"], traces["loss"][0]
    )
    if path in ELSEWHERE and "LoRA" not in path:
        with pytest.raises(UserError, match=r"^mine failed on wine: .*let path name a function.*$"):
            train_cells(cells_of("tabular", "mine", changes)["wine"])
        return
    stack = arrange(cells_of("tabular", "mine", changes)["wine"])[-1]
    cell = stack.cells[-1]
    model = plain_model("tabular", cell.task.setup, cell_data(cell), cell.seed)
    expected = plain_loop(
        entry, *model if entry["create_graph"] else last_seed_of(stack), cell.seed
    )
    np.testing.assert_allclose(train_cells(stack.cells)["loss"][-1], expected, rtol=1e-4, atol=1e-6)


def last_seed_of(stack):
    """Ordinary weights, and a loss that rounds as the stack's does: some optimizers are chaotic."""
    cell, seeds = stack.cells[-1], [each.seed for each in stack.lanes]
    data, cpu = list(map(cell_data, stack.lanes)), torch.device("cpu")
    problem = build_problem(resolve(cell.task.problem), cell.task.setup, seeds, data, cpu)
    params = [torch.nn.Parameter(weight[cell.lane].clone()) for weight in problem.weights]

    def loss():
        for weight, param in zip(problem.weights, params, strict=True):
            weight[cell.lane] = param.detach()
        value, _, gradients = problem.loss_and_gradient(None)
        pairs = zip(params, gradients, strict=True)
        return value[cell.lane] + sum(((p - p.detach()) * g[cell.lane]).sum() for p, g in pairs)

    return params, loss


@pytest.mark.slow
@pytest.mark.parametrize("path", PATHS)
def test_each_matches_a_plain_loop_also_across_a_stop_or_is_refused(path):
    check(path)


@pytest.mark.parametrize(
    "name", ["SAM", "SPlus", "Muon", "Lookahead", "AdamMini", "SpectralSphere", "SophiaH", "Kron"]
)
def test_one_of_each_kind(name):
    check(f"pytorch_optimizer.{name}")
