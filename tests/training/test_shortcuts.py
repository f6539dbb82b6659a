"""A graph or a compiled step that fails, or is wrong, changes no result."""

import numpy as np
import pytest
import torch
from graphs import standing_in
from torch import nn

from spgd.study.recipe import Recipe
from spgd.testbeds.core.problem import Problem
from spgd.training.devices import GRAPHS
from spgd.training.drivers import StackDriver
from spgd.training.loop import train
from spgd.training.trainer import build_problem


class Network(Problem):
    stacked, replayable = False, True

    def __init__(self, seeds, data, device):
        layers = [nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1)]
        self.model, self.device = nn.Sequential(*layers).to(device), device
        self.weights, self.steps = list(self.model.parameters()), 9

    def batches(self):
        return ((torch.randn(16, 4).to(self.device),) for _ in range(self.steps))

    def loss(self, batch):
        return (self.model(*batch) - batch[0][:, :1]).square().mean()[None]

    def scores(self):
        return {"mean": self.model[1].running_mean.sum()[None]}


class Dropout(Network):
    def loss(self, batch):
        return super().loss((nn.functional.dropout(*batch),))


class Reading(Network):
    def loss(self, batch):
        return super().loss(batch) / batch[0].abs().max().item()


class Remembering(Network):
    """A graph would go on with the number that Python had when it was recorded."""

    def batches(self):
        for self.step, batch in enumerate(super().batches(), 1):
            yield batch

    def loss(self, batch):
        return super().loss(batch) / self.step


def compiled_as(change):
    class Compiled(Network):
        def compiled_gradient(self):
            return lambda batch: change(self, self.loss_and_gradient(batch))

    return Compiled


def one_gradient_doubled(problem, measured):
    measured.gradients[1].mul_(2)
    return measured


def statistics_lost(problem, measured):
    problem.model[1].reset_running_stats()
    return measured


def no_compiler(problem, measured):
    raise RuntimeError("no C compiler")


def traces(kind, device):
    problem = build_problem(kind, {}, [0], [{}], torch.device(device))
    driver = StackDriver(problem, lambda params, seed: torch.optim.SGD(params, 0.1), [0], False)
    return train(driver, Recipe(), [0]) | {"seconds": 0}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize(
    ("kind", "line"),
    [
        (Network, None),
        (Dropout, None),
        (Reading, "Reading goes on without a CUDA graph, which gave "),
        (Remembering, "Remembering goes on without a CUDA graph, which gave Disagreement"),
        (compiled_as(lambda problem, measured: measured), None),
        (compiled_as(one_gradient_doubled), "without compiling, which gave Disagreement: "),
        (compiled_as(statistics_lost), "without compiling, which gave Disagreement: "),
        (compiled_as(no_compiler), "without compiling, which gave RuntimeError: no C compiler"),
    ],
)
def test_the_result_is_the_eager_one_and_a_failure_gets_one_line(
    monkeypatch, capsys, device, kind, line
):
    with monkeypatch.context() as eager:
        eager.setenv(GRAPHS, "0")
        eager.setattr(kind, "compiled_gradient", Problem.compiled_gradient)
        expected = traces(kind, device)
    if device == "cpu":
        standing_in(monkeypatch)
    np.testing.assert_equal(traces(kind, device), expected)
    said = capsys.readouterr().err.splitlines()
    assert len(said) == bool(line)
    assert all(line in each for each in said)


@pytest.mark.cuda
def test_training_goes_on_after_a_recording_that_cuda_refused(monkeypatch, capsys):
    class Waiting(Dropout):
        def loss(self, batch):
            torch.cuda.current_stream().query()
            return super().loss(batch)

    expected = traces(Dropout, "cuda")
    np.testing.assert_equal(traces(Waiting, "cuda"), expected)
    assert "without a CUDA graph" in capsys.readouterr().err
    np.testing.assert_equal(traces(Dropout, "cuda"), expected)
    assert not capsys.readouterr().err
