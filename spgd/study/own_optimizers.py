"""The entries of `own_optimizers`, and the planned optimizer that each becomes."""

import inspect
import json
import re
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Any

from spgd.errors import UserError
from spgd.study.cell import Optimizer, names_code
from spgd.study.custom import load_code
from spgd.study.probe import probe
from spgd.study.rules import LABEL, Rule, Switch, or_null, text
from spgd.study.space import ENTRY, flattened
from spgd.study.validation import parse_value
from spgd.testbeds.core.testbed import Hyperparameters

_SETTINGS = [each.name for each in fields(Hyperparameters)]


def _is_block(block: Any) -> bool:
    """Of plain values, under names such as `lr` or `betas.0`."""
    with suppress(TypeError, ValueError, AttributeError):
        json.dumps(block, allow_nan=False)
        return all(re.fullmatch(r"(?!\d)\w+(\.\w+)*", name) for name in block.keys())  # noqa: SIM118
    return False


_PATH = text("a path such as torch.optim.AdamW or my_file.py:MyOptimizer", r"[^\0\n]+[.:]\w+")
_ARGUMENTS = Rule("a block of keyword arguments", _is_block)
_SPACE = Rule("a block whose keys are arguments, such as momentum or betas.0", _is_block)


@dataclass(frozen=True, kw_only=True)
class OwnOptimizer:
    path: Annotated[str, _PATH]
    arguments: Annotated[dict[str, Any], _ARGUMENTS] = field(default_factory=dict)
    tune: Annotated[dict[str, Any], _SPACE] = field(default_factory=dict)
    create_graph: Switch = False
    label: Annotated[str | None, or_null(LABEL)] = None
    elementwise: Switch = False
    """Stored settings may have this key. Nothing rests on it."""


def plan_optimizer(name: str, own: OwnOptimizer) -> Optimizer:
    key = f"own_optimizers.{name}"
    for argument, value in own.arguments.items():
        if names_code(argument, value):
            load_code(value, f"{key}.arguments.{argument}")
    defaults = _defaults(load_code(own.path, f"{key}.path"))
    # A setting that the constructor cannot do without comes from the testbed, as one named does.
    given = {n: n for n in _SETTINGS if defaults.get(n) is inspect.Parameter.empty} | own.arguments
    takes = {n: v for n, v in given.items() if _is_setting(n, v, defaults.get(n))}
    arguments = {name: value for name, value in given.items() if name not in takes}
    for argument in {"lr", *(each.partition(".")[0] for each in own.tune)} - given.keys():
        with suppress(KeyError, TypeError):
            arguments[argument] = json.loads(json.dumps(defaults[argument]))
    if type(arguments.get("lr")) is int:
        arguments["lr"] = float(arguments["lr"])
    _check_space(own.tune, flattened(arguments) | arguments | dict.fromkeys(takes, 1), key)
    planned = Optimizer(name=name, path=own.path, arguments=arguments, takes=takes, custom=True)
    planned = replace(planned, create_graph=own.create_graph)
    return replace(probe(planned), space=own.tune, label=own.label or name)


def _is_setting(argument: str, value: Any, default: Any) -> bool:
    """Whether a word stands for a testbed's setting, and is not meant as text."""
    is_rate = value in ("lr", "adam_lr") and not isinstance(default, str)
    return is_rate or (value == argument and value in _SETTINGS)


def _defaults(kind: Any) -> dict[str, Any]:
    with suppress(TypeError, ValueError):  # The probe will say what is wrong with it.
        return {name: each.default for name, each in inspect.signature(kind).parameters.items()}
    return {}


def _check_space(space: dict[str, Any], values: dict[str, Any], key: str) -> None:
    for name, entry in space.items():
        parse_value(ENTRY, entry, f"{key}.tune.{name}")
        is_number = type(value := values.get(name)) in (int, float)
        if isinstance(entry, list) and name in values:
            continue
        if not is_number or not (isinstance(entry, dict) or value > 0):  # type: ignore[operator]
            needs = (
                "a number above 0" if isinstance(entry, int | float) else "a value to start from"
            )
            member = f"; for a member, write {name}.0" if isinstance(value, list) else ""
            raise UserError(f"{key}.tune.{name}: needs {needs} in {key}.arguments{member}")
