"""The plan: a job file for each training stage, holding only what affects that stage."""

import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from spgd import paths
from spgd.datasets.catalog import SOURCES
from spgd.errors import UserError
from spgd.store import results
from spgd.store.loading import fingerprint, import_path, locate
from spgd.study.costs import evaluations
from spgd.study.jobs import Jobs
from spgd.study.optimizers import REFERENCE
from spgd.study.params import TESTBEDS, Params
from spgd.study.solvers import describe_solvers, solver_job
from spgd.testbeds import convex
from spgd.testbeds.core.testbed import Task
from spgd.training.devices import resolve_device

# Every step of every cell is recorded, and the analysis holds a testbed's records in memory.
MAX_RECORDED_STEPS = 200_000_000
MAX_FILE_BYTES = 2 * 10**9


def make_plan(params: Params) -> dict[str, Any]:
    """Return the content of each file in the plan, by its name without `.json`."""
    planned = [Jobs(params, name, testbed) for name, testbed in params.blocks.items()]
    _check_device(params, planned)
    files: dict[str, Any] = {}
    for jobs in planned:
        _check_size(jobs)
        for optimizer in params.optimizers:
            for stage, seeds in jobs.stages(optimizer).items():
                files[f"train/{stage}"] = jobs.job(optimizer, seeds)
    running = [jobs for jobs in planned if jobs.optimizers]
    if not running:
        raise UserError(
            "testbeds: nothing would be trained; allowed: at least one testbed that runs one of "
            "the optimizers, or a seed in images.seeds"
        )
    testbeds = {jobs.name: _describe(jobs, jobs.testbed.tasks()) for jobs in running}
    files["solvers"] = {"tasks": []}
    if isinstance(logistic := params.blocks.get("convex"), convex.Settings):
        files["solvers"], testbeds["solvers"] = solver_job(logistic), describe_solvers(logistic)
    files |= _data_jobs(params)
    files["prepare"] = {
        jobs.name: {"settings": asdict(jobs.testbed), "trial_seeds": jobs.trial_seeds()}
        | {"inputs": fingerprint([*params.code[jobs.name].files, *_data_files(jobs.name, params)])}
        for jobs in planned
    }
    files["curvature"] = {
        jobs.name: {
            "eps": jobs.testbed.eps,
            "tasks": [task.name for task in jobs.curved()],
            "stages": testbeds[jobs.name]["stages"],
        }
        for jobs in running
        if jobs.curved()
    }
    files["study"] = {
        "profile": params.profile,
        "testbeds": testbeds,
        "variants": {
            variant: {
                jobs.name: _describe(jobs, tasks, variant)
                for jobs in running
                if (tasks := jobs.variant(variant))
            }
            for variant in results.VARIANTS
        },
        "candidate": params.candidate,
        "guests": {
            name: {
                "label": choice.label,
                "path": choice.import_path,
                "arguments": choice.fixed | choice.takes,
            }
            for name, choice in params.choices.items()
            if choice.traits
        },
        "margins": asdict(params.margins),
        "tuning": asdict(params.tuning),
    }
    return files


def _check_device(params: Params, planned: list[Jobs]) -> None:
    if os.environ.get("SPGD_GPUS_ELSEWHERE"):  # `spgd launch` plans on a cluster's login node.
        return
    if resolve_device(params.device).type == "cpu" and any(jobs.needs_gpu for jobs in planned):
        raise UserError(
            "device: auto found no GPU, and the paper profile's ResNet-18 takes days on a CPU; "
            "allowed: -S 'images.seeds=[]' to leave it out, or -S device=cpu to train it anyway"
        )


def own_files(params: Params) -> tuple[list[Path], list[Path]]:
    """The user's files that params.yaml names, and those that their code imports."""
    modules = [each.files for each in params.choices.values()]
    modules += [code.files for name, code in params.code.items() if name not in TESTBEDS]
    data = [path for name in params.blocks for path in _data_files(name, params)]
    named = [files[0] for files in modules if files]
    return [*data, *named], [path for files in modules for path in files[1:]]


