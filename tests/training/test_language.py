import numpy as np
import pytest
import torch
from support import (
    NO_CONTROLS,
    REAL_DATA,
    cells_of,
    needs_real_data,
    plan,
    resumed,
    settings,
    trained,
)
from torch import nn

from spgd.datasets.catalog import CATALOG
from spgd.datasets.sources import Access, fetch
from spgd.errors import UserError
from spgd.optim import precision
from spgd.optim.baselines import Muon, adamw
from spgd.optim.streams import stream
from spgd.study.params import parse_params
from spgd.testbeds.core.gpt import GPT
from spgd.training.data import cell_data, validation_split
from spgd.training.stacks import Stack
from spgd.training.trainer import train_stack

pytestmark = pytest.mark.usefixtures("bundled_data")
TINY = NO_CONTROLS | {
    "optimizers": ["adamw", "muon", "spgd"],
    "language.seeds": [4],
    "language.width": 16,
    "language.context": 8,
    "language.steps": 12,
    "language.iter_p": 5,
    "language.adam_lr": 0.01,
}


def test_the_gpt_is_torchs_own_transformer_with_a_causal_mask():
    torch.manual_seed(0)
    model, tokens = GPT(11, 6, layers=2, heads=2, width=8), torch.randint(11, (3, 6))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.5)
    hidden = model.tokens(tokens) + model.positions.weight
    for block in model.blocks:
        layer = nn.TransformerEncoderLayer(
            8, 2, 32, 0, "gelu", batch_first=True, norm_first=True, bias=False
        )
        layer.self_attn.in_proj_weight = block.attention_in.weight
        layer.self_attn.out_proj.weight = block.attention_out.weight
        layer.norm1, layer.norm2 = block.attention_norm, block.mlp_norm
        layer.linear1, layer.linear2 = block.mlp_in, block.mlp_out
        hidden = layer(hidden, nn.Transformer.generate_square_subsequent_mask(6))
    torch.testing.assert_close(model(tokens), model.norm(hidden) @ model.tokens.weight.T)


def test_muon_takes_the_matrices_of_the_blocks_and_no_embedding():
    model = GPT(11, 6, layers=2, heads=2, width=8)
    expected = {weight for weight in model.blocks.parameters() if weight.ndim == 2}
    assert set(Muon(model.parameters()).param_groups[0]["params"]) == expected


def test_muon_without_native_bfloat16_takes_torchs_steps(monkeypatch):
    monkeypatch.setattr(precision, "_cpu_has_bfloat16", lambda: False)
    ours, theirs = (nn.Parameter(torch.zeros(24, 40)) for _ in range(2))
    ours.grad = theirs.grad = torch.randn(24, 40, generator=stream(0, "order"))
    Muon([ours], lr=1).step()
    torch.optim.Muon([theirs], lr=1, adjust_lr_fn="match_rms_adamw").step()
    assert (ours - theirs).norm() < 0.02 * theirs.norm()


def test_training_and_the_test_loss_are_those_of_a_plain_loop():
    (cell,) = cells_of("language", "adamw", TINY)["dataset-notes"]
    (traces,), _ = train_stack(Stack([cell]))
    data = cell_data(cell)
    text = np.load(CATALOG["dataset-notes"].path)["tokens"]
    train, test = (torch.tensor(part).long() for part in np.split(text, [int(0.9 * len(text))]))

    def loss(text, starts):
        x, y = (torch.stack([text[at + by : at + by + 8] for at in starts]) for by in (0, 1))
        return nn.functional.cross_entropy(model(x).transpose(1, 2), y)

    torch.manual_seed(4)
    model, losses = GPT(int(data["vocabulary"]), 8, 2, 2, 16), []
    optimizer = adamw(model.parameters(), 0.01)
    for starts in torch.randint(len(train) - 8, (64, 12), generator=stream(4, "order", 0))[:12]:
        optimizer.zero_grad()
        losses.append(loss(train, starts))
        losses[-1].backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    np.testing.assert_allclose(traces["loss"], torch.stack(losses).detach(), rtol=1e-4)
    expected = loss(test, range(0, len(test) - 8, 8)).item()
    assert traces["score.test_loss"][-1] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("optimizer", ["muon", "spgd"])
def test_a_stopped_run_goes_on_to_the_same_bits(optimizer):
    stack = Stack(cells_of("language", optimizer, TINY)["dataset-notes"])
    (expected,), _ = train_stack(stack)
    np.testing.assert_equal(resumed(stack, 7)[0] | {"seconds": 0}, expected | {"seconds": 0})


def test_tuning_holds_out_the_end_of_the_training_text():
    data = cell_data(cells_of("language", "adamw", TINY)["dataset-notes"][0])
    split = validation_split(data, 0.2)
    np.testing.assert_array_equal([*split["train_y"], *split["test_y"]], data["train_y"])
    assert len(split["test_y"]) == int(0.2 * len(data["train_y"]))


def test_the_block_may_be_left_out_and_the_paper_profile_has_none():
    content = settings({"profile": "paper", "language.dataset": "tiny-shakespeare"})
    shipped = parse_params(content).blocks["language"]
    del content["language"]
    assert parse_params(content).blocks["language"] == shipped
    assert "language" not in plan({"profile": "paper"}).testbeds


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"language.heads": 3}, "language.heads: got 3; allowed: a divisor of width"),
        ({"language.context": 100_000}, "language.context: 100000 is too long for a text that"),
    ],
)
def test_a_shape_that_cannot_work_is_named(changes, cause):
    with pytest.raises(UserError, match=cause):
        trained("language", "adamw", TINY | changes)


@pytest.mark.slow
@needs_real_data
def test_nanogpts_recipe_reaches_its_loss():
    fetch(text := CATALOG["tiny-shakespeare"], Access(str(REAL_DATA)), text.path)
    changes = {"profile": "paper", "language.dataset": text.name, "language.seeds": 1}
    (traces,) = trained("language", "adamw", changes | {"optimizers": ["adamw"]}).values()
    assert traces["weights"] == 804_096
    assert traces["score.test_loss"][0, -1] <= 1.95
