"""Every stage and command of a study from empty caches, with its time and peak memory.

For example: `python -m benchmarks.pipeline -S functions.seeds=300 -S 'images.seeds=[]'`.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from ruamel.yaml import YAML

from benchmarks.timing import print_header, print_row
from benchmarks.workspace import change_params, changed_settings, copy_sources


class Cost(NamedTuple):
    seconds: float
    stages: dict[str, float]
    peak_bytes: int


def create_study(root: Path, changes: dict[str, Any]) -> None:
    copy_sources(root)
    YAML().dump(changed_settings(changes), root / "params.yaml")
    subprocess.run(["git", "init", "--quiet"], cwd=root, check=True)


@contextmanager
def study(changes: dict[str, Any]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        create_study(Path(folder), changes)
        yield Path(folder)


def run_dvc(root: Path, *arguments: str) -> Cost:
    return run(root, "dvc", *arguments)


def run(root: Path, *command: str) -> Cost:
    environment = os.environ | {"DVC_SITE_CACHE_DIR": str(root / "data/site"), "PYTHONPATH": ""}
    environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment.pop("MLFLOW_TRACKING_URI", None)
    stage, stages, peak = "dvc", defaultdict[str, float](float), [0]
    started = last = time.perf_counter()
    with subprocess.Popen(
        command, cwd=root, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        threading.Thread(target=_watch_memory, args=(process.pid, peak), daemon=True).start()
        for line in process.stdout or ():
            stages[stage] += (now := time.perf_counter()) - last
            last = now
            if running := re.match(r"Running stage '(\w+)", line):
                stage = running[1]
    if process.returncode:
        sys.exit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - started, stages, peak[0])


def _watch_memory(pid: int, peak: list[int]) -> None:
    """Sample all processes together, counting each shared page once."""
    while psutil.pid_exists(pid):
        with suppress(psutil.Error):
            group = [process := psutil.Process(pid), *process.children(recursive=True)]
            sizes = (each.memory_full_info() for each in group)
            peak[0] = max(peak[0], sum(getattr(size, "pss", size.rss) for size in sizes))
        time.sleep(1)


def print_costs(root: Path, cold: Cost) -> None:
    print_header("Stage or command", "Time")
    for stage, seconds in cold.stages.items():
        print_row(stage, f"{seconds:.1f} s")
    print_row("dvc repro, cold", f"{cold.seconds:.1f} s")
    print_row("  its peak memory", f"{cold.peak_bytes / 1e9:.1f} GB")
    for command in ("repro", "status", "metrics show", "plots show"):
        seconds = min(run_dvc(root, *command.split()).seconds for _ in range(3))
        print_row(f"dvc {command}, afterwards", f"{seconds:.1f} s")
    change_params(root, {"optimizer.n_p": 10})
    print_row("dvc repro, with optimizer.n_p = 10", f"{run_dvc(root, 'repro').seconds:.1f} s")


def settings_parser(description: str | None) -> argparse.ArgumentParser:
    def change(text: str) -> tuple[str, Any]:
        key, _, value = text.partition("=")
        value = str(Path(value).resolve()) if key == "data.local_dir" else value
        return key, YAML(typ="safe").load(value)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "-S", dest="changes", metavar="KEY=VALUE", type=change, action="append", default=[]
    )
    return parser


if __name__ == "__main__":
    changes = dict(settings_parser(__doc__).parse_args().changes)
    with study(changes) as root:
        print_costs(root, run_dvc(root, "repro"))
