"""`spgd compare` on files and MLflow runs, and what `spgd.compare` refuses."""

import doctest
import shutil
import subprocess
import sys
from math import inf, nan
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import spgd
from spgd import cli
from spgd.tracking.bulk import read_runs
from spgd.tracking.location import sqlite_uri
from spgd.tracking.reading import searched_runs
from spgd.verdicts import frames

OPTIONS = ["--candidate=mine", "--metric=loss", "--better=lower"]
JUDGED = ["task", "baseline", "verdict", "ratio", "diverged_candidate", "censored_baseline"]


@pytest.fixture
def results():
    rng = np.random.default_rng(0)
    rows = [
        (task, name, seed, round(scale * rng.lognormal(0, 0.1), 4))
        for task in ("Größe", "50% & #1_")
        for name, scale in (("adam", 2), ("sgd", 9), ("mine", 1))
        for seed in range(8)
    ]
    frame = pd.DataFrame(rows, columns=["task", "optimizer", "seed", "loss"])
    frame.loc[[9, 47], "loss"] = [inf, nan]
    return frame


@pytest.fixture
def command(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["spgd", "compare", *OPTIONS, *arguments])
        cli.main()
        return capsys.readouterr().out

    return run


def assert_judged_as(results):
    ours, expected = (
        each[JUDGED].sort_values(JUDGED[:2], ignore_index=True)
        for each in (
            pd.read_csv("comparison/paired.csv"),
            spgd.compare(results, "mine", "loss", "lower"),
        )
    )
    pd.testing.assert_frame_equal(ours, expected)


def test_the_example_in_the_docstring_runs():
    assert tuple(doctest.testmod(frames)) == (0, 3)


def test_it_needs_no_project_and_loads_nothing_heavy(results):
    results.to_csv("runs.csv")
    code = (
        "import sys, spgd.cli; spgd.cli.main(); print({'torch', 'dvc', 'mlflow'} & {*sys.modules})"
    )
    command = [sys.executable, "-c", code, "compare", "runs.csv", *OPTIONS]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "strongest baseline, adam, the verdict on mine's loss is undecided" in text
    assert "mine diverged in 1 of 16 runs, and adam in none." in text
    assert text.endswith("set()\n")
    assert_judged_as(results)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_the_table_and_the_figure_go_into_a_paper(results, command):
    results.to_parquet("runs.parquet")
    command("runs.parquet")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{graphicx}\begin{document}\tiny"
        r"\input{comparison/table}\par\includegraphics{comparison/forest}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], check=True, stdin=subprocess.DEVNULL)
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], text=True)
    assert text.count("50% & #1") >= 3
    assert "better" in text


@pytest.mark.parametrize(
    "options",
    [{"sep": ";", "decimal": ",", "encoding": "utf-8-sig"}, {"sep": "\t", "na_rep": "NA"}],
)
def test_a_resaved_file_with_other_names_and_order_gives_the_same(results, command, options):
    saved = results.sample(frac=1, random_state=0)
    saved.loc[0, "task"] = "Gro\u0308ße"  # As a Mac spells a file's name.
    saved.rename(columns={"task": "Data set", "optimizer": "method"}).to_csv("runs.csv", **options)
    command("runs.csv", "--task=Data set", "--optimizer=method")
    assert_judged_as(results)


def test_mlflow_runs_are_read_by_the_names_of_their_parameters(results, command, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := sqlite_uri(Path("theirs.db").absolute()))
    client = MlflowClient(uri)
    experiment, results = (
        client.create_experiment("mine"),
        results.iloc[[*range(8, 16), *range(16, 24)]],
    )
    results.loc[16, "loss"] = nan
    for task, name, seed, loss in results.itertuples(index=False):
        run = client.create_run(experiment).info.run_id
        for key, value in {"data": task, "opt": name, "rng": seed}.items():
            client.log_param(run, key, value)
        client.log_metric(run, "loss", 0.001, step=0)
        if loss == loss:
            client.log_metric(run, "loss", loss, step=1)
        client.set_terminated(run, "FINISHED" if loss == loss else "FAILED")
    command("--experiment=mine", "--task=data", "--optimizer=opt", "--seed=rng")
    assert_judged_as(results)
    with pytest.raises(SystemExit, match="say with --task which of these holds the task: "):
        command("--experiment=mine")
    with pytest.raises(SystemExit, match="no MLflow experiment 'other'; there are: mine"):
        command("--experiment=other")


def test_runs_are_read_from_sqlite_as_mlflows_client_reads_them():
    client = MlflowClient(sqlite_uri(database := Path("theirs.db").absolute()))
    experiment = client.create_experiment("mine")
    client.create_run(client.create_experiment("other"))
    for number, loss in enumerate([0.5, nan, inf, -inf, 2]):
        run = client.create_run(experiment, start_time=number // 2, tags={"é": "'"}).info.run_id
        client.log_param(run, "seed", number)
        client.log_metric(run, "loss", loss, step=3)
        client.log_metric(run, "loss", 9, step=1)
        client.set_terminated(run, "KILLED" if number else "FINISHED")
    client.delete_run(run)
    ours, theirs = read_runs(database, experiment), searched_runs(client, experiment)
    assert len(ours) == 4
    np.testing.assert_equal(ours, theirs)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: f.drop(index=3), "unpaired: 'adam' has no row on 'Größe' with seed 3; 1 m"),
        (lambda f: pd.concat([f, f[:2]]), "doubled: 2 rows are 'adam' on 'Größe' with seed 0; 2"),
        (lambda f: pd.concat([f.assign(lr=1), f.assign(lr=2)]), "seed 0, and differ in lr;"),
        (lambda f: f.replace("mine", "Mine"), "no run of 'mine'; there are: adam, sgd, Mine"),
        (lambda f: f.query("optimizer == 'mine'"), "no other optimizer has a loss"),
        (lambda f: f.assign(testbed=f["optimizer"] == "mine"), "unpaired: 'mine' has no row"),
        (lambda f: f.assign(loss=-f["loss"]), "has -inf, which would be infinitely good"),
        (lambda f: f.assign(loss="high"), "has 'high'"),
        (lambda f: f.assign(seed=f["seed"].mask(f.index == 4)), "row 5 has no seed"),
    ],
)
def test_bad_results_get_one_line_that_names_the_cause(results, command, spoil, message):
    with pytest.raises(ValueError, match=message):
        spgd.compare(spoil(results), "mine", "loss", "lower")
    spoil(results).to_csv("runs.csv", index=False)
    with pytest.raises(SystemExit, match=f"^error: .*{message}.*$"):
        command("runs.csv")
    assert not Path("comparison").exists()


def test_columns_with_names_like_ours_leave_no_row_out(results):
    results["variant"] = np.where(results["optimizer"] == "adam", "tuned", "default")
    assert set(spgd.compare(results, "mine", "loss", "lower")["baseline"]) == {"adam", "sgd"}


def test_true_and_false_in_a_file_are_one_and_zero(results, command):
    (results := results.assign(loss=results["loss"] > 1.5)).to_csv("runs.csv")
    command("runs.csv")
    assert_judged_as(results)


def test_it_overwrites_neither_its_input_nor_a_studys_metrics(results, command):
    results.to_csv("paired.csv")
    with pytest.raises(SystemExit, match="would be overwritten"):
        command("paired.csv", "--out=.")
    shutil.copytree(Path(spgd.__file__).parents[1] / "metrics", "metrics")
    with pytest.raises(SystemExit, match="holds a study's own verdicts"):
        command("paired.csv", "--out=metrics")
