"""The speed targets: beside benchopt, the plain loop, and release 0.2.0 from git's history.

It downloads the published data, unless it is given `-S data.local_dir=FOLDER`.
"""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from benchmarks import custom
from benchmarks.pipeline import Cost, run_dvc, settings_parser, study
from benchmarks.timing import print_header, print_row
from benchmarks.workspace import PAPER, ROOT, change_params
from spgd import paths
from spgd.running.workers import usable_cores
from spgd.store.cells import Store

OLD_RELEASE = "b6771ff"
PUBLISHED_CELLS = PAPER | {
    "testbeds": ["moons", "tabular", "completion"],
    "controls.noise_floor": "none",
    "controls.equal_compute": "none",
    "curvature.tasks": "none",
}
EDITS = {"One more seed": {"language.seeds": 4}, "`optimizer.n_p=10`": {"optimizer.n_p": 10}}

cold_runs: dict[str, Cost] = {}


def print_target(work: str, rival: str, theirs: float, ours: float, target: float) -> None:
    ratio = f"{theirs / ours:.1f}×"
    print_row(work, rival, f"{theirs:.1f} s", f"{ours:.1f} s", ratio, f"{target:g}×")


def cold_run(root: Path, name: str) -> float:
    cold_runs[name] = run_dvc(root, "repro")
    return cold_runs[name].seconds


def old_release(changes: dict[str, Any]) -> float:
    with TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", OLD_RELEASE], cwd=ROOT)
        subprocess.run(["tar", "-x"], input=archive, cwd=(root := Path(folder)), check=True)
        subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)
        (root / "dvc.lock").unlink()
        change_params(root, changes)
        return run_dvc(root, "repro").seconds


def benchopt(root: Path) -> float:
    """On the data that is prepared there."""
    folder = shutil.copytree(ROOT / "benchmarks/for_benchopt", root / "for_benchopt")
    options = ["-j", str(usable_cores()), "--no-plot", "--no-timeout"]
    command = [str(Path(sys.executable).with_name("benchopt")), "run", str(folder), *options]
    environment, started = os.environ | {"PYTHONPATH": str(ROOT)}, time.perf_counter()
    subprocess.run(command, cwd=root, env=environment, check=True, capture_output=True)
    seconds, (results,) = time.perf_counter() - started, folder.glob("outputs/*.parquet")
    assert len(pd.read_parquet(results)) == len(pd.read_csv(root / paths.CELLS))
    return seconds


def wait_after(root: Path, edit: dict[str, Any]) -> float:
    """The time of `dvc repro`, less that of its new cells' steps if all cores were busy."""
    before = set((root / paths.STORE).glob("*/*"))
    change_params(root, edit)
    seconds, store = run_dvc(root, "repro").seconds, Store(root)
    keys = {file.name.partition(".")[0] for file in set(store.folder.glob("*/*")) - before}
    steps = sum(float(next(store.get(key)).traces.get("seconds", 0)) for key in keys)
    return seconds - steps / usable_cores()


def published_cells(changes: dict[str, Any]) -> None:
    with study(PUBLISHED_CELLS | changes) as root:
        ours = cold_run(root, "105 cells")
        print_target("105 published cells, to the report", "benchopt", benchopt(root), ours, 2.5)


def own_code(changes: dict[str, Any]) -> None:
    for work, case, target in (
        ("Your optimizer, built-in network", custom.NORMALISED, 2),
        ("Your module, SGD and Adam", custom.MODULE | custom.built_in("sgd", "adam"), 4),
        ("Your module and your optimizer", custom.MODULE | custom.NORMALISED, 2),
    ):
        theirs, ours = custom.timings(case)
        print_target(work, "Plain loop", theirs.seconds, ours.seconds, target)


def paper_profile(changes: dict[str, Any]) -> None:
    with study(PAPER | changes) as root:
        theirs, ours = old_release(PAPER | changes), cold_run(root, "Paper")
        print_target("Paper profile without images, cold", "0.2.0", theirs, ours, 2)


def default_study(changes: dict[str, Any]) -> None:
    with study(changes) as root:
        theirs, ours = old_release(changes), cold_run(root, "Default")
        print_target("Default `dvc repro`, cold", "0.2.0", theirs, ours, 2)
        for work, edit in EDITS.items():
            print_target(
                f"{work}, less training", "0.2.0, cold", theirs, wait_after(root, edit), 10
            )


def print_stages() -> None:
    print()
    print_header("Stage", *cold_runs)
    for stage in dict.fromkeys(stage for cost in cold_runs.values() for stage in cost.stages):
        print_row(stage, *(f"{cost.stages[stage]:.1f} s" for cost in cold_runs.values()))
    print_row("Peak memory", *(f"{cost.peak_bytes / 1e9:.1f} GB" for cost in cold_runs.values()))


if __name__ == "__main__":
    parts = {f.__name__: f for f in (published_cells, own_code, paper_profile, default_study)}
    parser = settings_parser(__doc__)
    parser.add_argument("--only", choices=parts, action="append")
    options = parser.parse_args()
    print_header("Work", "Beside", "Its time", "spgd", "Ratio", "Target")
    for name in options.only or parts:
        parts[name](dict(options.changes))
    if cold_runs:
        print_stages()
