"""`spgd sweep`: a DVC experiment for each value of a setting, and the effect against the value."""

import copy
import io
import json
import re
import subprocess
import sys
from collections import Counter
from itertools import product
from typing import Any

import pandas as pd
from ruamel.yaml import YAML, YAMLError

from spgd import paths
from spgd.errors import UserError
from spgd.reporting.sweep import sweep_text, swept_verdicts, write_sweep
from spgd.running.launch import enter_study, set_up_dvc
from spgd.store.tables import read_table

DVC = [sys.executable, "-m", "dvc"]
MAX_EXPERIMENTS = 200

Params = dict[str, Any]


def run_sweep(settings: list[str], against: str | None, tuned: bool) -> None:
    enter_study()
    set_up_dvc({})
    grid = {key: _values(text) for key, _, text in (each.partition("=") for each in settings)}
    if len(grid) != len(settings) or len(grid) > 2 or len({*map(bool, grid.values())}) > 1:
        raise UserError("name one or two different keys, all with values or all without")
    params = _parse(paths.PARAMS.read_text(encoding="utf-8"), str(paths.PARAMS))
    for key in grid:
        _holder(params, key)
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    _check(params, points)
    names = [_run(point) for point in points]
    rows = _results(list(grid), names)
    verdicts = swept_verdicts(rows, list(grid), against, tuned)
    print(f"\n{sweep_text(verdicts, list(grid))}")
    print(f"\nWritten to {write_sweep(verdicts, list(grid))}, with .pdf and .csv beside it.")


def experiment_name(point: dict[str, str]) -> str:
    """Such as optimizer.n_p-10. Other characters than these would not do for a git reference."""
    name = "--".join(f"{key}-{value}" for key, value in point.items())
    return re.sub(r"[^\w.-]|\.(?=\.|lock$|$)", "_", name)


def _values(text: str) -> list[str]:
    """Split at the commas outside brackets."""
    values, depth = [""], 0
    for char in text:
        depth += (char in "[{") - (char in "]}")
        if char == "," and not depth:
            values.append("")
        else:
            values[-1] += char
    return list(dict.fromkeys(filter(None, map(str.strip, values))))


def _check(params: Params, points: list[dict[str, str]]) -> None:
    """So that a wrong value stops the sweep before the others have trained."""
    if len(points) > MAX_EXPERIMENTS:
        raise UserError(f"that makes {len(points):,} experiments; allowed: {MAX_EXPERIMENTS}")
    if len({*map(experiment_name, points)}) < len(points):
        raise UserError("two of these values differ only in characters that a name cannot hold")
    for point in points:
        from spgd.study.params import parse_params

        changed = copy.deepcopy(params)
        for key, value in point.items():
            _holder(changed, key)[key.rpartition(".")[2]] = _parse(value, key)
        parse_params(changed)


def _run(point: dict[str, str]) -> str:
    name, changes = experiment_name(point), [f"-S{key}={value}" for key, value in point.items()]
    print(f"\nExperiment {name}", flush=True)
    if subprocess.run(
        [*DVC, "exp", "run", "--temp", "--force", f"--name={name}", *changes]
    ).returncode:
        raise UserError(f"{name} failed, for the reason above; the cells trained so far are kept")
    return name


def _results(keys: list[str], names: list[str]) -> pd.DataFrame:
    """The verdicts of those experiments, or of all on this commit that differ only in the keys."""
    listed = _output(*DVC, "exp", "list") or ""
    found = []
    for commit, name in re.findall(r"^\s+(\w+) \[(\S+)\]", listed, re.MULTILINE):
        verdicts = _output("git", "show", f"{commit}:./{paths.VERDICTS.as_posix()}")
        if verdicts and (name in names or not names):
            params = _parse(_output("git", "show", f"{commit}:./{paths.PARAMS}") or "", name)
            values = {key: _take(params, key) for key in keys}
            made = int(_output("git", "show", "--no-patch", "--format=%ct", commit) or 0)
            table = read_table(io.StringIO(verdicts)).assign(experiment=name, **values)
            found.append((made, json.dumps(params, sort_keys=True), str(values), table))
    if not found:
        raise UserError(f"this commit has no finished experiment; give values, as {keys[0]}=1,2")
    found.sort(key=lambda each: -each[0])
    distinct = Counter(others for others, _ in dict.fromkeys(each[1:3] for each in found))
    usual = distinct.most_common(1)[0][0]
    latest = {values: table for _, others, values, table in found[::-1] if others == usual}
    if left_out := len(found) - len(latest):
        print(f"Left out: {left_out}, which differ in other settings or were run again later.")
    return pd.concat(latest.values(), ignore_index=True)


def _take(params: Params, key: str) -> Any:
    """Remove the key, and return its value in that profile: a number, or else as text."""
    profile, value = params["profile"], _holder(params, key).pop(key.rpartition(".")[2])
    value = value.get(profile, value) if isinstance(value, dict) else value
    return value if type(value) in (int, float, str) else json.dumps(value)


def _holder(params: Params, key: str) -> Params:
    *parents, last = key.split(".")
    block: Any = params
    for name in parents:
        block = block.get(name) if isinstance(block, dict) else None
    if not (isinstance(block, dict) and last in block):
        raise UserError(f"{key}: params.yaml has no such key; to sweep it, add it there")
    return block


def _parse(text: str, source: str) -> Any:
    try:
        return YAML(typ="safe").load(text)
    except YAMLError as error:
        raise UserError(f"{source}: not valid YAML: {' '.join(str(error).split())}") from None


def _output(*command: str) -> str | None:
    done = subprocess.run(command, capture_output=True, encoding="utf-8")
    return None if done.returncode else done.stdout
