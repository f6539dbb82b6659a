"""Asking DVC what is stale, and having it do everything but the training."""

import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from dvc.repo import Repo, lock_repo
from dvc.stage.cache import RunCacheNotFoundError

from spgd.errors import UserError
from spgd.unfinished import Unfinished


@dataclass(frozen=True)
class Stage:
    name: str
    arguments: list[str]
    work: Unfinished

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "spgd.stages.train", *self.arguments, "--ahead"]

    @property
    def is_large(self) -> bool:
        return self.name.startswith("train_images")


def repro(*arguments: str) -> None:
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
    command = [sys.executable, "-m", "dvc", "repro", *arguments]
    if subprocess.run(command, env=os.environ | {"PATH": path}).returncode:
        raise UserError("DVC stopped, for the reason above; what has been trained is kept")


def stale_stages() -> list[Stage]:
    """The training stages that have changed and that DVC's run cache cannot bring back."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    stale = []
    with Repo() as repo, lock_repo(repo):
        for stage in repo.index.stages:
            if stage.addressing.startswith(("train@", "train_images@")) and stage.changed():
                try:
                    repo.stage_cache.restore(stage)
                except RunCacheNotFoundError:
                    arguments = stage.cmd.partition("spgd.stages.train ")[2].split()
                    stale.append(Stage(stage.addressing, arguments, Unfinished(arguments)))
    return [stage for stage in stale if stage.work.job["tasks"]]
