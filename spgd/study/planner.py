"""From validated settings to the study: its tasks, each optimizer's arguments, and the checks."""

from dataclasses import asdict, fields, replace
from itertools import count, islice
from typing import Any

import torch

from spgd.errors import UserError
from spgd.store.sources import release
from spgd.study.cell import (
    LONGER,
    NUDGED,
    TUNED,
    TUNED_NUDGED,
    Arguments,
    Optimizer,
    PlannedTask,
)
from spgd.study.checks import selected
from spgd.study.costs import evaluations
from spgd.study.custom import settings_path
from spgd.study.goal import Goal
from spgd.study.metric import METRICS, metric_of
from spgd.study.params import Block, Params, is_built_in
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.sequential import more_seeds
from spgd.study.solvers import plan_solvers
from spgd.study.tuning import sobol_points
from spgd.study.validation import refusal
from spgd.testbeds import convex
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed
from spgd.training.schedule import UNSCHEDULABLE

FIRST_TRIAL_SEED = 1_000_000
# Every step of every cell is recorded, and the analysis holds the records in memory.
MAX_RECORDED_STEPS = 200_000_000


def plan_study(params: Params) -> Study:
    planned = (_plan_testbed(params, name, block) for name, block in params.blocks.items())
    testbeds = {testbed.name: testbed for testbed in planned if testbed.methods}
    if not testbeds:
        raise UserError(
            "testbeds: nothing would be trained; allowed: at least one testbed that runs one of "
            "the optimizers, or a seed in images.seeds; language needs a dataset"
        )
    for testbed in testbeds.values():
        _check_size(params, testbed)
    for block in params.blocks.values():
        if isinstance(block.testbed, convex.Settings):
            testbeds["solvers"] = plan_solvers(block.testbed)
    return Study(
        profile=params.profile,
        testbeds=testbeds,
        candidate=params.candidate,
        baseline=params.baseline or "",
        custom={name: each for name, each in params.methods.items() if each.custom},
        base=params.optimizer.base,
        margins=asdict(params.margins),
        tuning=asdict(params.tuning),
        curvature_seeds=params.curvature.seeds,
        torch=release(torch.__version__),
    )


def _plan_testbed(params: Params, name: str, block: Block) -> PlannedTestbed:
    testbed = block.testbed
    optimizers = [each for each in params.optimizers if testbed.only_optimizer in (None, each)]
    tasks = [_plan_task(params, name, block, task, optimizers) for task in testbed.tasks()]
    methods, trial_seeds = {each: params.methods[each] for each in optimizers}, []
    held_out = [metric_of(each).held_out and not testbed.fresh_data for each in testbed.compared]
    if any(TUNED in task.variants for task in tasks):
        # Whatever rows a shared search took, some seed would be tested on them.
        if not (any(held_out) and any(task.resplit for task in tasks)):
            unused = (seed for seed in count(FIRST_TRIAL_SEED) if seed not in testbed.seeds)
            trial_seeds = list(islice(unused, params.tuning.seeds))
        for each, method in methods.items():
            # Its rivals would be tuned while its own rate stayed fixed.
            if (own := method.base or method).has_rate and not (
                tasks[0].arguments[each].get("lr") or own.space
            ):
                raise UserError(
                    f"own_optimizers.{own.name}: tuning needs a rate to start from; give "
                    "arguments.lr, name another argument under tune, or set tuning.tasks to none"
                )
            methods[each] = replace(method, points=sobol_points(method, params.tuning.trials))
    for method in (each for each in methods.values() if not each.schedulable):
        if block.recipe.is_scheduled:
            raise UserError(f"{block.key}.schedule: {(method.base or method).name} {UNSCHEDULABLE}")
    better = {metric: each.better for metric, each in METRICS.items()} | testbed.better
    _check_goal(block, tasks)
    return PlannedTestbed(
        name=name,
        kind=block.key if is_built_in(block.key) else "",
        tasks=tasks,
        methods=methods,
        compared=list(testbed.compared),
        higher_is_better=sorted(metric for metric in better if better[metric] == "higher"),
        settings=asdict(testbed),
        descriptions={each.name: each.description for each in testbed.sources()},
        starts_on_plateau=testbed.starts_on_plateau,
        trial_seeds=trial_seeds,
        validation="none" if not held_out[0] else "random" if testbed.independent_rows else "given",
        more_seeds=more_seeds(testbed.seeds, testbed.max_seeds),
    )


