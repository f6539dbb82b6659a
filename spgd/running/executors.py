"""Who trains: this machine, unless `spgd launch` has picked another executor."""

import json
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Protocol

from spgd.running.progress import Report

if TYPE_CHECKING:
    from spgd.training.stacks import Stack

# In the environment rather than in params.yaml, since the choice makes no result stale.
VARIABLE = "SPGD_EXECUTOR"


class Executor(Protocol):
    def train(self, stacks: list["Stack"], report: Report) -> Iterator["Stack"]:
        """Put the stacks' results in the store. Either each of them takes all cores, or none."""


def executor_options() -> dict[str, Any]:
    return json.loads(os.environ.get(VARIABLE, "{}"))


def asks_for_gpus(sbatch: dict[str, Any]) -> bool:
    """Whether those options of `sbatch` do, as they may to name a type."""
    return "gpu" in str(sbatch.get("gres")) or any(name.startswith("gpus") for name in sbatch)


def chosen_executor() -> Executor:
    """It loads torch, so ask only when there is something to train."""
    options = executor_options()
    if options.pop("slurm", False):
        from spgd.running.slurm import Slurm

        return Slurm(**options)
    from spgd.running.local import Local

    return Local(**options)
