"""Schedules, clipping, minibatches and the named optimizers, against a plain loop with torch's."""

import numpy as np
import pytest
import torch
from support import (
    NO_CONTROLS,
    cells_of,
    examples,
    plan,
    prepared,
    resumed,
    train_cells,
    trained,
    updated,
)
from torch import nn, optim
from torch.optim import lr_scheduler

from benchmarks.plain.models import MODELS, plain_model
from spgd.errors import UserError
from spgd.optim.baselines import Muon
from spgd.optim.streams import stream
from spgd.selfcheck.plain_loop import phase
from spgd.training.stacks import arrange

pytestmark = pytest.mark.usefixtures("bundled_data")
STEPS, SEED = 40, 1
RECIPE = {"schedule": "cosine", "warmup": 0.1, "final_lr": 0.1, "clip": 0.3, "batch_size": 50}
LISTED = ["sgd", "nesterov", "adam", "adamw", "muon", "pgd", "rpgd", "spgd", "lamb"]
STUDY = NO_CONTROLS | {
    "optimizers": LISTED,
    "own_optimizers": {"lamb": {"path": "pytorch_optimizer.Lamb", "arguments": {"lr": "adam_lr"}}},
    "tuning.tasks": "none",
    "tabular.datasets": ["wine"],
    "tabular.hidden": [8, 8],
    "tabular.adam_lr": 0.01,
    "optimizer.iter_p": 7,
}


class Both:
    """Muon and AdamW side by side, as torch's manual has it."""

    def __init__(self, params, lr):
        hidden = params[2]
        self.parts = [optim.Muon([hidden], lr, 0.01, adjust_lr_fn="match_rms_adamw")]
        self.parts += [plain_adamw([p for p in params if p is not hidden], lr)]


def plain_adamw(params, lr):
    matrices, vectors = ([p for p in params if p.ndim == n] for n in (2, 1))
    return optim.AdamW([{"params": matrices}, {"params": vectors, "weight_decay": 0}], lr)


def plain_optimizers(name, params, lr):
    from pytorch_optimizer import Lamb

    if name == "muon":
        return Both(params, lr).parts
    if name == "nesterov":
        return [optim.SGD(params, lr, momentum=0.9, nesterov=True)]
    return [
        {"adam": optim.Adam, "adamw": plain_adamw, "lamb": Lamb}.get(name, optim.SGD)(params, lr)
    ]


