"""Reading and validating params.yaml."""

import json
import pkgutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import MISSING, asdict, dataclass, field, fields, is_dataclass, replace
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, NamedTuple, TypeVar

from ruamel.yaml import YAML, YAMLError

import spgd.testbeds
from spgd import paths
from spgd.datasets import catalog
from spgd.errors import UserError
from spgd.optim.candidates import NOISES
from spgd.study.cell import Optimizer
from spgd.study.checks import Controls, Curvature, Margins, Tuning, check_selection
from spgd.study.custom import check_model, load_testbed, settings_path
from spgd.study.goal import GOAL_KEYS, Goal
from spgd.study.optimizers import OPTIMIZERS, default_baseline, on_top_of
from spgd.study.own_optimizers import OwnOptimizer, plan_optimizer
from spgd.study.recipe import KEYS, Recipe
from spgd.study.rules import (
    NAME,
    Amplitude,
    Candidates,
    Interval,
    Rule,
    list_of,
    one_of,
    or_null,
    text,
)
from spgd.study.validation import PROFILES, check_keys, parse_block, parse_value, refusal
from spgd.testbeds.core.problem import Problem
from spgd.testbeds.core.testbed import Testbed

TESTBEDS: dict[str, type[Testbed]] = {
    module.name: import_module(f"spgd.testbeds.{module.name}").Settings
    for module in pkgutil.iter_modules(spgd.testbeds.__path__)
    if not module.ispkg
}
_CUSTOM = Rule(
    f"a block that maps {NAME.allowed}, to an optimizer",
    lambda block: isinstance(block, dict) and all(map(NAME.holds, block)),
)
# The report knows these by name. The other built-in names may be given to a custom optimizer.
_SPECIAL = ("sgd", "adam", "pgd", "rpgd", "spgd")
_RESERVED = ("all", "none", "solvers", "reports")
_PROFILE = one_of(*PROFILES)
_DEVICE = text("auto, cpu, cuda, or cuda:N for GPU number N", r"auto|cpu|cuda(:(0|[1-9][0-9]?))?")
_FOLDER = text("a path", r"[^\0\n]+")
_OWN_IMAGES = Rule(
    f"a block that maps {NAME.allowed}, other than a built-in data set's, to {_FOLDER.allowed}",
    lambda block: (
        isinstance(block, dict)
        and all(
            NAME.holds(name) and name.lower() not in catalog.CATALOG and _FOLDER.holds(folder)
            for name, folder in block.items()
        )
    ),
)
Part = TypeVar("Part")
Mirror = Annotated[str | None, or_null(text("an http or https address", r"https?://[^/\s]+\S*"))]


@dataclass(frozen=True, kw_only=True)
class Mirrors:
    openml: Mirror
    cifar10: Mirror
    movielens: Mirror
    shakespeare: Mirror = None


@dataclass(frozen=True, kw_only=True)
class Data:
    local_dir: Annotated[str | None, or_null(_FOLDER)]
    mirrors: Mirrors
    own_images: Annotated[dict[str, str], _OWN_IMAGES]


@dataclass(frozen=True, kw_only=True)
class Overrides:
    n_p: Candidates
    iter_p: Interval
    amp: Amplitude
    noise: Annotated[str, one_of(*NOISES)]
    base: Annotated[str | None, or_null(NAME)] = None


class Block(NamedTuple):
    """A testbed that runs."""

    key: str
    """Of its block in params.yaml, which may hold several."""
    testbed: Testbed
    recipe: Recipe
    goal: Goal


@dataclass(frozen=True, kw_only=True)
class Params:
    profile: Annotated[str, _PROFILE]
    device: Annotated[str, _DEVICE]
    testbeds: Annotated[list[str], list_of(NAME, empty=True)]
    optimizers: Annotated[list[str], list_of(NAME)]
    candidate: Annotated[str, NAME] = "spgd"
    baseline: Annotated[str | None, or_null(NAME)] = None
    own_optimizers: Annotated[dict[str, Any], _CUSTOM] = field(default_factory=dict)
    optimizer: Overrides
    data: Data
    margins: Margins = Margins()
    controls: Controls = Controls()
    tuning: Tuning = Tuning()
    curvature: Curvature = Curvature()
    blocks: dict[str, Block]
    """The testbeds that run, in the order of the file."""
    methods: dict[str, Optimizer]
    """The optimizers that run."""


def is_built_in(name: str) -> bool:
    """A user's testbed may take the name `language`."""
    taken = name == "language" and paths.locate(settings_path(name).partition(":")[0]).exists()
    return name in TESTBEDS and not taken


def testbed_settings(name: str) -> type[Testbed]:
    return TESTBEDS[name] if is_built_in(name) else load_testbed(name)


def restore_testbed(name: str, settings: dict[str, Any]) -> Testbed:
    """Rebuild a testbed from the settings that the plan wrote down for it."""
    return parse_block(testbed_settings(name), settings, name, profile="")


def read_params(path: Path) -> Params:
    # YAML 1.2, as DVC reads and writes it. In PyYAML's 1.1, 1e-05 would be a string.
    try:
        content = YAML(typ="safe").load(path)
    except YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    return parse_params(content)


def parse_params(content: Any) -> Params:
    derived: dict[str, Any] = {"blocks": {}, "methods": {}}
    general = [each.name for each in fields(Params) if each.name not in derived]
    if not isinstance(content, dict):
        raise refusal("params.yaml", content, f"a block with the keys {', '.join(general)}")
    own = sorted(file.stem for file in paths.locate(str(paths.CUSTOM_TESTBEDS)).glob("*.py"))
    known = [*TESTBEDS, *(name for name in own if name not in [*general, *TESTBEDS, *_RESERVED])]
    check_keys(content, [*general, *known], "")
    profile = parse_value(_PROFILE, content.get("profile", MISSING), "profile")
    settings = {name: content[name] for name in general if name in content}
    params = parse_block(Params, settings, "", profile, **derived)
    _add_testbeds(params, content, known)
    _add_optimizers(params)
    return replace(params, baseline=_baseline(params))


