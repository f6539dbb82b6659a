import numpy as np
import pytest
import torch
from support import OPTIMIZERS, TINY_IMAGES, cells_of, tiny_images, trained
from torch import nn
from torchvision.transforms import functional as transforms

from spgd.optim.streams import stream
from spgd.selfcheck.plain_loop import plain_loop
from spgd.testbeds import images
from spgd.testbeds.core import models, network
from spgd.training.stacks import Stack
from spgd.training.trainer import build_problem, train_stack

RESNET = models.cifar_resnet18
TINY_RESNET = TINY_IMAGES | {"images.model": "cifar-resnet18"}


@pytest.fixture
def watch(monkeypatch):
    """Train a cell; return its traces, its ResNet, and the batches that gradients were taken on."""

    # A replayed graph calls no hooks.
    monkeypatch.setenv("SPGD_CUDA_GRAPHS", "0")

    def run(optimizer, seed=0, **changes):
        built, batches = [], []

        def remember(_, inputs):
            if torch.is_grad_enabled() and not inputs[0].is_meta:
                batches.append(inputs[0].cpu())

        def watched_resnet(*arguments):
            built.append(RESNET(*arguments))
            built[-1].register_forward_pre_hook(remember)
            return built[-1]

        monkeypatch.setitem(models.IMAGE_MODELS, "cifar-resnet18", watched_resnet)
        changes = TINY_RESNET | changes | {"images.seeds": [seed]}
        (traces,) = trained("images", optimizer, changes, {"digit-images": tiny_images()}).values()
        return traces, built[-1], batches

    return run


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_all_optimizers_start_alike_and_see_the_same_augmented_batches(watch, device):
    (first, _, expected), *others = (watch(name, device=device) for name in OPTIMIZERS)
    assert [len(batch) for batch in expected] == [8, 8, 4, 8, 8, 4]
    assert not torch.equal(expected[0], expected[3])
    for traces, _, batches in others:
        assert torch.equal(torch.cat(batches), torch.cat(expected))
        assert traces["loss"][0, 0] == pytest.approx(first["loss"][0, 0], rel=1e-5)
    assert not torch.equal(watch("sgd", seed=1)[2][0], expected[0])


def test_scoring_candidates_leaves_batch_norm_statistics_as_they_were(watch):
    _, plain, _ = watch("sgd")
    traces, scored, _ = watch("spgd", **{"images.amp": 0.5})
    assert (traces["phases"], traces["accepted"]) == (2, 0)
    assert scored.bn1.num_batches_tracked == 6
    torch.testing.assert_close(scored.state_dict(), plain.state_dict(), rtol=0, atol=0)


def test_the_resnet_is_the_published_one():
    model = RESNET(channels=3, classes=10)
    assert sum(weight.numel() for weight in model.parameters()) == 11_172_170
    normed = {name for name, part in model.named_modules() if isinstance(part, nn.BatchNorm2d)}
    assert {name.split(".")[0] for name in normed} == {"bn1", "layer3", "layer4"}


def test_crop_and_flip_match_torchvision():
    pixels = torch.from_numpy(tiny_images()["train_x"])
    padded = transforms.pad(pixels.permute(0, 3, 1, 2), [2])
    picks, corners = torch.tensor([5, 0, 9]), torch.tensor([[0, 4], [2, 2], [3, 1]])
    flips = torch.tensor([True, False, True])
    ours = images.crop_and_flip(padded.permute(0, 2, 3, 1), picks, corners, flips, padding=2)
    for image, pick, corner, flip in zip(ours, picks, corners.tolist(), flips, strict=True):
        expected = transforms.crop(padded[pick], *corner, 8, 8)
        assert torch.equal(image.permute(2, 0, 1), transforms.hflip(expected) if flip else expected)