def scheduler(optimizer, steps, schedule="constant", warmup=0, final_lr=0, **_):
    rise = round(warmup * steps)
    rest, peak = steps - rise, optimizer.param_groups[0]["lr"]
    falling = {"constant": 0, "wsd": rest // 5}.get(schedule, rest)
    lengths = [rise, rest - falling, falling]
    makers = [
        lambda: lr_scheduler.LinearLR(optimizer, 1 / (rise + 1), total_iters=rise),
        lambda: lr_scheduler.ConstantLR(optimizer, 1),
        lambda: (
            lr_scheduler.CosineAnnealingLR(optimizer, falling, final_lr * peak)
            if schedule == "cosine"
            else lr_scheduler.LinearLR(optimizer, 1, final_lr, falling)
        ),
    ]
    parts = [make() for make, length in zip(makers, lengths, strict=True) if length]
    milestones = np.cumsum([each for each in lengths if each])[:-1].tolist()
    return lr_scheduler.SequentialLR(optimizer, parts, milestones)


def plain_run(testbed, cell, arrays, recipe, steps=STEPS, base=None):
    setup, name, arguments = cell.task.setup, cell.optimizer.name, cell.optimizer.arguments
    params, _ = plain_model(testbed, setup, arrays, SEED)
    optimizers = plain_optimizers(base or name, params, arguments["lr"])
    schedulers = [scheduler(each, steps, **recipe) for each in optimizers]
    size, losses = len(arrays["train_y"]), []
    orders = (torch.randperm(size, generator=stream(SEED, "order", n)) for n in range(steps))
    batches = (rows for order in orders for rows in order.split(recipe.get("batch_size") or size))
    for step, rows in zip(range(steps), batches, strict=False):
        data = {key: torch.from_numpy(array) for key, array in arrays.items()}
        data |= {key: data[key][rows] for key in ("train_x", "train_y")}
        copies, on_copies = MODELS[testbed](data, **{k: setup[k] for k in setup if k != "steps"})

        def loss(copies=copies, on_copies=on_copies):
            for copy, param in zip(copies, params, strict=True):
                copy.data = param.data
            return on_copies()

        if name.endswith("pgd") and step and step % arguments["iter_p"] == 0:
            number = step // arguments["iter_p"] - 1
            phase(params, loss, name, SEED, number, arguments["amp"], arguments.get("n_p"))
        losses.append((value := loss()).item())
        for param, grad in zip(params, torch.autograd.grad(value, copies), strict=True):
            param.grad = grad
        nn.utils.clip_grad_norm_(params, recipe.get("clip") or np.inf)
        for each in (*optimizers, *schedulers):
            each.step()
    return losses


def with_recipe(testbed, recipe, steps=STEPS):
    return STUDY | {f"{testbed}.{k}": v for k, v in (recipe | {"steps": steps, "seeds": 2}).items()}


def compare(testbed, name, recipe, tolerance=1e-4, **more):
    changes = with_recipe(testbed, recipe) | {f"optimizer.{k}": v for k, v in more.items()}
    ((task, cells),) = cells_of(testbed, name, changes).items()
    expected = plain_run(testbed, cells[0], prepared(testbed, changes)[f"{task}/1"], recipe, **more)
    traces = train_cells(cells)
    np.testing.assert_allclose(traces["loss"][SEED], expected, rtol=tolerance)
    np.testing.assert_array_equal(resumed(arrange(cells)[-1], 17)[-1]["loss"], traces["loss"][SEED])
    return traces


@pytest.mark.parametrize("name", LISTED)
def test_every_optimizer_gets_the_recipe_also_across_a_stop(name, capsys):
    traces = compare("tabular", name, RECIPE, 5e-3 if name == "muon" else 1e-4)  # It uses bfloat16.
    assert "goes on from step 17" in capsys.readouterr().out
    assert traces["grad_norm"].max() > RECIPE["clip"]
    assert traces["steps_per_epoch"][0] == 3


@pytest.mark.parametrize("schedule", ["constant", "cosine", "linear", "wsd"])
@pytest.mark.parametrize("warmup", [0, 0.25])
def test_each_schedule_is_torchs(schedule, warmup):
    compare("tabular", "sgd", {"schedule": schedule, "warmup": warmup, "final_lr": 0.2})


@pytest.mark.parametrize("testbed", ["moons", "completion"])
def test_other_testbeds_take_it_too(testbed):
    compare(testbed, "spgd", RECIPE | {"batch_size": 300})


def test_minibatches_of_a_summed_loss_estimate_the_sum():
    full, mini = (
        trained("convex", "sgd", with_recipe("convex", {"lr": 1e-30, "batch_size": size}, 4))
        for size in (None, 50)
    )
    assert mini["logistic"]["loss"].mean(axis=1) == pytest.approx(full["logistic"]["loss"][:, 0])


def test_escape_is_judged_on_all_entries():
    changes = with_recipe("completion", {"lr": 1e-30, "batch_size": 10}, 9)
    (traces,) = trained("completion", "sgd", changes).values()
    assert np.ptp(traces["data_loss"][0]) == 0 < np.ptp(traces["loss"][0])


def test_the_longer_run_gets_the_whole_schedule():
    changes = with_recipe("tabular", RECIPE) | {"controls.equal_compute": "all"}
    changes |= {"optimizers": ["adamw", "spgd"], "optimizer.base": "adamw", "tabular.n_p": 3}
    (longer,) = updated("tabular", changes)[0].testbeds["tabular"].runs(variant="longer")
    cell, arrays = cells_of("tabular", "adamw", changes)["wine"][0], prepared("tabular", changes)
    expected = plain_run("tabular", cell, arrays["wine/1"], RECIPE, steps=STEPS + 5 * 4)
    np.testing.assert_allclose(longer.traces["loss"][SEED], expected, rtol=1e-3)


@pytest.mark.parametrize("base", ["adam", "nesterov"])
@pytest.mark.parametrize("name", ["pgd", "rpgd", "spgd"])
def test_phases_on_top_of_a_base(name, base):
    compare("tabular", name, RECIPE, base=base)


@pytest.mark.parametrize("base", ["adamw", "muon", "lamb"])
def test_any_base_is_itself_without_offsets_and_gains_from_none_that_raise_the_loss(base):
    changes = with_recipe("tabular", RECIPE) | {"optimizer.base": base}
    alone, still, moved = (
        trained("tabular", name, changes | {"optimizer.amp": amp})["wine"]
        for name, amp in ((base, 0), ("spgd", 0), ("spgd", 0.05))
    )
    np.testing.assert_allclose(still["loss"], alone["loss"], rtol=5e-3 if base == "muon" else 1e-4)
    np.testing.assert_array_equal(moved["loss"][:, :7], still["loss"][:, :7])
    assert (moved["loss"][:, 7] <= still["loss"][:, 7]).all()
    assert (moved["loss"][:, 7] < still["loss"][:, 7]).any()


def test_muon_takes_a_filter_as_a_matrix():
    torch.manual_seed(0)
    kernel = nn.Parameter(torch.randn(4, 3, 2, 2).contiguous(memory_format=torch.channels_last))
    matrix = nn.Parameter(kernel.detach().flatten(1).clone())
    ours, theirs = (
        Muon([kernel], 0.1),
        optim.Muon([matrix], 0.1, 0.01, adjust_lr_fn="match_rms_adamw"),
    )
    for _ in range(3):
        kernel.grad, matrix.grad = kernel.detach().sin(), matrix.detach().sin()
        ours.step(), theirs.step()
    torch.testing.assert_close(kernel.flatten(1), matrix)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"moons.schedule": "step"}, "moons.schedule: .* one of constant, cosine, linear, wsd"),
        ({"moons.warmup": 100}, "moons.warmup: .* from 0 to below 1"),
        ({"saddle.batch_size": 8}, "saddle.batch_size: StrictSaddle has no method minibatch"),
        ({"moons.horizon": 8}, "moons.horizon: no such setting"),
        ({"optimizer.base": "adamw"}, "optimizer.base: .* one of optimizers: sgd, adam$"),
        ({"baseline": "spgd"}, "baseline: .* one of sgd, adam, pgd, rpgd"),
    ],
)
def test_a_wrong_key_is_named(changes, cause):
    with pytest.raises(UserError, match=f"^{cause}"):
        plan(changes)


