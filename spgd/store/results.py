"""A testbed's result file: the raw traces of its cells, from which all metrics are derived."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from spgd.errors import UserError
from spgd.store.arrays import Arrays, read_groups, write_groups
from spgd.store.cells import Origin, Result
from spgd.study.cell import Arguments, Cell, PlannedTask

FORMAT = 2
SCORE = "score."
HEADER = ".header"
SEARCH = "trials"
DAMAGED = (BadZipFile, EOFError, KeyError, ValueError)
"""What reading a damaged file may raise."""


@dataclass(frozen=True)
class Run:
    """One optimizer's cells on one task. Axis 0 of every trace is the seed."""

    task: PlannedTask
    optimizer: str
    traces: Arrays
    provenance: dict[str, str]
    arguments: Arguments = field(default_factory=dict)
    variant: str = ""

    @cached_property
    def evaluations(self) -> np.ndarray:
        """[seed, steps]: how many each cell had made after that many steps, from 0."""
        if (each := self.traces.get("evaluations")) is None:  # A solver's steps all cost the same.
            steps = self.traces["loss"].shape[1]
            each = np.tile(self.traces["gradient_evals"][:, None] / steps, steps)
        return np.pad(each, [(0, 0), (1, 0)]).cumsum(axis=1, dtype=float)

    @property
    def arguments_by_seed(self) -> list[Arguments]:
        """They differ where each seed was tuned for itself. `arguments` are the first seed's."""
        if "arguments" in self.traces:
            return list(map(json.loads, self.traces["arguments"]))
        return [self.arguments] * len(self.traces["seed"])

    def cells(self) -> Iterator[Arrays]:
        return split(self.traces)


@dataclass
class ResultFile:
    groups: dict[str, Arrays] = field(default_factory=dict)
    arguments: dict[str, Arguments] = field(default_factory=dict)
    """What the optimizer of each group of cells was built with."""
    origins: dict[str, Origin] = field(default_factory=dict)

    def add(self, cells: list[Cell], results: list[Result]) -> None:
        """Add a run."""
        name = group_name(cells[0].task.name, cells[0].optimizer.name, cells[0].variant)
        self.arguments[name] = cells[0].optimizer.arguments
        self.origins |= {result.origin.id: result.origin for result in results}
        self.groups[name] = join(result.traces for result in results) | {
            "key": np.array([cell.key for cell in cells]),
            "origin": np.array([result.origin.id for result in results]),
        }
        if any(cell.optimizer.arguments != self.arguments[name] for cell in cells):
            each = (json.dumps(cell.optimizer.arguments) for cell in cells)
            self.groups[name]["arguments"] = np.array(list(each))

    def has(self, task: PlannedTask, optimizer: str, variant: str) -> bool:
        return group_name(task.name, optimizer, variant) in self.groups

    def run(self, task: PlannedTask, optimizer: str, variant: str) -> Run:
        name = group_name(task.name, optimizer, variant)
        made_by = [self.origins[each].provenance for each in set(self.groups[name]["origin"])]
        provenance = {key: ", ".join(sorted({each[key] for each in made_by})) for key in made_by[0]}
        return Run(task, optimizer, self.groups[name], provenance, self.arguments[name], variant)

    def search(self, task: PlannedTask, optimizer: str) -> Arrays:
        return self.groups[group_name(task.name, optimizer, SEARCH)]

    def results(self) -> Iterator[tuple[str, Result]]:
        """Every cell by its key, as the store held it."""
        for name in self.arguments:
            for traces in split(self.groups[name]):
                traces.pop("arguments", None)
                yield (
                    str(traces.pop("key")),
                    Result(traces, self.origins[str(traces.pop("origin"))]),
                )

    def write(self, path: Path) -> None:
        origins = {name: [each.provenance, each.sources] for name, each in self.origins.items()}
        header = {"format": FORMAT, "arguments": self.arguments, "origins": origins}
        write_groups(path, {HEADER: {"json": np.array(json.dumps(header))}, **self.groups})

    @classmethod
    def read(cls, path: Path) -> "ResultFile":
        groups, header = read_with_header(path)
        origins = {name: Origin(*each) for name, each in header["origins"].items()}
        return cls(groups, header["arguments"], origins)


def read_with_header(path: Path) -> tuple[dict[str, Arrays], dict[str, Any]]:
    groups = read_groups(path)
    header = json.loads(groups.pop(HEADER)["json"].item())
    if header["format"] > FORMAT:
        raise UserError(f"{path} has result format {header['format']}; upgrade spgd to read it")
    return groups, header


def group_name(task: str, optimizer: str, variant: str = "") -> str:
    return f"{optimizer}/{variant}:{task}" if variant else f"{optimizer}/{task}"


def split(traces: Arrays) -> Iterator[Arrays]:
    """Each seed's traces. Some, such as the path, only the first seeds have."""
    for cell in range(len(traces["seed"])):
        yield {name: each[cell, ...] for name, each in traces.items() if cell < len(each)}


def join(cells: Iterable[Arrays]) -> Arrays:
    """The inverse of `split`."""
    columns: dict[str, list[np.ndarray]] = {}
    for traces in cells:
        for name, array in traces.items():
            columns.setdefault(name, []).append(array)
    return {name: np.stack(arrays) for name, arrays in columns.items()}