def _add_testbeds(params: Params, content: dict[str, Any], known: list[str]) -> None:
    listable = one_of(*(name for name in known if TESTBEDS.get(name, Testbed).listed))
    parse_value(list_of(listable, empty=True), params.testbeds, "testbeds")
    names = {*known, *catalog.CATALOG, *params.data.own_images}
    for name in (name for name in dict.fromkeys([*content, *params.testbeds]) if name in known):
        testbed, recipe, goal = _parse_testbed(
            testbed_settings(name), name, content, params.profile
        )
        tasks = [task.name for task in testbed.tasks()]
        if len({*tasks}) < len(tasks):
            raise UserError(
                f"{name}: two tasks are called {max(tasks, key=tasks.count)}; set name on one"
            )
        names |= {*tasks}
        if not (tasks and (name in params.testbeds or (not testbed.listed and testbed.seeds))):
            continue
        if isinstance(goal.target, dict):
            check_keys(goal.target, tasks, f"{name}.target")
        for dataset in (each for each in testbed.sources() if each.source == "own"):
            datasets = one_of(*catalog.names(dataset.kind), *params.data.own_images)
            parse_value(datasets, dataset.name, f"{name}.dataset")
        for model in testbed.model_paths():
            check_model(model, f"{name}.model")
        if len(parts := testbed.split_by_metric()) > 1 and isinstance(goal.target, int | float):
            raise refusal(
                f"{name}.target", goal.target, "one for each task, as their metrics differ"
            )
        for suffix, part in parts.items():
            params.blocks[f"{name}-{suffix}" if suffix else name] = Block(name, part, recipe, goal)
    for key in (
        "controls.noise_floor",
        "controls.equal_compute",
        "tuning.tasks",
        "curvature.tasks",
    ):
        check_selection(attrgetter(key)(params), key, names)


def _parse_testbed(
    kind: type[Testbed], key: str, content: dict[str, Any], profile: str
) -> tuple[Testbed, Recipe, Goal]:
    """A shared key that the testbed declares as its own is left for it to apply."""
    names = [each.name for each in fields(kind) if each.name not in kind.borrows]
    if not isinstance(block := content.get(key, kind.block_defaults or MISSING), dict):
        raise refusal(key, block, f"a block with the keys {', '.join(names)}")
    block = kind.block_defaults | block
    check_keys(block, dict.fromkeys([*names, *KEYS, *GOAL_KEYS]), key)

    def parsed(part: type[Part], keys: Collection[str], **given: Any) -> Part:
        return parse_block(part, {k: block[k] for k in block if k in keys}, key, profile, **given)

    recipe, goal = parsed(Recipe, {*KEYS} - {*names}), parsed(Goal, {*GOAL_KEYS} - {*names})
    borrowed = {n: _parse_testbed(TESTBEDS[n], n, content, profile)[0] for n in kind.borrows}
    problem = (testbed := parsed(kind, names, **borrowed)).problem
    for name in (n for n in names if n not in block and not _is_plain(getattr(testbed, n))):
        raise UserError(
            f"{key}.{name}: its default must be a number, text, or a list or dict of those"
        )
    if recipe.batch_size and problem.minibatch is Problem.minibatch:
        raise UserError(
            f"{key}.batch_size: {problem.__name__} has no method minibatch; allowed: null"
        )
    if recipe.batch_size and problem.batches is not Problem.batches:
        raise UserError(
            f"{key}.batch_size: {problem.__name__} makes its own batches; allowed: null"
        )
    if recipe.final_lr and recipe.schedule == "constant":
        recipe = replace(recipe, final_lr=0.0)
    return testbed, recipe, goal


def _is_plain(value: Any) -> bool:
    """Whether the plan can write it down."""
    with suppress(TypeError):
        return bool(json.dumps(asdict(value) if is_dataclass(value) else value))  # type: ignore[arg-type]
    return False


def _add_optimizers(params: Params) -> None:
    own = {}
    for name, block in params.own_optimizers.items():
        if name.lower() in (*_SPECIAL, *_RESERVED):
            raise UserError(
                f"own_optimizers.{name}: that name is taken; choose another, and set label"
            )
        own[name] = parse_block(OwnOptimizer, block, f"own_optimizers.{name}", params.profile)
    parse_value(list_of(one_of(*OPTIMIZERS | own)), params.optimizers, "optimizers")
    if params.candidate != "spgd" or own.keys() & {*params.optimizers}:
        parse_value(one_of(*params.optimizers), params.candidate, "candidate")
    methods = params.methods
    for name in params.optimizers:
        methods[name] = plan_optimizer(name, own[name]) if name in own else OPTIMIZERS[name]
    if base := params.optimizer.base:
        plain = [name for name, each in methods.items() if not each.perturbed]
        rule = Rule(f"null or one of optimizers: {', '.join(plain)}", plain.__contains__)
        parse_value(rule, base, "optimizer.base")
        for name, each in methods.items():
            if each.perturbed and not each.custom:
                methods[name] = on_top_of(methods[base], each)


def _baseline(params: Params) -> str:
    """Phases on top of a base are controlled by that base."""
    others = [name for name in params.optimizers if name != params.candidate]
    if params.baseline:
        return parse_value(one_of(*others), params.baseline, "baseline")
    if (base := params.optimizer.base) in others:
        return base
    return default_baseline(params.optimizers, params.candidate)
