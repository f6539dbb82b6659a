"""Importing a user's optimizers and testbeds."""

import inspect
from dataclasses import dataclass
from typing import Any

from spgd import paths
from spgd.errors import UserError, explain
from spgd.store.loading import resolve, unload_custom_modules
from spgd.study.metric import metric_of
from spgd.testbeds.core.testbed import Testbed


def load_code(import_path: str, key: str) -> Any:
    unload_custom_modules()
    try:
        return resolve(import_path)
    except Exception as error:
        raise UserError(f"{key}: cannot import {import_path}: {explain(error)}") from None


def check_model(import_path: str, key: str) -> None:
    build = load_code(import_path, key)
    try:
        inspect.signature(build).bind(1, 1)
    except (TypeError, ValueError):
        raise UserError(
            f"{key}: {import_path} must take two numbers, and return a torch.nn.Module "
            "(see Extending in the manual)"
        ) from None


def settings_path(name: str) -> str:
    return f"{paths.CUSTOM_TESTBEDS.as_posix()}/{name}.py:Settings"


def load_testbed(name: str) -> type[Testbed]:
    kind, file = load_code(settings_path(name), name), settings_path(name).partition(":")[0]
    if not (isinstance(kind, type) and issubclass(kind, Testbed)):
        raise UserError(f"{file}: Settings must derive from spgd.testbed.ModelTestbed or Testbed")
    if "__init__" not in vars(kind):
        dataclass(frozen=True, kw_only=True)(kind)
    for method in sorted(kind.__abstractmethods__):
        raise UserError(f"{file}: Settings must define {method}")
    for required in ("problem", "compared"):
        if not getattr(kind, required, None):
            raise UserError(f"{file}: Settings must set {required}")
    for metric in kind.compared:
        if not metric_of(metric).better and kind.better.get(metric) not in ("higher", "lower"):
            raise UserError(
                f'{file}: Settings must set better = {{"{metric}": "higher"}}, or "lower"'
            )
    return kind
