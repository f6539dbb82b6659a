"""`spgd.load`: a study's results as data frames."""

from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from spgd import paths
from spgd.analysis.cells import KEY, cells_table, extra_cells_table
from spgd.analysis.metrics import read_metrics
from spgd.analysis.speedups import speedups_table
from spgd.analysis.times import times_table
from spgd.analysis.views import compare_views
from spgd.errors import UserError
from spgd.store.results import SCORE, Run
from spgd.study.plan import Study, read_study
from spgd.study.recipe import KEYS
from spgd.study.space import flattened


@dataclass(frozen=True)
class Results:
    """Each frame is made when it is first asked for."""

    folder: Path

    @cached_property
    def cells(self) -> pd.DataFrame:
        """A row for each cell, with its `variant` and, given the result files, hyperparameters."""
        main, extra = self._cells
        cells = pd.concat([main.assign(variant=""), extra], ignore_index=True).infer_objects()
        if not self._has_runs:
            return cells
        settings = pd.DataFrame(
            {key: getattr(run.task.recipe, key) for key in KEYS}
            | flattened(arguments)
            | _names(run)
            | {"seed": seed}
            for run in self._runs
            for seed, arguments in zip(run.traces["seed"], run.arguments_by_seed, strict=True)
        )
        return cells.merge(settings, "left", [*KEY, "variant"], suffixes=("", "_argument"))

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each cell and step. Scores are NaN at steps where they were not taken."""
        parts = [_curves(run) for run in self._runs]
        names = pd.DataFrame(map(_names, self._runs), dtype="category")
        names = names.take(np.repeat(names.index, list(map(len, parts)))).reset_index(drop=True)
        return names.join(pd.concat(parts, ignore_index=True))

    @property
    def paired(self) -> pd.DataFrame:
        """The rows of paired.csv and extra_paired.csv, with their `view`."""
        return self._judged[0]

    @property
    def verdicts(self) -> pd.DataFrame:
        return self._judged[1]

    @cached_property
    def times(self) -> pd.DataFrame:
        """What each cell spent to reach its task's target: infinity if it never did."""
        return times_table(self._study) if self._has_runs else read_metrics(self.folder).times

    @cached_property
    def speedups(self) -> pd.DataFrame:
        if self._has_runs:
            return speedups_table(self._study, self.times)
        return read_metrics(self.folder).speedups

    @property
    def _has_runs(self) -> bool:
        return (self.folder / paths.STUDY).exists() and any(
            (self.folder / paths.RUNS).glob("*.npz")
        )

    @cached_property
    def _study(self) -> Study:
        if not self._has_runs:
            raise UserError(
                f"{self.folder} has no result files; run `dvc pull` or `dvc repro` there"
            )
        return read_study(self.folder)

    @cached_property
    def _runs(self) -> list[Run]:
        testbeds, variants = self._study.testbeds.values(), ("", *self._study.variants)
        return [run for v in variants for bed in testbeds for run in bed.runs(variant=v)]

    @cached_property
    def _cells(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if self._has_runs:
            return cells_table(self._study), extra_cells_table(self._study)
        metrics = read_metrics(self.folder)
        return metrics.cells, metrics.extra_cells

    @cached_property
    def _judged(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        if self._has_runs:
            return compare_views(self._study, *self._cells)
        metrics = read_metrics(self.folder)
        return metrics.compared, metrics.verdicts


def load(folder: str | PathLike = ".") -> Results:
    """The results of a project or of a folder in its data/archive, judged by today's rules."""
    results = Results(Path(folder).expanduser().resolve())
    if not (results._has_runs or (results.folder / paths.VERDICTS).exists()):
        raise UserError(f"{results.folder} holds no study's results; run `dvc repro` there")
    return results


def _names(run: Run) -> dict[str, str]:
    names = (run.task.testbed, run.task.name, run.optimizer, run.variant)
    return dict(zip(("testbed", "task", "optimizer", "variant"), names, strict=True))


def _curves(run: Run) -> pd.DataFrame:
    """Step t is the point after t steps. No gradient is taken at the last."""
    seeds, steps = run.traces["loss"].shape

    def spread(values: np.ndarray, at: np.ndarray) -> np.ndarray:
        everywhere = np.full((seeds, steps + 1), np.nan, np.result_type(values, np.float32))
        everywhere[:, at] = values
        return everywhere.ravel()

    scored = {n.removeprefix(SCORE): y for n, y in run.traces.items() if n.startswith(SCORE)}
    return pd.DataFrame(
        {"seed": run.traces["seed"].repeat(steps + 1), "step": np.tile(np.arange(steps + 1), seeds)}
        | {"evaluations": run.evaluations.ravel()}
        | {name: spread(run.traces[name], np.arange(steps)) for name in ("loss", "grad_norm")}
        | {name: spread(values, run.traces["score_steps"][0]) for name, values in scored.items()}
    )
