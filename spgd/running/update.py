"""Bringing a study up to date: find which cells the store lacks, train those, and look again."""

import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from spgd import paths
from spgd.errors import UserError
from spgd.running.executors import Executor
from spgd.running.progress import progress_bar
from spgd.store import sources
from spgd.store.arrays import Arrays
from spgd.store.cells import Platform, Result, Store
from spgd.store.results import DAMAGED, SEARCH, ResultFile, group_name
from spgd.study.cell import TRIAL, Cell
from spgd.study.plan import PlannedTestbed, Study
from spgd.study.rounds import TaskCells, task_cells
from spgd.study.sequential import is_decided
from spgd.tracking.live import LiveCurves
from spgd.training.stacks import arrange


class TaskResults:
    """What the store holds for a task, all from one platform so that no comparison mixes two."""

    def __init__(self, cells: TaskCells, store: Store) -> None:
        self.cells, self.store = cells, store
        self.found: dict[tuple[str, bool, bool], list[Result]] = {}
        self.platform: Platform | None = None
        self.seeds: list[int] = cells.testbed.settings["seeds"]
        self.follow([cell for run in cells.runs(lambda cells: None, self.seeds) for cell in run])

    def follow(self, cells: list[Cell]) -> None:
        """Take the platform that has the most of these cells."""
        counts = Counter(p for c in cells for p in {r.origin.platform for r in self.candidates(c)})
        rank = {p: (count, p == self.platform, p[0] != "CPU", p) for p, count in counts.items()}
        if (platform := max(rank, key=rank.__getitem__, default=self.platform)) != self.platform:
            self.platform = platform
            self.cells.tuners.clear()

    def candidates(self, cell: Cell) -> list[Result]:
        if (wanted := (cell.key, cell.keep_path, cell.needs_weights)) not in self.found:
            self.found[wanted] = self.store.results(cell)
        return self.found[wanted]

    def forget(self, cells: Iterable[Cell]) -> None:
        for cell in cells:
            self.found.pop((cell.key, cell.keep_path, cell.needs_weights), None)

    def result(self, cell: Cell) -> Result | None:
        return next((r for r in self.candidates(cell) if r.origin.platform == self.platform), None)

    def find(self, cells: list[Cell]) -> list[Arrays] | None:
        traces = [result.traces for result in map(self.result, cells) if result]
        return traces if len(traces) == len(cells) else None

    def runs(self) -> list[list[Cell]]:
        return list(self.cells.runs(self.find, self.seeds))

    def judged(self, seeds: list[int]) -> list[tuple[Cell, Arrays]]:
        """The cells that verdicts rest on, with their traces; or none, while any is missing."""
        results: list[tuple[Cell, Arrays]] = []
        for run in self.cells.judged_runs(self.find, seeds):
            if not (run and (traces := self.find(run))):
                return []
            results += zip(run, traces, strict=True)
        return results

    def missing(self) -> list[Cell]:
        return [cell for run in self.runs() for cell in run if not self.result(cell)]


