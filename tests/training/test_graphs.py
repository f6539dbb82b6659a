"""CUDA graphs: on a GPU, and on the CPU through a stand-in that has a graph's limits."""

import numpy as np
import pytest
import torch
from graphs import Graph, standing_in
from support import NO_CONTROLS, TINY_IMAGES, tiny_images, trained

from spgd.training import devices

STUDIES = {
    "images": TINY_IMAGES
    | {"images.epochs": 5, "images.iter_p": 6, "images.batch_size": 12, "images.seeds": 1},
    "functions": {"functions.dimensions": [3], "functions.seeds": 2, "functions.steps": 12},
    "moons": {"moons.seeds": 2, "moons.steps": 12, "moons.iter_p": 5},
    "tabular": {"tabular.datasets": ["wine"], "tabular.steps": 12, "tabular.iter_p": 5},
    "completion": {"completion.seeds": 1, "completion.steps": 12},
    "saddle": {"saddle.dimensions": [3], "saddle.steps": 12, "saddle.iter_p": 5},
    "convex": {"convex.seeds": 2, "convex.steps": 12, "convex.iter_p": 5},
    "language": {
        "language.seeds": 1,
        "language.steps": 12,
        "language.iter_p": 5,
        "language.test_tokens": 64,
    },
}


def train(name, optimizer, device="cpu"):
    changes = STUDIES[name] | NO_CONTROLS | {"device": device, "optimizers": [optimizer]}
    changes |= {"images.model": "cifar-resnet18"} if device == "cuda" else {}
    if optimizer == "muon":  # An instance for each seed, and the whole recipe.
        changes |= {f"{name}.clip": 0.1, f"{name}.schedule": "cosine"}
        sizes = {"moons": 400, "tabular": 71, "completion": 50, "convex": 50}
        changes |= {f"{name}.batch_size": sizes[name]} if name in sizes else {}
    data = {"digit-images": tiny_images()} if name == "images" else None
    return trained(name, optimizer, changes, data)


def assert_same_traces(ours, expected, **tolerance):
    for task, traces in expected.items():
        for name in traces.keys() - {"seconds", "timing"}:
            np.testing.assert_allclose(ours[task][name], traces[name], **tolerance, err_msg=name)


@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", ["adam", "spgd", "muon"])
@pytest.mark.parametrize("name", STUDIES)
def test_replayed_steps_equal_eager_ones(monkeypatch, capsys, name, optimizer):
    standing_in(monkeypatch)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "records_graphs", lambda device: False)
        eager = train(name, optimizer)
    assert not Graph.replays
    assert_same_traces(train(name, optimizer), eager, rtol=0)
    assert Graph.replays >= 4
    assert not capsys.readouterr().err


@pytest.mark.cuda
@pytest.mark.usefixtures("bundled_data")
@pytest.mark.parametrize("optimizer", ["sgd", "adam", "spgd", "muon"])
@pytest.mark.parametrize("name", STUDIES)
def test_cuda_graphs_equal_eager_steps(monkeypatch, capsys, name, optimizer):
    replayed = train(name, optimizer, "cuda")
    monkeypatch.setattr(devices, "records_graphs", lambda device: False)
    assert_same_traces(replayed, train(name, optimizer, "cuda"), rtol=0)
    assert not capsys.readouterr().err


@pytest.mark.cuda
@pytest.mark.parametrize("name", ["images", "moons"])
def test_steps_do_not_wait_for_the_gpu(monkeypatch, name):
    def waits(changes):
        monkeypatch.setitem(STUDIES, name, STUDIES[name] | changes)
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with pytest.warns(UserWarning, match="synchroniz") as caught:
                train(name, "sgd", "cuda")
        finally:
            torch.cuda.set_sync_debug_mode("default")
        return len(caught)

    # The same epochs and the same number of scores, in twice as many steps.
    few = waits({"images.batch_size": 4, "moons.steps": 100})
    assert waits({"images.batch_size": 2, "moons.steps": 200}) <= few
