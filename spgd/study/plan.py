"""The study as it is planned: what is trained, and later what is analysed."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal

from spgd import paths
from spgd.errors import UserError
from spgd.store.arrays import Arrays
from spgd.store.files import read_json
from spgd.store.results import FORMAT, ResultFile, Run
from spgd.study.cell import VARIANTS, Optimizer, PlannedTask, Prepared, at_budget
from spgd.study.metric import Criterion, metric_of
from spgd.study.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class PlannedTestbed:
    name: str
    tasks: list[PlannedTask]
    methods: dict[str, Optimizer]
    """The optimizers that run on it, by name."""
    compared: list[str]
    higher_is_better: list[str]
    settings: dict[str, Any]
    """Its block of params.yaml."""
    descriptions: dict[str, str] = field(default_factory=dict)
    """Of its data sets, by name."""
    starts_on_plateau: bool = False
    trial_seeds: list[int] = field(default_factory=list)
    """Those of a search that all seeds share. Without any, each seed searches for itself."""
    validation: Literal["none", "given", "random"] = "none"
    """What replaces the test part in a trial: nothing, the testbed's own split, or any rows."""
    more_seeds: list[list[int]] = field(default_factory=list)
    """Those that each round adds, while a verdict is undecided."""
    kind: str | None = None
    """The built-in testbed that it is, or is a part of; empty for a user's. None: see `name`."""
    root: str = "."
    """The study's folder."""

    @property
    def other_seeds(self) -> list[int]:
        """All that may need data, besides those in its settings."""
        return [*self.trial_seeds, *chain(*self.more_seeds)]

    @property
    def optimizers(self) -> list[str]:
        return list(self.methods)

    @property
    def section(self) -> str:
        """Names its figures' module and its template in the report, if it has any."""
        return self.name if self.kind is None else self.kind or "generic"

    def runs(self, task: PlannedTask | None = None, variant: str = "") -> list[Run]:
        """The results of one task, or of all, in the order of the plan."""
        return [
            self._results.run(each, optimizer, variant)
            for each in ([task] if task else self.tasks)
            for optimizer in each.arguments
            if self._results.has(each, optimizer, variant)
        ]

    def search(self, run: Run) -> Arrays:
        """The trials that chose a tuned run's arguments."""
        return self._results.search(run.task, run.optimizer)

    @property
    def result_file(self) -> Path:
        return self.root / paths.RUNS / f"{self.name}.npz"

    @cached_property
    def _results(self) -> ResultFile:
        return ResultFile.read(self.result_file)


@dataclass(frozen=True, kw_only=True)
class Study:
    profile: str
    testbeds: dict[str, PlannedTestbed]
    candidate: str
    baseline: str
    """The optimizer that the controls rerun; empty if the candidate is alone."""
    custom: dict[str, Optimizer]
    """The user's own optimizers."""
    base: str | None = None
    """The optimizer that PGD, RPGD and SPGD step with, if not plain descent."""
    margins: dict[str, float]
    tuning: dict[str, Any]
    curvature_seeds: int = 1
    torch: str = ""

    @property
    def variants(self) -> list[str]:
        """Of all cells but trials and those as configured."""
        tasks = [task for testbed in self.testbeds.values() for task in testbed.tasks]
        budgets = (at_budget(task.leading, budget) for task in tasks for budget in task.budgets)
        return list(dict.fromkeys([*VARIANTS, *filter(None, budgets)]))

    @property
    def validated_tasks(self) -> list[tuple[PlannedTestbed, PlannedTask]]:
        """Those with a validation curve, but for a grid of one optimizer's settings."""
        return [
            (testbed, task)
            for testbed in self.testbeds.values()
            for task in testbed.tasks
            if testbed.compared[0] in task.scores and testbed.section != "ablation"
        ]

    def criterion(self, testbed: PlannedTestbed, name: str = "") -> Criterion:
        """By default, for the testbed's main metric."""
        metric = metric_of(name or testbed.compared[0])
        sign = 1 if metric.name in testbed.higher_is_better else -1
        return Criterion(metric, sign, self.margins[metric.margin])

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT} | asdict(self)


def read_study(root: Path = Path()) -> Study:
    content = read_json(root / paths.STUDY)
    if "format" not in content:
        from spgd.store import format1

        return format1.read_study(content, root)
    if content.pop("format") > FORMAT:
        raise UserError(f"{paths.STUDY} is from a later release; upgrade spgd to read it")
    entries = content.pop("testbeds").items()
    testbeds = {name: _testbed(**entry | {"root": str(root)}) for name, entry in entries}
    return Study(testbeds=testbeds, custom=_optimizers(content.pop("custom")), **content)


def _testbed(tasks: list[dict], methods: dict[str, dict], **rest: Any) -> PlannedTestbed:
    planned = [
        PlannedTask(prepared=Prepared(*t.pop("prepared")), recipe=Recipe(**t.pop("recipe")), **t)
        for t in tasks
    ]
    return PlannedTestbed(tasks=planned, methods=_optimizers(methods), **rest)


def _optimizers(entries: dict[str, dict]) -> dict[str, Optimizer]:
    return {name: _optimizer(**entry) for name, entry in entries.items()}


def _optimizer(base: dict[str, Any] | None, **rest: Any) -> Optimizer:
    return Optimizer(base=_optimizer(**base) if base else None, **rest)
