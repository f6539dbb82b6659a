"""Importing a user's optimizers and testbeds."""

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


def settings_path(name: str) -> str:
    return f"{paths.CUSTOM_TESTBEDS.as_posix()}/{name}.py:Settings"


def load_testbed(name: str) -> type[Testbed]:
    kind, file = load_code(settings_path(name), name), settings_path(name).partition(":")[0]
    if not (isinstance(kind, type) and issubclass(kind, Testbed) and "__init__" in vars(kind)):
        raise UserError(
            f"{file}: Settings must be a dataclass that derives from spgd.testbed.Testbed"
        )
    for required in ("problem", "compared"):
        if not getattr(kind, required, None):
            raise UserError(f"{file}: Settings must set {required}")
    for metric in kind.compared:
        if not metric_of(metric).better and kind.better.get(metric) not in ("higher", "lower"):
            raise UserError(
                f'{file}: Settings must set better = {{"{metric}": "higher"}}, or "lower"'
            )
    return kind
