import numpy as np
import pytest
import torch
from support import OPTIMIZERS, plan
from torch import nn
from torchvision.transforms import functional as transforms

from spgd.testbeds import images
from spgd.training.job import run_job

CHANGES = {
    "images.batch_size": 8,
    "images.epochs": 2,
    "images.iter_p": 2,
    "images.n_p": 2,
    "images.padding": 2,
    "images.flip": True,
}


def tiny_data():
    rng = np.random.default_rng(0)
    pixels, labels = rng.integers(0, 256, (26, 8, 8, 3), dtype=np.uint8), np.arange(26) % 2
    return {
        "train_x": pixels[:20],
        "train_y": labels[:20],
        "test_x": pixels[20:],
        "test_y": labels[20:],
        "mean": np.full(3, 128, np.float32),
        "std": np.full(3, 64, np.float32),
    }


@pytest.fixture
def watch(monkeypatch):
    """Train a cell; return its traces, its ResNet, and the batches that gradients were taken on."""
    build = images.resnet18

    def run(optimizer, seed=0, **changes):
        models, batches = [], []

        def remember(_, inputs):
            if torch.is_grad_enabled():
                batches.append(inputs[0].cpu())

        def watched_resnet(*arguments):
            models.append(build(*arguments))
            models[0].register_forward_pre_hook(remember)
            return models[0]

        monkeypatch.setattr(images, "resnet18", watched_resnet)
        job = plan(CHANGES | changes)[f"train/images-{optimizer}-{seed}"]
        (traces,) = run_job(job, {job["tasks"][0]["data"]: tiny_data()})[0].values()
        return traces, models[0], batches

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
    model = images.resnet18(channels=3, classes=10, seed=0)
    assert sum(weight.numel() for weight in model.parameters()) == 11_172_170
    normed = {name for name, part in model.named_modules() if isinstance(part, nn.BatchNorm2d)}
    assert {name.split(".")[0] for name in normed} == {"bn1", "layer3", "layer4"}


def test_crop_and_flip_match_torchvision():
    pixels = torch.from_numpy(tiny_data()["train_x"])
    padded = transforms.pad(pixels.permute(0, 3, 1, 2), [2])
    picks, corners = torch.tensor([5, 0, 9]), torch.tensor([[0, 4], [2, 2], [3, 1]])
    flips = torch.tensor([True, False, True])
    ours = images.crop_and_flip(padded.permute(0, 2, 3, 1), picks, corners, flips, padding=2)
    for image, pick, corner, flip in zip(ours, picks, corners.tolist(), flips, strict=True):
        expected = transforms.crop(padded[pick], *corner, 8, 8)
        assert torch.equal(image.permute(2, 0, 1), transforms.hflip(expected) if flip else expected)
