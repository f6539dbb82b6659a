"""The tutorial, from a wheel installed outside the checkout."""

import html
import json
import shutil
import subprocess
import sys
import sysconfig

import pytest
from project import Project, stages_run, trained
from ruamel.yaml import YAML
from sklearn.datasets import load_wine
from support import ROOT, examples

from spgd.errors import UserError
from spgd.project.create import create_project

LABEL = r"_Sign $1 & $2 #\{<b>} 5% é@"
TABLE = r"=my $(touch hit) wines & {é}_100% $.csv"


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """A virtual environment with the wheel. It borrows the other packages, which take gigabytes."""
    folder = tmp_path_factory.mktemp("installed")
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "-z"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")[:-1]:
        (folder / "source" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / "source" / name, follow_symlinks=False)
    pip = [sys.executable, "-m", "pip", "--quiet"]
    build = ["wheel", "--no-deps", "--no-build-isolation", "--no-index", "./source"]
    subprocess.run([*pip, *build], cwd=folder, check=True)
    shutil.rmtree(folder / "source")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "env"], check=True)
    install = ["--python", "env", "install", "--no-deps", "--no-index", *folder.glob("*.whl")]
    subprocess.run([*pip, *install], cwd=folder, check=True)
    (packages,) = folder.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "env"


def project_in(root, environment):
    project = Project(root)
    project.env["PATH"] = f"{environment / 'bin'}:{project.env['PATH']}"
    return project


def write_table(path, rows=178):
    table = load_wine(as_frame=True).frame[:rows].assign(empty=None)
    table.loc[5, "ash"] = None
    text = table.to_csv(sep=";", decimal=",", na_rep="?", index_label="ID", lineterminator="\r\n")
    path.write_bytes(f"\ufeffWines of 2026\r\n\r\n{text};;\r\n".encode())


def configure(project, changes):
    settings = YAML().load(project.root / "params.yaml")
    for key, value in changes.items():
        settings[key] = {**settings[key], **value} if isinstance(value, dict) else value
    YAML().dump(settings, project.root / "params.yaml")


@pytest.fixture(scope="module")
def study(environment):
    project_in(environment.parent, environment).run("spgd", "init", "my study")
    project = project_in(environment.parent / "my study", environment)
    (project.root / "sign.py").write_text(examples("tutorial.md", "python")[0])
    write_table(project.root / TABLE)
    changes = YAML(typ="safe").load(examples("tutorial.md", "yaml")[0])
    changes["own_optimizers"]["sign"]["label"] = LABEL
    changes["tabular"] |= {"seeds": 3, "max_seeds": None, "steps": 30}
    changes["tabular"]["datasets"][0]["path"] = TABLE
    changes["testbeds"].append("moons")
    changes["moons"] = {"steps": 20, "max_seeds": None}
    configure(project, changes | {"tuning": {"tasks": "all", "trials": 5}})
    project.log = project.run("dvc", "repro")
    return project


@pytest.fixture
def copy(study, environment, tmp_path):
    return project_in(study.copy(tmp_path / "copy").root, environment)


def test_the_report_is_about_the_users_optimizer_and_table(study):
    assert f"{TABLE}: 178 rows; 13 numeric columns" in study.log
    assert "left out: ID (an id), empty (empty)" in study.log
    assert "warning" not in study.log.lower()
    page = study.text("report/report.html")
    assert f"<h1>Does {html.escape(LABEL)} Help?" in page
    assert f"<td>{html.escape(TABLE)}</td>" in page
    assert "SPGD" not in study.text("report/report.tex")
    paired = study.table("paired")
    assert set(zip(paired["candidate"], paired["baseline"], strict=True)) == {("sign", "adamw")}
    assert "linear warm-up over 5% of the steps and cosine decay to 0%" in page
    assert {run.data.params.get("schedule") for run in study.runs()} == {"cosine", None}
    assert set(paired["task"]) == {"moons", f"'{TABLE}"}  # Not a formula to a spreadsheet.
    assert study.table("trials").query("optimizer == 'sign'")["decay"].nunique() > 1
    assert {run.data.params["task"] for run in study.runs()} == {"moons", TABLE}
    assert not list(study.root.rglob("hit"))
    assert study.is_clean()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no LaTeX")