def _data_files(name: str, params: Params) -> list[Path]:
    files = [locate(path) for path in params.blocks[name].files()]
    for path in files:
        _check_place(path, name)
        if not path.is_file():
            raise UserError(f"{name}: there is no file {path}")
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise UserError(
                f"{name}: {path} has {size:,} bytes; allowed: at most {MAX_FILE_BYTES:,}"
            )
    return files


def _check_place(path: Path, key: str) -> None:
    for output in paths.OUTPUTS:
        if path.resolve().is_relative_to(output.resolve()):
            raise UserError(f"{key}: the pipeline clears {output}, so move {path} out of it")


def _data_jobs(params: Params) -> dict[str, Any]:
    for name, folder in params.data.own_images.items():
        _check_place(Path(folder), f"data.own_images.{name}")
    used = [dataset for testbed in params.blocks.values() for dataset in testbed.sources()]
    jobs: dict[str, Any] = {f"own_images/{n}": path for n, path in params.data.own_images.items()}
    for source in SOURCES:
        mirror = getattr(params.data.mirrors, source, None)
        jobs[f"fetch/{source}"] = {
            "datasets": [asdict(dataset) for dataset in used if dataset.source == source],
            "access": {"local_dir": params.data.local_dir, "mirror": mirror},
        }
    files = (path for name in params.blocks for path in _data_files(name, params))
    jobs["fetch/files"]["inputs"] = fingerprint(files)
    return jobs


def _describe(jobs: Jobs, tasks: list[Task], variant: str = "") -> dict[str, Any]:
    """What the stages after training need to know about a testbed, or about a variant of it."""
    stages = {name: list(jobs.stages(name)) for name in jobs.optimizers}
    if variant in (results.TUNED, results.TUNED_NUDGED):
        stages = {name: each[:1] for name, each in stages.items()}
    if variant not in ("", results.TUNED):
        stages = {
            REFERENCE: stages[jobs.params.candidate if variant == results.LONGER else REFERENCE]
        }
    return {
        "problem": import_path(jobs.testbed.problem),
        "compared": jobs.testbed.compared,
        "higher_is_better": jobs.higher_is_better,
        "descriptions": {each.name: each.description for each in jobs.testbed.sources()},
        "starts_on_plateau": jobs.testbed.starts_on_plateau,
        "settings": asdict(jobs.testbed),
        "stages": stages,
        "tasks": [
            {
                "name": task.name,
                "data": task.data,
                "setup": task.setup,
                "arguments": {name: jobs.arguments(task, name) for name in stages},
            }
            for task in tasks
        ],
    }


def _check_size(jobs: Jobs) -> None:
    def steps(tasks: list[Task], optimizer: str | None = None) -> int:
        return sum(
            evaluations(t.setup.get("steps", 0), jobs.arguments(t, optimizer) if optimizer else {})
            for t in tasks
        )

    name, seeds, optimizers = jobs.name, len(jobs.testbed.seeds), len(jobs.optimizers)
    nudged, longer, tuned, _ = map(jobs.variant, results.VARIANTS)
    main = seeds * optimizers * steps(jobs.testbed.tasks())
    trials = jobs.params.tuning.trials * jobs.params.tuning.seeds
    totals = {
        f"{name}.steps": main,
        "controls": seeds * (steps(nudged) + steps(longer, jobs.params.candidate)),
        "tuning.tasks": (seeds * optimizers + trials) * steps(tuned),
    }
    for key, total in totals.items():
        if total > MAX_RECORDED_STEPS:
            raise UserError(
                f"{key}: with {name}.seeds, that makes {total:,} steps over all cells; "
                f"allowed: at most {MAX_RECORDED_STEPS:,}"
            )
