"""A copy of this repository with small settings, driven through the real git, DVC and MLflow."""

import os
import re
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path

import pandas as pd
import psutil
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from ruamel.yaml import YAML
from support import settings

from benchmarks.workspace import copy_sources
from spgd.tracking.location import sqlite_uri

TINY = {
    "functions.dimensions": [2, 10],
    "functions.seeds": 4,
    "functions.steps": 40,
    "moons.seeds": 2,
    "moons.steps": 60,
    "ablation.seeds": 2,
    "ablation.steps": 20,
    "ablation.n_p": [1, 2],
    "ablation.iter_p": [5, 10],
    "tabular.datasets": ["wine", "breast-cancer"],
    "tabular.seeds": 2,
    "tabular.steps": 60,
    "completion.seeds": 2,
    "completion.steps": 40,
    "saddle.seeds": 2,
    "saddle.dimensions": [2, 10],
    "saddle.lr": 1,
    "saddle.steps": 120,
    "tuning.tasks": ["wine"],
    "tuning.trials": 5,
    "convex.seeds": 2,
    "convex.steps": 60,
    "convex.solvers.epochs": 12,
    "convex.solvers.svm_iterations": 60,
    "language.seeds": 2,
    "language.steps": 12,
    "language.iter_p": 5,
    "language.test_tokens": 256,
    "language.budgets": [0.5],
    "images.seeds": [],
    "images.epochs": 1,
    "images.batch_size": 128,
    "images.iter_p": 10,
    "images.n_p": 2,
}
PACED = """
import os, pathlib, time, torch

class Paced(torch.optim.SGD):
    def __init__(self, params, lr=0.05):
        super().__init__(params, lr=lr, momentum=0.9)

    def step(self):
        pace = pathlib.Path(os.environ.get("PACE", "/nowhere"))
        if self.param_groups[0]["params"][0].numel() > 50 and pace.exists():  # On moons only.
            if (seconds := pace.read_text()) == "fail":
                raise RuntimeError("told to fail")
            time.sleep(float(seconds or 0))
        super().step()
"""
PACED_STUDY = {
    "testbeds": ["moons", "saddle"],
    "saddle.dimensions": [2],
    "optimizers": ["sgd", "paced"],
    "candidate": "paced",
    "own_optimizers": {"paced": {"path": "paced.py:Paced"}},
    "moons.steps": 100,
    "curvature.tasks": "none",
}


class Project:
    def __init__(self, root):
        self.root = root
        unset = ("MLFLOW_TRACKING_URI", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "DVC_ROOT")
        self.env = {name: value for name, value in os.environ.items() if name not in unset}
        self.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.env["PACE"] = str(root.parent / "pace")
        self.env["OMP_NUM_THREADS"] = "1"
        self.env["DVC_SITE_CACHE_DIR"] = str(root.parent / "dvc-site-cache")

    @classmethod
    def create(cls, root, changes):
        copy_sources(root)
        project = cls(root)
        project.configure(changes)
        project.init_git()
        return project

    def init_git(self):
        self.run("git", "init", "--initial-branch=main")
        self.run("git", "config", "user.name", "test")
        self.run("git", "config", "user.email", "test@example.invalid")
        self.commit()

    def configure(self, changes):
        YAML().dump(settings(TINY | changes), self.root / "params.yaml")

    def copy(self, root):
        return Project(shutil.copytree(self.root, root, symlinks=True))

    def commit(self):
        self.run("git", "add", "--all")
        self.run("git", "commit", "--message=state")

    def run(self, *command, fails=False):
        done = subprocess.run(
            command,
            cwd=self.root,
            env=self.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert (done.returncode != 0) == fails, done.stdout
        return done.stdout

    def start(self, *command, **variables):
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        env = self.env | variables
        return subprocess.Popen(
            command, cwd=self.root, env=env, text=True, process_group=0, **streams
        )

    def bare(self, root):
        """Another machine's folder, where only what torch and torchvision need can be imported."""
        (site := self.root.parent / "bare").mkdir(exist_ok=True)
        kept = requirements("torchvision") | {"spgd"}
        owners = metadata.packages_distributions()
        absent = [m for m, own in owners.items() if not kept & {*map(canonicalize_name, own)}]
        code = f"import sys; sys.modules |= dict.fromkeys({absent})"
        (site / "sitecustomize.py").write_text(code)
        node = Project(root)
        node.env["PYTHONPATH"] = str(site)
        return node

    def pace(self, seconds):
        """How long each of the optimizer `PACED`'s steps takes, or "fail"."""
        Path(self.env["PACE"]).write_text(str(seconds or 0))

    def live_runs(self):
        return [
            run
            for run in self.runs()
            if run.info.status == "RUNNING" and "live/loss" in run.data.metrics
        ]

    def assert_matches(self, other):
        """The same metrics but for seconds, each cell once in MLflow, and no checkpoint left."""
        for name in ("cells", "extra_cells", "paired", "verdicts"):
            ours, theirs = (
                each.table(name).drop(columns="train_seconds", errors="ignore")
                for each in (self, other)
            )
            pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
        ours, theirs = (
            sorted(
                (run.info.run_name, run.info.status, run.data.tags.get("spgd.key"))
                for run in each.runs("spgd/(?!reports).+")
            )
            for each in (self, other)
        )
        assert ours == theirs
        assert not list(self.root.glob("data/checkpoints/*"))

    def text(self, name):
        return (self.root / name).read_text(encoding="utf-8")

    def edit(self, name, old, new):
        assert old in self.text(name)
        (self.root / name).write_text(self.text(name).replace(old, new), encoding="utf-8")

    def table(self, name):
        return pd.read_csv(self.root / f"metrics/{name}.csv")

    def is_clean(self):
        return self.run("dvc", "status", "--json").strip() == '{"check": ["always changed"]}'

    @property
    def mlflow(self):
        from mlflow import MlflowClient

        return MlflowClient(sqlite_uri(self.root / "mlruns/mlflow.db"))

    def runs(self, pattern="spgd/(?!reports|controls)[^/]+"):
        """The MLflow runs of some experiments; by default, of those that hold cells.csv's cells."""
        experiments = self.mlflow.search_experiments()
        ids = [each.experiment_id for each in experiments if re.fullmatch(pattern, each.name)]
        return self.mlflow.search_runs(ids, max_results=5000)


def requirements(name):
    """A package and all that it needs."""
    listed = map(Requirement, metadata.requires(name) or ())
    needed = (each.name for each in listed if not each.marker or each.marker.evaluate())
    return {canonicalize_name(name)}.union(*map(requirements, needed))


def stages_run(log):
    """Besides `check`, which always runs."""
    return set(re.findall(r"^Running stage '(.+)':", log, re.MULTILINE)) - {"check"}


def trained(log):
    """How many cells were trained, by testbed and by variant and optimizer."""
    lines = re.findall(r"^(\S+): [\d,]+ reused, [\d,]+ trained \((.+)\)$", log, re.MULTILINE)
    kinds = ((testbed, each.rsplit(" ", 1)) for testbed, own in lines for each in own.split(", "))
    return {(testbed, kind): int(count.replace(",", "")) for testbed, (kind, count) in kinds}


def working_in(folder):
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def eventually(condition):
    deadline = time.monotonic() + 90
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.1)
    return condition()