def test_augmenting_in_bulk_gives_the_batches_of_one_at_a_time(watch, monkeypatch):
    in_bulk = watch("sgd")[2]
    monkeypatch.setattr(images, "BULK", 1)
    assert torch.equal(torch.cat(watch("sgd")[2]), torch.cat(in_bulk))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_gradients_take_the_reduced_precision_and_candidates_do_not(device):
    setup = {"epochs": 1, "batch_size": 20, "padding": 0, "flip": False}
    full, reduced = (
        build_problem(
            images.ImageClassifier,
            setup | {"precision": name},
            [0],
            [tiny_images()],
            torch.device(device),
        )
        for name in ("float32", "bfloat16")
    )
    (batch,) = full.batches()
    assert torch.equal(reduced.loss(batch), full.loss(batch))
    exact, rough = (
        torch.cat([g.flatten() for g in p.loss_and_gradient(batch).gradients])
        for p in (full, reduced)
    )
    assert rough.dtype == torch.float32
    assert 0.9 < torch.cosine_similarity(exact, rough, dim=0) < 0.99999


@pytest.mark.parametrize(
    ("fast", "large_from", "expected"),
    [(True, 1, "bfloat16"), (False, 1, "float32"), (True, 10**6, "float32")],
)
def test_bfloat16_is_used_only_where_it_is_fast_and_is_recorded(
    monkeypatch, fast, large_from, expected
):
    monkeypatch.setattr(network, "has_fast_bfloat16", lambda device: fast)
    monkeypatch.setattr(images, "LARGE_BATCH", large_from)
    changes, data = TINY_IMAGES | {"images.epochs": 1}, {"digit-images": tiny_images()}
    (traces,), provenance = train_stack(
        Stack(cells_of("images", "spgd", changes, data)["digit-images"][:1])
    )
    assert provenance["precision"] == expected
    assert np.isfinite(traces["loss"]).all()


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_channels_last_training_follows_the_plain_loop(watch, monkeypatch, optimizer):
    monkeypatch.setattr(images, "LARGE_BATCH", 1)
    changes = {"images.precision": "float32", "images.batch_size": 20, "images.epochs": 3}
    traces, resnet, batches = watch(
        optimizer, **changes | {"images.lr": 1e-4, "images.adam_lr": 1e-6}
    )
    assert resnet.layer1[0].conv1.weight.is_contiguous(memory_format=torch.channels_last)
    torch.manual_seed(0)
    model = RESNET(3, 2)
    orders = [torch.randperm(20, generator=stream(0, "order", epoch)) for epoch in range(3)]
    steps = [
        lambda x=x, y=order % 2: nn.functional.cross_entropy(model(x.contiguous()), y)
        for x, order in zip(batches, orders, strict=True)
    ]
    lr = 1e-4 if optimizer == "sgd" else 1e-6
    expected = plain_loop(list(model.parameters()), steps, optimizer, 0, lr)
    np.testing.assert_allclose(traces["loss"][0], expected.losses, rtol=2e-3)
    np.testing.assert_allclose(traces["grad_norm"][0], expected.grad_norms, rtol=2e-2)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_compiling_once_serves_all_cells_and_passes_its_check(capsys, device):
    if device == "cuda" and not network.has_fast_bfloat16(torch.device(device)):
        pytest.skip("torch compiles no bfloat16 for this card")

    def losses(compile):
        changes = TINY_RESNET | {"images.precision": "bfloat16", "images.lr": 1e-4}
        changes |= {"device": device, "images.compile": compile}
        (traces,) = trained("images", "spgd", changes, {"digit-images": tiny_images()}).values()
        return traces["loss"]

    with torch._dynamo.config.patch(error_on_recompile=True):
        compiled = losses(True)
        np.testing.assert_array_equal(losses(True), compiled)
    assert not capsys.readouterr().err
    eager = losses(False)
    assert not np.array_equal(compiled, eager)
    np.testing.assert_allclose(compiled[:, :2], eager[:, :2], rtol=0.05)