def test_a_key_that_a_testbed_declares_is_its_own_and_a_new_name_may_be_a_users():
    own = {"adamw": {"path": "torch.optim.AdamW"}}
    study = plan({"optimizers": ["adamw", "spgd"], "own_optimizers": own})
    (task,) = study.testbeds["images"].tasks
    assert (task.recipe.batch_size, task.setup["batch_size"]) == (None, 32)
    assert study.testbeds["images"].methods["adamw"].path == "torch.optim.AdamW"
    assert study.baseline == "adamw"


def test_a_testbed_of_the_users_with_batch_norm_takes_it_and_drops_only_a_lone_row(tmp_path):
    (code,) = (each for each in examples("extending.md", "python") if "class Regression" in each)
    (tmp_path / "testbeds").mkdir()
    code = code.replace("nn.Tanh()", "nn.BatchNorm1d(16), nn.Tanh()")
    (tmp_path / "testbeds/regression.py").write_text(code)
    recipe = RECIPE | {"batch_size": 66}  # Of 331 rows.
    changes = STUDY | {
        "testbeds": ["regression"],
        "optimizers": ["nesterov"],
        "candidate": "nesterov",
    }
    changes["regression"] = recipe | {"seeds": [SEED], "steps": STEPS, "lr": 0.05, "eps": 1}
    traces = trained("regression", "nesterov", changes)["regression"]

    data = prepared("regression", changes)["diabetes/1"]
    x, y, test_x, test_y = (
        torch.tensor(data[f"{p}_{a}"]).float() for p in ("train", "test") for a in "xy"
    )
    torch.manual_seed(SEED)
    model = nn.Sequential(nn.Linear(10, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Linear(16, 1))
    (optimizer,) = plain_optimizers("nesterov", list(model.parameters()), 0.05)
    rates = scheduler(optimizer, STEPS, **recipe)
    for epoch in range(STEPS // 5):
        for rows in torch.randperm(331, generator=stream(SEED, "order", epoch))[:330].split(66):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x[rows])[:, 0], y[rows]).backward()
            nn.utils.clip_grad_norm_(model.parameters(), recipe["clip"])
            optimizer.step(), rates.step()
    error = nn.functional.mse_loss(model.eval()(test_x)[:, 0], test_y)
    assert traces["score.r2"][0, -1] == pytest.approx((1 - error / test_y.var()).item(), rel=1e-4)
