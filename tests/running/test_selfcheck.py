"""`spgd check` finds what it is there to find."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from graphs import Graph, standing_in
from support import plan

from spgd.errors import UserError
from spgd.running.workers import Slot
from spgd.selfcheck import agreement, command, samples, timing
from spgd.selfcheck.trials import bare_sgd
from spgd.testbeds.functions import Minimisation
from spgd.training.trainer import train_stack


@pytest.fixture
def short_check(monkeypatch):
    sample = samples.function(3)
    monkeypatch.setattr(agreement, "short_samples", lambda _: [sample.changed({"steps": 12})])
    monkeypatch.setattr(timing, "stacked_samples", lambda: [sample])
    monkeypatch.setattr(timing, "cifar_row", lambda *_: ["cell", "", "", ""])


def test_it_times_the_recipe_of_the_paper_profile():
    (task,) = plan({"profile": "paper"}).testbeds["images"].tasks
    assert task.setup == samples.CIFAR_SETUP
    for stack in samples.images(5).stacks("adam", "spgd"):
        assert stack.first.optimizer.arguments == task.arguments[stack.first.optimizer.name]


@pytest.mark.usefixtures("short_check")
def test_a_machine_whose_reruns_differ_fails_the_check(monkeypatch, capsys):
    command.check_machine("cpu", 1)
    assert "All results agree" in capsys.readouterr().out
    calls, exact = count(), Minimisation.loss_and_gradient

    def drifting(self, batch):
        measured = exact(self, batch)
        return measured._replace(objective=measured.objective + 1e-4 * next(calls))

    monkeypatch.setattr(Minimisation, "loss_and_gradient", drifting)
    with pytest.raises(UserError, match="results differ for a function of 3 variables"):
        command.check_machine("cpu", 1)
    assert capsys.readouterr().out.count("DIFFERS") >= 4


@pytest.mark.usefixtures("short_check")
def test_a_compiler_that_fails_is_tried_once_and_marks_its_rows(monkeypatch, capsys, tmp_path):
    def no_compiler(batch):
        with (tmp_path / "tries").open("a") as file:
            file.write("x")
        raise RuntimeError("no C compiler")

    monkeypatch.setattr(Minimisation, "compiled_gradient", lambda self: no_compiler)
    command.check_machine("cpu", 1)
    assert capsys.readouterr().out.count("variables *") == 2
    assert (tmp_path / "tries").read_text() == "x"


def test_the_stopwatch_leaves_out_the_start_up_and_extends_the_pace(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now.seconds))
    monkeypatch.setattr(timing, "clock", SimpleNamespace(now=lambda: now.seconds))

    def work(report):
        for step in range(1, 101):
            now.seconds += 30 if step == 1 else 2
            report(step / 100)

    assert timing.Stopwatch(9, 0.02, "cpu").run(work) == pytest.approx((32, 200))
    assert now.seconds == 42


def test_the_trials_train_as_spgd_does(monkeypatch):
    def curves(whole_step, **changes):
        (stack,) = replace(sample, **changes).stacks("sgd")
        return bare_sgd(whole_step, stack, Slot("cpu", None, lambda done: None)).numpy()

    sample = samples.images(8, side=8).changed({"epochs": 4, "batch_size": 8}, lr=1e-5)
    (traces,), _ = train_stack(*sample.stacks("sgd"))
    expected = np.stack([traces["loss"], traces["grad_norm"]], axis=1)
    padded = curves(False, problem="selfcheck.trials:PaddedClassifier")
    np.testing.assert_allclose(padded, expected, rtol=0.02)
    standing_in(monkeypatch)
    np.testing.assert_array_equal(curves(True), expected)
    assert Graph.replays == 2


@pytest.mark.cuda
@pytest.mark.parametrize("sample", [*agreement.short_samples(False)], ids=lambda each: each.name)
def test_a_gpu_agrees_with_itself_and_the_cpu(sample, capsys):
    slot = Slot("cuda:0", SimpleNamespace(requested=False), lambda done: None)
    assert agreement.agreement_row(sample, slot)[1:] == ["close"] + ["same"] * 4
    assert not capsys.readouterr().err
