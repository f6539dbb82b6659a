"""`spgd launch` and `spgd pack`: `dvc repro`, with a choice of where to train."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from spgd import paths
from spgd.errors import UserError
from spgd.project.lock import SET_ASIDE, set_aside_if_damaged
from spgd.running import executors

REPRO = [sys.executable, "-m", "dvc", "repro"]


def launch_study(options: dict[str, Any], dry_run: bool) -> None:
    enter_study()
    tools = ("sbatch", "squeue", "scancel")
    if options.get("slurm") and not dry_run and not all(map(shutil.which, tools)):
        raise UserError("--slurm: Slurm's commands are not on this machine's PATH")
    set_up_dvc(options)
    if not dry_run:
        os.execv(sys.executable, REPRO)
    _after_preparing("stages.train", "--dry-run")


def pack_study(folder: Path) -> None:
    enter_study()
    set_up_dvc({"gpus": 1})
    _after_preparing("spgd.running.bundle", str(folder))


def enter_study() -> None:
    os.chdir(paths.workspace())
    if not (Path(".dvc").is_dir() and Path("dvc.yaml").exists()):
        raise UserError("there is no study in this folder; `spgd init FOLDER` makes one")


def set_up_dvc(options: dict[str, Any]) -> None:
    if set_aside_if_damaged():
        print(f"dvc.lock could not be read, and has been moved to {SET_ASIDE}.", flush=True)
    os.environ[executors.VARIABLE] = json.dumps(options)
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"


def _after_preparing(*module: str) -> None:
    # As a stage, so that a copy of spgd in the project comes before the one that is installed.
    for command in ([*REPRO, "prepare"], [sys.executable, "-m", *module]):
        if subprocess.run(command).returncode:
            raise UserError("nothing was trained, for the reason above")