class Update:
    def __init__(self, study: Study, store: Store) -> None:
        self.study, self.store, self.trained = study, store, list[Cell]()
        self.decided: dict[tuple, bool] = {}
        self.testbeds = {
            name: [TaskResults(cells, store) for cells in task_cells(study, testbed)]
            for name, testbed in study.testbeds.items()
        }
        self.tasks = [task for tasks in self.testbeds.values() for task in tasks]

    def missing(self) -> list[Cell]:
        """Of cells that are the same under several names, one. Later rounds may bring more."""
        for testbed in self.study.testbeds.values():
            self._choose_seeds(testbed)
        cells = (cell for task in self.tasks for cell in task.missing())
        distinct: dict[str, Cell] = {}
        for cell in sorted(cells, key=lambda cell: (not cell.keep_path, not cell.keep_weights)):
            distinct.setdefault(cell.key, cell)
        return list(distinct.values())

    def train_missing(self, executor: Callable[[], Executor]) -> None:
        attempts = Counter[tuple]()
        with LiveCurves() as live:
            while missing := self.missing():
                # Small models first: they take seconds, and show most mistakes.
                large = all(cell.takes_all_cores for cell in missing)
                cells = [cell for cell in missing if cell.takes_all_cores == large]
                attempts.update((cell.key, cell.task.path_every) for cell in cells)
                for cell in (c for c in cells if attempts[c.key, c.task.path_every] > 2):
                    raise UserError(
                        f"the cells of {cell.task.name} come back from different kinds of device; "
                        "choose one kind, by CUDA_VISIBLE_DEVICES, device or Slurm's partition"
                    )
                names = ", ".join(dict.fromkeys(cell.task.testbed for cell in cells))
                print(f"Training {_count(cells)} of {names}.", flush=True)
                with progress_bar("Training") as report:
                    for stack in executor().train(arrange(cells), live.beside(report)):
                        self.trained += stack.cells
                self._look_again({cell.key for cell in cells})

    def write_results(self) -> None:
        """A file for each testbed, and nothing else: a study that shrinks leaves none behind."""
        used = sources.torch_version()
        for name, tasks in self.testbeds.items():
            file = ResultFile()
            for task in tasks:
                for run in task.runs():
                    file.add(run, [result for result in map(task.result, run) if result])
                for optimizer in dict.fromkeys(optimizer for optimizer, _ in task.cells.tuners):
                    search = task.cells.search(optimizer, task.seeds)
                    file.groups[group_name(task.cells.task.name, optimizer, SEARCH)] = search
            file.write(paths.RUNS / f"{name}.npz")
            used |= {k: v for origin in file.origins.values() for k, v in origin.sources.items()}
        sources.write_depfile(paths.RUNS, used)
        kept = {paths.DEPFILE, *(f"{name}.npz" for name in self.testbeds)}
        for path in (path for path in paths.RUNS.iterdir() if path.name not in kept):
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def summary(self) -> str:
        lines = []
        for name, tasks in self.testbeds.items():
            total = sum(len(run) for task in tasks for run in task.runs())
            own = [cell for cell in self.trained if cell.task.testbed == name]
            lines.append(f"{name}: {total - len(own):,} reused, {len(own):,} trained{_kinds(own)}")
        return "\n".join(lines)

    def dry_run(self) -> str:
        missing = self.missing()
        by_testbed = {n: [c for c in missing if c.task.testbed == n] for n in self.testbeds}
        lines = [f"{n}: {_count(cells)}{_kinds(cells)}" for n, cells in by_testbed.items() if cells]
        later = (
            ["and then the controls, tuning and seeds that follow from those"]
            if lines
            else ["nothing"]
        )
        return "\n  ".join(["Would train:", *lines, *later])

    def _choose_seeds(self, testbed: PlannedTestbed) -> None:
        """From the first round on, so that seeds which the store happens to hold change nothing."""
        tasks, seeds = self.testbeds[testbed.name], testbed.settings["seeds"]
        for more in testbed.more_seeds:
            look = (testbed.name, len(seeds), *(task.platform for task in tasks))
            if look not in self.decided:
                results = [task.judged(seeds) for task in tasks]
                if not all(results):
                    break
                self.decided[look] = is_decided(self.study, testbed, list(chain(*results)))
            if self.decided[look]:
                break
            seeds = [*seeds, *more]
        for task in tasks:
            task.seeds = seeds

    def _look_again(self, keys: set[str]) -> None:
        self.store.refresh()
        for task in self.tasks:
            before = task.platform
            task.forget(own := [cell for cell in task.missing() if cell.key in keys])
            if any(not any(self.store.get(cell.key)) for cell in own if not task.candidates(cell)):
                raise sources.changed_meanwhile(f"custom code of {task.cells.task.testbed}")
            task.follow(own)
            if before and task.platform and task.platform != before:
                print(
                    f"{task.cells.task.name} was trained on {' in '.join(before)}, and now on "
                    f"{' in '.join(task.platform)}. Its other cells follow, to stay comparable."
                )


def refill(store: Store, folder: Path) -> None:
    """Add the cells of result files, such as a colleague's that `dvc pull` has brought."""
    for path in folder.glob("*.npz"):
        with suppress(*DAMAGED):  # It is made anew.
            for key, result in ResultFile.read(path).results():
                if not store.holds(key, result.origin):
                    store.put(key, result)
    store.refresh()


def _count(cells: list[Cell]) -> str:
    return f"{len(cells):,} cell{'s' * (len(cells) != 1)}"


def _kinds(cells: list[Cell]) -> str:
    def kind(cell: Cell) -> str:
        variant = TRIAL if cell.variant.startswith(TRIAL) else cell.variant
        return f"{variant} {cell.optimizer.name}".strip()

    counts = sorted(Counter(map(kind, cells)).items())
    return f" ({', '.join(f'{name} {count:,}' for name, count in counts)})" if cells else ""
