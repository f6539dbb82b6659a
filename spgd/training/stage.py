"""All that one training stage does: its cells, then the extra runs that depend on them."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from spgd.running.progress import Report
from spgd.store import results
from spgd.store.arrays import Arrays
from spgd.training.checkpoints import Checkpoints
from spgd.training.job import run_job
from spgd.training.stacks import Job
from spgd.training.tuning import tune

Progress = Callable[[str], AbstractContextManager[Report]]


def run_stage(
    job: Job,
    prepared: dict[str, Arrays],
    progress: Progress = lambda part: nullcontext(lambda done: None),
    workers: int | None = None,
    checkpoints: Checkpoints | None = None,
) -> tuple[dict[str, Arrays], dict[str, str]]:
    with progress("training") as report:
        groups, provenance = run_job(job, prepared, report, workers, checkpoints)
    if longer := job.get("longer"):
        tasks = [
            task
            | {"name": results.group(results.LONGER, task["name"])}
            | {"steps": _evaluations(groups[task["name"]])}
            for task in longer["tasks"]
        ]
        with progress("equal compute") as report:
            groups |= run_job(
                job | longer | {"tasks": tasks}, prepared, report, workers, checkpoints
            )[0]
    if "tuning" in job:
        with progress("tuning") as report:
            groups |= tune(job, prepared, report, checkpoints)
    return groups, provenance


def _evaluations(traces: Arrays) -> int:
    """The mean over seeds, which differ if the optimizer decides how often to evaluate."""
    return round(float((traces["gradient_evals"] + traces["forward_evals"]).mean()))