def test_awkward_names_are_plain_text_in_the_pdf_and_its_figures(study):
    def squeezed(text):
        return "".join(text.replace("e\u0301", "é").replace("\u00b4e", "é").split())

    for file in ("report/report.pdf", "plots/figures/sensitivity.pdf"):
        printed = squeezed(study.run("pdftotext", "-raw", file, "-"))
        assert squeezed(LABEL) in printed
        assert squeezed(TABLE) in printed


def main_cells(log):
    """Which optimizers trained on which testbed, as configured."""
    return {f"{testbed}-{kind}" for testbed, kind in trained(log) if " " not in kind}


def test_the_project_has_this_repositorys_stages(study):
    for name in ("dvc.yaml", *(f"stages/{each.name}" for each in ROOT.glob("stages/*.py"))):
        assert study.text(name).partition("\n")[2] == (ROOT / name).read_text(encoding="utf-8")


@pytest.mark.slow
def test_editing_a_file_retrains_only_what_uses_it(copy):
    copy.edit("sign.py", "average.sign()", "average.tanh()")
    assert main_cells(copy.run("dvc", "repro", "train")) == {"moons-sign", "tabular-sign"}

    write_table(copy.root / TABLE, rows=170)
    expected = {f"tabular-{name}" for name in ("adamw", "sign")}
    assert main_cells(copy.run("dvc", "repro", "train")) == expected

    (copy.root / TABLE).rename(copy.root / "renamed.csv")
    configure(
        copy,
        {"tabular": {"datasets": [{"path": "renamed.csv", "target": "target", "name": TABLE}]}},
    )
    assert trained(copy.run("dvc", "repro", "train")) == {}


@pytest.mark.slow
def test_an_experiment_in_a_copy_finds_the_package_and_untracked_files(copy):
    copy.run("git", "config", "user.name", "test")
    copy.run("git", "config", "user.email", "test@example.invalid")
    copy.run("git", "add", "params.yaml", "dvc.lock", "metrics", "plots")
    copy.run("git", "commit", "--message=results")
    log = copy.run("dvc", "exp", "run", "--temp", "-S", "moons.adam_lr=0.5", "analyze")
    assert main_cells(log) == {"moons-adamw"}


@pytest.mark.slow
def test_upgrading_the_package_reruns_what_it_affects(copy, environment, tmp_path):
    upgraded = shutil.copytree(environment, tmp_path / "env", symlinks=True)
    (package,) = upgraded.glob("lib/*/site-packages/spgd")
    project = project_in(copy.root, upgraded)
    project.edit(package / "testbeds/moons.py", "noise=self.noise", "noise=2 * self.noise")
    project.edit(package / "project/files/stages/train.py", "store.trim()", "store.trim()  # New.")
    project.edit("stages/train.py", "store = Store()", "store = Store()  # Mine.")
    assert "run `spgd init .`" in project.run("dvc", "repro", fails=True)
    command = ["python", "-c", "from spgd.cli import main; main()"]  # The script names its Python.
    assert "your version is now train.py.orig" in project.run(*command, "init", ".")
    assert "# Mine." in project.text("stages/train.py.orig")
    log = project.run("dvc", "repro", "analyze")
    assert main_cells(log) == {f"moons-{name}" for name in ("adamw", "sign")}

    with (package / "analysis/trials.py").open("a") as file:
        file.write("# A newer version.\n")
    assert stages_run(project.run("dvc", "repro", "analyze")) == {"analyze"}


def test_the_command_starts_without_the_heavy_libraries():
    script = (
        "import sys, spgd.cli; print(sorted({'numpy', 'torch', 'dvc', 'mlflow'} & {*sys.modules}))"
    )
    assert json.loads(subprocess.check_output([sys.executable, "-c", script])) == []


def test_init_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("secrets")
    (tmp_path / "notes.txt").write_text("mine")
    assert create_project(tmp_path)[0].startswith("Kept your .gitignore;")
    assert {"secrets", "/data/"} <= set((tmp_path / ".gitignore").read_text().splitlines())
    assert "notes.txt" not in subprocess.check_output(["git", "ls-files"], cwd=tmp_path, text=True)
    (tmp_path / "params.yaml").write_text("edited")
    before = {path: path.read_bytes() for path in tmp_path.glob("*") if path.is_file()}
    create_project(tmp_path)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize(
    "name", ["dvc.yaml", "stages/train.py", "params.yaml", "report/thesis.tex", "data/raw/only.csv"]
)
def test_init_refuses_a_folder_in_which_the_pipeline_would_destroy_something(tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match="choose a new folder"):
        create_project(tmp_path)
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == [tmp_path / name]
