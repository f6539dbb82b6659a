"""The plan: a job file for each training stage, holding only what affects that stage."""

from dataclasses import asdict, fields
from typing import Any

from spgd.datasets.catalog import CATALOG, SOURCES
from spgd.errors import UserError
from spgd.planning.optimizers import OPTIMIZERS
from spgd.planning.params import Params
from spgd.planning.solvers import describe_solvers, solver_job
from spgd.testbeds import convex
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed
from spgd.training.devices import resolve_device

# Every step of every cell is recorded, and the analysis holds a testbed's records in memory.
MAX_RECORDED_STEPS = 200_000_000


def make_plan(params: Params) -> dict[str, Any]:
    """Return the content of each file in the plan, by its name without `.json`."""
    _check_device(params)
    files: dict[str, Any] = {}
    testbeds = {}
    for name, testbed in params.blocks.items():
        _check_size(name, testbed, params)
        stages: dict[str, list[str]] = {}
        for optimizer in params.optimizers:
            for stage, seeds in _stages(name, testbed, optimizer).items():
                files[f"train/{stage}"] = job = _job(params, testbed, optimizer, seeds)
                if job["tasks"]:
                    stages.setdefault(optimizer, []).append(stage)
        if stages:
            testbeds[name] = _describe(params, testbed, stages)
    if not testbeds:
        raise UserError(
            "testbeds: nothing would be trained; allowed: at least one testbed that runs one of "
            "the optimizers, or a seed in images.seeds"
        )
    files["solvers"] = {"tasks": []}
    if isinstance(logistic := params.blocks.get("convex"), convex.Settings):
        files["solvers"], testbeds["solvers"] = solver_job(logistic), describe_solvers(logistic)
    files |= _data_jobs(params)
    files["prepare"] = {name: asdict(testbed) for name, testbed in params.blocks.items()}
    files["study"] = {"profile": params.profile, "testbeds": testbeds}
    return files


def _needs_gpu(params: Params, testbed: Testbed) -> bool:
    return params.device == "auto" and params.profile == "paper" and not testbed.problem.stacked


def _check_device(params: Params) -> None:
    on_cpu = resolve_device(params.device).type == "cpu"
    if on_cpu and any(_needs_gpu(params, testbed) for testbed in params.blocks.values()):
        raise UserError(
            "device: auto found no GPU, and the paper profile's ResNet-18 takes days on a CPU; "
            "allowed: -S 'images.seeds=[]' to leave it out, or -S device=cpu to train it anyway"
        )


def _data_jobs(params: Params) -> dict[str, Any]:
    used = {task.data for testbed in params.blocks.values() for task in testbed.tasks()}
    jobs: dict[str, Any] = {f"own_images/{n}": path for n, path in params.data.own_images.items()}
    for source in SOURCES:
        names = [name for name, each in CATALOG.items() if name in used and each.source == source]
        mirror = getattr(params.data.mirrors, source, None)
        access = {"local_dir": params.data.local_dir, "mirror": mirror}
        jobs[f"fetch/{source}"] = {"datasets": names, "access": access}
    return jobs


def _stages(name: str, testbed: Testbed, optimizer: str) -> dict[str, list[int]]:
    """Name the training stages as dvc.yaml does, with the seeds of each."""
    if testbed.problem.stacked:
        return {f"{name}-{optimizer}": testbed.seeds}
    return {f"{name}-{optimizer}-{seed}": [seed] for seed in testbed.seeds}


def _job(params: Params, testbed: Testbed, optimizer: str, seeds: list[int]) -> dict[str, Any]:
    if testbed.only_optimizer not in (None, optimizer):
        return {"tasks": []}
    return {
        "problem": _import_path(testbed.problem),
        "optimizer": OPTIMIZERS[optimizer].import_path,
        # A plan can come back from the run cache on a machine that has no GPU.
        "device": "cuda" if _needs_gpu(params, testbed) else params.device,
        "seeds": seeds,
        "tasks": [
            {
                "name": task.name,
                "data": task.data,
                "setup": task.setup,
                "path_every": task.path_every,
                "arguments": _arguments(params, testbed, task, optimizer),
            }
            for task in testbed.tasks()
        ],
    }


def _arguments(params: Params, testbed: Testbed, task: Task, optimizer: str) -> dict[str, Any]:
    own = {field.name: getattr(task.hyper, field.name) for field in fields(Hyperparameters)}
    overrides = {
        name: value
        for name, value in asdict(params.optimizer).items()
        if value is not None and name not in testbed.grid
    }
    return OPTIMIZERS[optimizer].arguments(own | overrides)


def _describe(params: Params, testbed: Testbed, stages: dict[str, list[str]]) -> dict[str, Any]:
    """What the stages after training need to know about a testbed."""
    return {
        "problem": _import_path(testbed.problem),
        "compared": testbed.compared,
        "starts_on_plateau": testbed.starts_on_plateau,
        "settings": asdict(testbed),
        "stages": stages,
        "tasks": [
            {
                "name": task.name,
                "data": task.data,
                "setup": task.setup,
                "arguments": {name: _arguments(params, testbed, task, name) for name in stages},
            }
            for task in testbed.tasks()
        ],
    }


def _check_size(name: str, testbed: Testbed, params: Params) -> None:
    steps = sum(task.setup.get("steps", 0) for task in testbed.tasks())
    total = steps * len(testbed.seeds) * (1 if testbed.only_optimizer else len(params.optimizers))
    if total > MAX_RECORDED_STEPS:
        raise UserError(
            f"{name}.steps: with {name}.seeds, that makes {total:,} steps over all cells; "
            f"allowed: at most {MAX_RECORDED_STEPS:,}"
        )


def _import_path(kind: type) -> str:
    return f"{kind.__module__}:{kind.__qualname__}"
