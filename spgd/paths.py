"""Where the stages read and write, relative to the project root. dvc.yaml names the same paths."""

import os
from pathlib import Path

PARAMS = Path("params.yaml")
PLAN = Path("data/plan")
STUDY = PLAN / "study.json"
DOWNLOADS = Path("data/downloads")
RAW = Path("data/raw")
PREPARED = Path("data/prepared")
RUNS = Path("data/runs")
STORE = Path("data/store")
CHECKPOINTS = Path("data/checkpoints")
ARCHIVE = Path("data/archive")
LAUNCHES = Path("data/launches")
LANDSCAPES = Path("data/landscapes.npz")
METRICS = Path("metrics")
CELLS = METRICS / "cells.csv"
PAIRED = METRICS / "paired.csv"
VERDICTS = METRICS / "verdicts.csv"
EXTRA_CELLS = METRICS / "extra_cells.csv"
EXTRA_PAIRED = METRICS / "extra_paired.csv"
TRIALS = METRICS / "trials.csv"
TIMES = METRICS / "times.csv"
SPEEDUPS = METRICS / "speedups.csv"
CURVATURE = METRICS / "curvature.csv"
SUMMARY = METRICS / "summary.json"
CURVE_PLOTS = Path("plots/curves")
DELTA_PLOT = Path("plots/deltas.csv")
VALIDATION_PLOT = Path("plots/validation.csv")
FIGURES = Path("plots/figures")
SWEEPS = Path("plots/sweeps")
REPORT = Path("report")
TRACKING = Path("mlruns")
RECEIPT = TRACKING / "receipt"

BUNDLE = Path("bundle.json")
"""Marks a folder that `spgd pack` has made."""
CUSTOM_TESTBEDS = Path("testbeds")
CODE = Path(".spgd/code")
DIGESTS = Path(".spgd/digests")
PACKAGE = Path(__file__).parent.resolve()

DEPFILE = "sources.json"
"""In an output folder: what it was made from, as far as dvc.yaml cannot name that."""

OUTPUTS = (
    PLAN,
    RAW,
    PREPARED,
    RUNS,
    LANDSCAPES,
    STORE,
    CHECKPOINTS,
    METRICS,
    CURVE_PLOTS,
    DELTA_PLOT,
    VALIDATION_PLOT,
    FIGURES,
    REPORT,
)
"""The pipeline deletes what it finds there."""


def workspace() -> Path:
    """The user's own folder, even while an experiment runs in a temporary copy of it."""
    here = Path.cwd()
    roots = (f for f in (here, *here.parents) if (f / ".dvc").is_dir() or (f / BUNDLE).exists())
    project = next(roots, here)
    return Path(os.environ.get("DVC_ROOT", project)).resolve()


def locate(name: str) -> Path:
    """An experiment's copy lacks the files that git does not track. Those are in the workspace."""
    path = Path(name).expanduser()
    return path if path.exists() or not (workspace() / path).exists() else workspace() / path


def portable(path: Path) -> str:
    """The inverse of `locate`."""
    inside = (root for root in (Path.cwd(), workspace()) if path.is_relative_to(root))
    return (path.relative_to(root) if (root := next(inside, None)) else path).as_posix()