def _plan_task(
    params: Params, name: str, block: Block, task: Task, optimizers: list[str]
) -> PlannedTask:
    testbed, prepared = block.testbed, block.testbed.prepared_as(name, task)

    def chosen_by(selection: Any) -> bool:
        return selected(selection, block.key, task.name, testbed.problem.large)

    compared = {params.candidate, params.baseline} <= {*optimizers}
    nudged = params.baseline in optimizers and chosen_by(params.controls.noise_floor)
    tuned = testbed.tunable and chosen_by(params.tuning.tasks)
    variants = {
        NUDGED: nudged,
        LONGER: compared and chosen_by(params.controls.equal_compute),
        TUNED: tuned,
        TUNED_NUDGED: tuned and nudged,
    }
    needs_gpu = (params.profile, params.device) == ("paper", "auto") and testbed.paper_needs_gpu
    arguments = {n: _arguments(params, block, task, params.methods[n]) for n in optimizers}
    # Only a stacked problem holds all of a phase's candidates at once.
    candidates = [each.get("n_p", 0) for each in arguments.values() if testbed.problem.stacked]
    return PlannedTask(
        testbed=name,
        name=task.name,
        data=task.data,
        prepared=prepared,
        problem=_problem_path(block.key, testbed),
        setup=task.setup,
        arguments=arguments,
        recipe=block.recipe,
        scores=[metric for metric in testbed.compared if not metric_of(metric).from_loss],
        device="cuda" if needs_gpu else params.device,
        large=testbed.problem.large,
        shares_gpu=testbed.shares_gpu(),
        pure=testbed.problem.pure,
        resplit=prepared.seeded and not testbed.fresh_data,
        variants=[variant for variant, applies in variants.items() if applies],
        curvature=chosen_by(params.curvature.tasks),
        path_every=task.path_every,
        models=testbed.model_paths(),
        memory=task.size.memory(max(candidates, default=0)) if task.size.weights else 0,
        target=block.goal.target_of(task.name),
        budgets=block.goal.budgets_of(task.name, block.recipe.decays),
    )


def _check_goal(block: Block, tasks: list[PlannedTask]) -> None:
    metric = metric_of(block.testbed.compared[0])
    if block.goal != Goal() and metric.name not in tasks[0].scores:
        raise UserError(
            f"{block.key}: target and budgets need a main metric that is scored during training, "
            f"which {metric.name} is not; allowed: null"
        )
    for task in tasks:
        if is_built_in(block.key) and metric.is_rate and not 0 <= (task.target or 0) <= 1:
            raise refusal(f"{block.key}.target", task.target, "a share from 0 to 1")


def _problem_path(name: str, testbed: Testbed) -> str:
    if is_built_in(name):
        return f"{testbed.problem.__module__}:{testbed.problem.__name__}"
    return f"{settings_path(name)}.problem"  # The class itself may have no importable name.


def _arguments(params: Params, block: Block, task: Task, method: Optimizer) -> Arguments:
    overrides = {
        name: value
        for name, value in asdict(params.optimizer).items()
        if value is not None and name not in block.testbed.grid
    }
    settings = {each.name: getattr(task.hyper, each.name) for each in fields(Hyperparameters)}
    settings |= overrides
    for setting in (each for each in method.takes.values() if settings[each] is None):
        raise UserError(
            f"{block.key}.{setting}: missing, but {method.name} needs it on {task.name}"
        )
    arguments = {name: settings[setting] for name, setting in method.takes.items()}
    arguments |= method.arguments
    if method.base:
        own = _arguments(params, block, task, method.base)
        return ({"lr": own.pop("lr")} if "lr" in own else {}) | arguments | {"base": own}
    reached = {"n_p", "iter_p", "amp"} & {*arguments, *method.set_later} if method.perturbed else ()
    return arguments | {name: value for name, value in overrides.items() if name in reached}


def _check_size(params: Params, testbed: PlannedTestbed) -> None:
    def steps(variant: str = "", cost_of: str = "") -> int:
        return sum(
            evaluations(task.setup.get("steps", 0), task.arguments.get(cost_of, {}))
            for task in testbed.tasks
            if variant in ("", *task.variants)
        )

    name, seeds = testbed.name, sum(map(len, [testbed.settings["seeds"], *testbed.more_seeds]))
    cells = seeds * len(testbed.methods)
    trials = params.tuning.trials * (len(testbed.trial_seeds) or seeds) * len(testbed.methods)
    longer = steps(LONGER, params.candidate) if params.candidate in ("rpgd", "spgd") else 0
    totals = {
        f"{name}.steps": cells * steps(),
        f"{name}.budgets": round(cells * steps() * max(sum(t.budgets) for t in testbed.tasks)),
        "controls": seeds * (steps(NUDGED) + longer),
        "tuning.tasks": (cells + trials) * steps(TUNED),
    }
    most = "max_seeds" if testbed.more_seeds else "seeds"
    for key, total in totals.items():
        if total > MAX_RECORDED_STEPS:
            raise UserError(
                f"{key}: with {name}.{most}, that makes {total:,} steps over all cells; "
                f"allowed: at most {MAX_RECORDED_STEPS:,}"
            )
