"""One small study with every testbed and optimizer, from `dvc repro` to its report and runs."""

import json
import os
import re
import shutil
import signal
import socket
import sys
import threading
import time
from pathlib import Path

import browser
import numpy as np
import pandas as pd
import pytest
from browser import needs_browser
from mlflow import MlflowClient
from project import Project, eventually, stages_run, trained
from scipy import stats
from sklearn.datasets import load_digits
from statsmodels.stats.multitest import multipletests
from support import OPTIMIZERS
from vl_convert import vegalite_to_svg

import spgd
from spgd.store.arrays import read_groups
from spgd.store.files import write_json
from spgd.tracking.live import LiveCurves
from spgd.tracking.run import Record
from spgd.tracking.store import open_store

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
CELLS = {"functions": 120, "moons": 10, "ablation": 8, "tabular": 20, "images": 5, "completion": 10}
CELLS |= {"saddle": 20, "convex": 10, "solvers": 10, "language": 10}
KEY = ["testbed", "task", "optimizer", "seed"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    digits, root = load_digits(), tmp_path_factory.mktemp("repro") / "my study"
    np.savez(
        root.with_name("few.npz"),
        images=digits.images[:100].astype("uint8"),
        labels=digits.target[:100],
    )
    images = {"images.seeds": [0], "images.dataset": "few-digits", "images.batch_size": 40}
    images |= {
        "images.iter_p": 1,
        "data.own_images": {"few-digits": str(root.with_name("few.npz"))},
    }
    project = Project.create(root, images)
    project.log = project.run("dvc", "repro")
    project.commit()
    return project


@pytest.fixture
def copy(study, tmp_path):
    return study.copy(tmp_path / "copy")


def test_it_ends_with_a_table_and_the_reports_path(study):
    ending = study.log.split("Running stage")[-1]
    assert re.search(r"tabular +test accuracy +\w+ +tuned, 1 of 2 tasks +undecided", ending)
    assert "report/report.html" in ending
    assert "warning" not in study.log.lower()


def test_a_second_repro_runs_nothing(study):
    assert stages_run(study.run("dvc", "repro")) == set()
    assert study.is_clean()
    assert study.run("git", "status", "--porcelain") == ""


def test_every_cell_has_a_row_with_its_costs(study):
    cells = study.table("cells")
    assert cells["testbed"].value_counts().to_dict() == CELLS
    assert not cells.duplicated(KEY).any()
    moons = cells.query("testbed == 'moons' and seed == 0").set_index("optimizer")
    assert moons["phases"].tolist() == [0, 0, 1, 1, 1]
    assert moons["forward_evals"].tolist() == [0, 0, 0, 11, 11]
    assert (moons["gradient_evals"] == 60).all()
    assert (cells["train_seconds"] > 0).all()


def test_paired_rows_follow_from_the_cells(study):
    cells = study.table("cells").set_index(KEY).sort_index()
    paired = study.table("paired").query("test == 't' and testbed in ['moons', 'tabular']")
    assert len(paired) > 8
    for row in paired.itertuples():
        ours, theirs = (cells.loc[row.testbed, row.task, who] for who in ("spgd", row.baseline))
        a, b = ours[row.metric].to_numpy(), theirs[row.metric].to_numpy()
        assert json.loads(row.deltas) == pytest.approx(a - b)
        gains = a - b if row.metric == "test_accuracy" else np.log(b / a)
        resplit = (row.testbed, row.metric) == ("tabular", "test_accuracy")
        overlap = resplit * (ours["test_size"] / ours["train_size"]).mean()
        t = gains.mean() / np.sqrt(gains.var(ddof=1) * (1 / row.n + overlap))
        assert row.p_value == pytest.approx(2 * stats.t.sf(abs(t), row.n - 1), rel=1e-4)
        assert row.wins == (gains > 0).sum()
    for _, family in study.table("paired").groupby(["testbed", "metric"]):
        expected = multipletests(family["p_value"], method="holm")[1]
        np.testing.assert_allclose(family["p_holm"], expected, rtol=1e-6)


def test_the_first_page_and_the_summary_give_each_testbeds_hardest_verdict(study):
    first_page = study.text("report/report.html").partition("Method</h2>")[0]
    assert '<figure id="answer">' in first_page
    assert f"{len(study.table('cells')) - 18} runs on 8 testbeds" in first_page
    summary, verdicts = json.loads(study.text("metrics/summary.json")), study.table("verdicts")
    headlines = verdicts.query("headline == 1").set_index("testbed")
    assert sorted(headlines.index) == sorted(CELLS.keys() - {"ablation", "solvers"})
    assert headlines.loc["saddle", "baseline"] == "adam"
    assert headlines.index[headlines["view"] == "tuned"].tolist() == ["tabular"]
    for name, row in headlines.iterrows():
        tuning = "tuned, 1 of 2 tasks" if name == "tabular" else "untuned"
        own = [summary[name][key] for key in ("against", "tuning", "verdict")]
        assert own == [row.baseline, tuning, row.verdict]
        sentence = rf"{name}</strong></a> \({tuning}\)\.\s+{row.verdict} \w+ {row.baseline}:"
        assert re.search(sentence, first_page, re.I)
    assert summary["saddle"]["effect"] == pytest.approx(headlines["ratio"]["saddle"] - 1, rel=1e-3)
    assert verdicts.query("baseline == 'sgd'")["noise_floor"].notna().sum() >= 6


def test_the_library_loads_the_study_and_reaches_the_same_verdicts(study, tmp_path):
    results, paired = spgd.load(study.root), study.table("paired")
    assert len(results.cells) == sum(CELLS.values()) + len(study.table("extra_cells"))
    moons = "testbed == 'moons' and optimizer == 'spgd' and seed == 1 and variant == ''"
    (cell,), curve = results.cells.query(moons).itertuples(), results.curves.query(moons)
    assert (cell.lr, cell.n_p, cell.schedule) == (0.05, 10, "constant")
    assert curve["step"].tolist() == list(range(61))
    assert curve["test_accuracy"].iloc[-1] == pytest.approx(cell.test_accuracy)
    clone = spgd.load(shutil.copytree(study.root / "metrics", tmp_path / "metrics").parent)
    for each in (results, clone):
        assert each.verdicts["verdict"].tolist() == study.table("verdicts")["verdict"].tolist()
    for metric in ("test_accuracy", "escape_step", "best_loss"):
        keys = ["testbed", "task", "metric", "baseline"]
        both = spgd.compare(results.cells, "spgd", metric).merge(paired, on=keys)
        assert len(both) == (paired["metric"] == metric).sum()
        for name in ("effect", "ci_low", "p_holm"):
            np.testing.assert_allclose(both[f"{name}_x"], both[f"{name}_y"], rtol=1e-4, atol=1e-9)


def test_the_command_judges_the_studys_own_mlflow_runs(study, tmp_path):
    options = ["--candidate=spgd", "--metric=test_accuracy", f"--out={tmp_path}"]
    study.run(
        "spgd", "compare", "--experiment=spgd/wine", "--experiment=spgd/breast-cancer", *options
    )
    ours, theirs = pd.read_csv(tmp_path / "paired.csv"), study.table("paired")
    both = ours.merge(theirs, on=["task", "metric", "baseline"])
    assert len(both) == 8
    np.testing.assert_allclose(both["ci_high_x"], both["ci_high_y"], rtol=1e-6)


def test_the_checks_are_run_reported_and_tracked(study):
    extra, cells = study.table("extra_cells"), study.table("cells").set_index(KEY)
    longer = extra.query("variant == 'longer'").assign(optimizer="spgd").set_index(KEY)
    assert (longer["gradient_evals"] == cells.loc[longer.index, "evaluations"]).all()
    tuned = extra.query("variant == 'tuned'")
    assert (set(tuned["task"]), len(tuned)) == ({"wine"}, 10)
    assert study.table("trials").groupby("optimizer").size().tolist() == [2 * 5] * 5
    assert len(study.runs("spgd/(controls|tuned/.+)")) == len(extra)
    report = study.text("report/report.html")
    assert "SGD escaped at exactly that step in 4 of the\n4 runs" in report
    for name in ("equal-compute", "tuned", "sensitivity", "costs", "completion-curvature"):
        assert f'<figure id="{name}"' in report


def test_diverged_and_censored_cells_are_counted_and_shown(study):
    cells, report = study.table("cells"), study.text("report/report.html")
    diverged = (cells["status"] == "diverged").sum()
    assert diverged > 0
    assert json.loads(study.text("metrics/summary.json"))["functions"]["diverged"] == diverged
    assert f"of which {diverged} diverged" in report
    assert cells.query("testbed == 'completion' and optimizer == 'sgd'")["escape_step"].isna().all()
    assert "(2 censored)" in report


def test_the_loss_surface_passes_through_the_starting_loss(study):
    view = read_groups(study.root / "data/landscapes.npz")["moons/moons/sgd"]
    start = read_groups(study.root / "data/runs/moons.npz")["sgd/moons"]["loss"][0, 0]
    at_origin = view["loss"][np.abs(view["y"]).argmin(), np.abs(view["x"]).argmin()]
    assert at_origin == pytest.approx(start, rel=0.02)


def test_both_reports_show_every_figure_and_name_only_the_real_data(study):
    page, source = study.text("report/report.html"), study.text("report/report.tex")
    figures = {path.stem for path in (study.root / "plots/figures").glob("*.png")}
    assert set(re.findall(r'<figure id="([\w-]+)"><img', page)) == figures
    assert set(re.findall(r"figures/([\w-]+)\.pdf", source)) == figures
    assert not re.search(r'src="(?!data:)|<link', page)
    for text in (source, study.text("metrics/summary.json"), study.text("metrics/cells.csv")):
        assert "china-photo" in text
        assert not re.search("cifar|movielens", text, re.IGNORECASE)


@needs_latex
def test_the_pdf_states_the_numbers_in_the_metrics(study):
    text = " ".join(study.run("pdftotext", "report/report.pdf", "-").split())
    accuracy = (
        study.table("cells").query("testbed == 'moons'").groupby("optimizer")["test_accuracy"]
    )
    assert f"({100 * accuracy.mean().max():.1f}%)" in text
    assert "??" not in text
    pages = study.run("pdftotext", "report/report.pdf", "-").split("\f")
    assert "Method" not in pages[0]
    assert "Method" in pages[1][:20]
    assert any(page.startswith("Appendix") for page in pages[:13])


@needs_browser
def test_the_page_works_at_every_width_inside_mlflows_frame(study):
    with browser.chromium() as chromium:
        for width in browser.WIDTHS:
            frame = browser.as_in_mlflow(chromium, study.root / "report/report.html", width)
            browser.check_layout(frame, width)
            browser.check_navigation(frame)
            browser.check_figures(frame)


def test_the_report_has_no_empty_column_and_the_plots_no_other_optimizer(study):
    for file in (study.root / "report/tables").iterdir():
        rows = [row.split(" & ") for row in re.findall(r"^(.*) \\\\$", file.read_text(), re.M)]
        assert rows
        assert {"---"} not in map(set, zip(*rows, strict=True)), file.name
    assert "*" not in study.text("report/tables/functions-curvature.tex")
    plots = json.loads(study.run("dvc", "plots", "show", "--json"))["data"]
    for name, expected in (("curves/ablation", {"spgd"}), ("validation", {*OPTIMIZERS})):
        picture = vegalite_to_svg(plots[f"plots/{name}.csv"][0]["content"])
        assert set(re.findall(r">(\w+)</text>", picture)) & {*OPTIMIZERS} == expected
        assert 'stroke="#D55E00"' in picture


def test_mlflow_holds_each_cell_once_with_its_results(study):
    runs = study.runs()
    logged = {tuple(run.data.params[name] for name in KEY): run for run in runs}
    cells = study.table("cells").astype({"seed": str}).set_index(KEY)
    assert len(runs) == len(cells)
    assert logged.keys() == set(cells.index)
    key = ("moons", "moons", "spgd", "1")
    run = logged[key]
    assert run.data.metrics["test_accuracy"] == cells.loc[key, "test_accuracy"]
    assert run.data.params["n_p"] == "10"
    assert (
        run.data.tags["mlflow.source.git.commit"] == study.run("git", "rev-parse", "HEAD~").strip()
    )
    assert len(study.mlflow.get_metric_history(run.info.run_id, "curve/loss")) == 20
    for key, run in logged.items():
        cell, seconds = cells.loc[key], (run.info.end_time - run.info.start_time) / 1000
        assert seconds == pytest.approx(cell["train_seconds"], rel=0.01, abs=0.002)
        assert (run.info.status == "FAILED") == (cell["status"] == "diverged")
        if cell["status"] == "diverged":
            end = run.data.metrics["diverged_step"]
            curve = study.mlflow.get_metric_history(run.info.run_id, "curve/loss")
            assert [len(curve), max(point.step for point in curve)] == [min(end, 20), end - 1]
    experiments = study.mlflow.search_experiments(filter_string="name LIKE 'spgd/%'")
    assert [each.name for each in (*experiments[:2], experiments[-1])] == [
        "spgd/reports",
        "spgd/tuned/wine",
        "spgd/controls",
    ]
    assert all(each.tags["mlflow.note.content"] for each in experiments)
    assert len({run.info.run_name for run in study.runs("spgd/.*")}) == len(study.runs("spgd/.*"))
    (report,) = study.runs("spgd/reports")
    artifacts = {each.path for each in study.mlflow.list_artifacts(report.info.run_id)}
    assert {"figures", "report.html", "paired.csv"} <= artifacts


@pytest.fixture(scope="module")
def server(study, tmp_path_factory):
    """`spgd ui` on a copy of the study, and the address that it prints."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = study.copy(tmp_path_factory.mktemp("ui") / "copy").start(
        "spgd", "ui", f"--port={port}"
    )
    try:
        address = next(line.strip() for line in process.stdout if "http://" in line)
        threading.Thread(target=process.stdout.read, daemon=True).start()
        assert eventually(lambda: is_listening(port))
        yield address
    finally:
        os.killpg(process.pid, signal.SIGTERM)
        process.wait()


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@needs_browser
def test_the_address_of_spgd_ui_opens_on_the_studys_runs(server):
    assert server.startswith("http://127.0.0.1:")
    with browser.chromium() as chromium:
        (page := chromium.new_page()).goto(server)
        page.get_by_text(re.compile(r"seed \d+$")).first.wait_for(timeout=90_000)


def test_a_server_gets_live_curves_and_is_told_when_their_training_stops(server, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address := server.partition("/#")[0])
    client, names = MlflowClient(address), {"testbed": "t", "task": "t", "data": "t", "variant": ""}

    def runs():
        experiment = client.get_experiment_by_name("spgd/t")
        return client.search_runs([experiment.experiment_id]) if experiment else []

    cell = names | {
        "optimizer": "sgd",
        "seed": 0,
        "key": "k",
        "points": [["live/recall@5", 3, 0.5]],
    }
    with LiveCurves() as live:
        time.sleep(0.02)
        write_json(Path("data/checkpoints/a.live"), [cell])
        report = live.beside(lambda done: None)
        assert eventually(lambda: report(0) or any(run.data.metrics for run in runs()))
        assert (runs()[0].info.status, runs()[0].data.metrics) == (
            "RUNNING",
            {"live/recall_at_5": 0.5},
        )
    assert runs()[0].info.status == "KILLED"
    with open_store() as store:
        result = Record("key", "t sgd seed 0", {}, [("recall@5", 0, 0.75)], {}, live="k", seconds=2)
        list(store.log("spgd/t", [result]))
    (run,) = runs()
    assert (run.info.status, run.info.end_time - run.info.start_time) == ("FINISHED", 2000)
    assert run.data.metrics["recall_at_5"] == 0.75


@pytest.mark.slow
def test_editing_a_figure_or_the_template_retrains_nothing(copy):
    copy.edit("spgd/reporting/figures/moons.py", "First direction", "Main direction")
    copy.edit("spgd/reporting/templates/report.md.j2", "## Caveats", "## Limits")
    assert stages_run(copy.run("dvc", "repro")) == {"figures", "report", "track", "show"}
    assert "Limits and reproduction</h2>" in copy.text("report/report.html")
    assert len(copy.runs()) == sum(CELLS.values())


@pytest.mark.slow
def test_a_smaller_study_ignores_old_results_and_a_deleted_store_is_refilled(copy):
    copy.configure({"testbeds": ["moons"], "optimizers": ["sgd"]})
    shutil.rmtree(copy.root / "mlruns")
    assert trained(copy.run("dvc", "repro")) == {}
    assert len(copy.table("cells")) == len(copy.runs()) == 2
    assert "gives no verdicts" in copy.text("report/report.html")


@needs_latex
@pytest.mark.slow
def test_without_latex_the_pdf_is_built_once_it_is_installed(copy, tmp_path):
    with_latex, tools = copy.env["PATH"], tmp_path / "tools"
    tools.mkdir()
    for tool in ("git", "sh", "bash"):
        (tools / tool).symlink_to(shutil.which(tool))
    copy.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{tools}"
    shutil.rmtree(copy.root / "report")
    copy.edit("spgd/reporting/templates/report.md.j2", "## Caveats", "## Limits")
    assert "No PDF, because LaTeX is missing: install it (apt" in copy.run("dvc", "repro")
    assert {path.name for path in (copy.root / "report").glob("report.*")} == {
        "report.tex",
        "report.html",
    }
    assert copy.is_clean()

    copy.env["PATH"] = with_latex
    assert stages_run(copy.run("dvc", "repro")) == {"report", "track", "show"}
    assert (copy.root / "report/report.pdf").exists()
    assert copy.is_clean()


def test_bad_input_stops_in_the_plan_with_one_line_and_loses_nothing(copy):
    log = copy.run("dvc", "exp", "run", "-S", "optimizer.n_p=0", fails=True)
    assert stages_run(log) == {"plan"}
    assert "error: optimizer.n_p: got 0; allowed: null or an integer from 1 to 1,000\n" in log
    assert "Traceback" not in log
    copy.run("git", "checkout", "params.yaml")
    assert stages_run(copy.run("dvc", "repro")) == set()


def test_a_misspelt_key_added_by_hand_is_noticed(copy):
    copy.edit("params.yaml", "profile: quick", "profile: quick\ndevise: cpu")
    assert "error: devise: no such setting; allowed: profile, device" in copy.run(
        "dvc", "repro", fails=True
    )


def test_the_wrong_python_is_told_to_activate_the_environment(study):
    log = study.run(sys.executable, "-S", "-m", "stages.check", fails=True)
    assert ".venv/bin/activate" in log
    assert len(log.splitlines()) == 1
