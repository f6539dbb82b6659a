"""What each training stage is asked to do: its cells, and the extra runs that check them."""

from dataclasses import asdict, dataclass, fields
from itertools import count, islice
from typing import Any

from spgd.analysis.outcome import FROM_THE_LOSS, HIGHER_IS_BETTER
from spgd.errors import UserError
from spgd.store import results
from spgd.store.loading import import_path, portable
from spgd.study.checks import selected
from spgd.study.optimizers import REFERENCE
from spgd.study.params import TESTBEDS, Params
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

FIRST_TRIAL_SEED = 1_000_000


@dataclass(frozen=True)
class Jobs:
    """Those of one testbed."""

    params: Params
    name: str
    testbed: Testbed

    @property
    def optimizers(self) -> list[str]:
        only = self.testbed.only_optimizer
        return [name for name in self.params.optimizers if only in (None, name)]

    @property
    def needs_gpu(self) -> bool:
        paper = self.params.profile == "paper"
        return paper and self.params.device == "auto" and self.testbed.problem.large

    @property
    def higher_is_better(self) -> list[str]:
        own = self.testbed.better
        return sorted(HIGHER_IS_BETTER - {*own} | {name for name in own if own[name] == "higher"})

    def stages(self, optimizer: str) -> dict[str, list[int]]:
        """Name the training stages as dvc.yaml does, with the seeds of each."""
        if self.name != "images":
            return {f"{self.name}-{optimizer}": self.testbed.seeds}
        return {f"{self.name}-{optimizer}-{seed}": [seed] for seed in self.testbed.seeds}

    def arguments(self, task: Task, optimizer: str) -> dict[str, Any]:
        own = {field.name: getattr(task.hyper, field.name) for field in fields(Hyperparameters)}
        overrides = {
            name: value
            for name, value in asdict(self.params.optimizer).items()
            if value is not None and name not in self.testbed.grid
        }
        return self.params.choices[optimizer].arguments(own | overrides)

    def variant(self, variant: str) -> list[Task]:
        """The tasks that are trained once more in this way."""
        if variant == results.TUNED_NUDGED:
            return [
                task for task in self.variant(results.TUNED) if task in self.variant(results.NUDGED)
            ]
        controls, candidate = self.params.controls, self.params.candidate
        compared = {candidate, REFERENCE} <= {*self.optimizers} and self.params.choices[
            candidate
        ].costly
        selection, applies = {
            results.NUDGED: (controls.noise_floor, REFERENCE in self.optimizers),
            results.LONGER: (controls.equal_compute, compared),
            results.TUNED: (self.params.tuning.tasks, self.testbed.tunable),
        }[variant]
        return selected(selection, self.name, self.testbed) if applies else []

    def trial_seeds(self) -> list[int]:
        unused = (seed for seed in count(FIRST_TRIAL_SEED) if seed not in self.testbed.seeds)
        return list(islice(unused, self.params.tuning.seeds if self.variant(results.TUNED) else 0))

    def curved(self) -> list[Task]:
        """The tasks whose curvature is measured."""
        return selected(self.params.curvature.tasks, self.name, self.testbed)

    def job(self, optimizer: str, seeds: list[int]) -> dict[str, Any]:
        if optimizer not in self.optimizers:
            return {"tasks": []}
        own_files = [] if self.name in TESTBEDS else self.params.code[self.name].files
        own_files = [*own_files, *self.params.choices[optimizer].files]
        job: dict[str, Any] = {
            "problem": import_path(self.testbed.problem),
            "code": self.params.code[self.name].version,
            "own_files": list(map(portable, own_files)),
            **self._optimizer(optimizer),
            # A plan can come back from the run cache on a machine that has no GPU.
            "device": "cuda" if self.needs_gpu else self.params.device,
            "seeds": seeds,
            "scores": [name for name in self.testbed.compared if name not in FROM_THE_LOSS],
            "tasks": [*self._main_runs(optimizer, seeds), *self._nudged_runs(optimizer)],
        }
        # Each extra run is trained in the stage that has the settings it depends on.
        if optimizer == self.params.candidate and (longer := self.variant(results.LONGER)):
            runs = [self._run(task, REFERENCE) for task in longer]
            job["longer"] = self._optimizer(REFERENCE) | {"tasks": runs}
        # Where each seed has a stage, the first does the tuning, so that it is done once.
        if self.variant(results.TUNED) and seeds[0] == self.testbed.seeds[0]:
            job["tuning"] = self._tuning(optimizer)
        return job

    def _main_runs(self, optimizer: str, seeds: list[int]) -> list[dict[str, Any]]:
        first = [s for s in self.testbed.seeds[: self.params.curvature.seeds] if s in seeds]
        curved = {task.name for task in self.curved()}
        return [
            self._run(task, optimizer)
            | {"path_every": task.path_every, "keep_weights": first if task.name in curved else []}
            for task in self.testbed.tasks()
        ]

    def _optimizer(self, name: str) -> dict[str, Any]:
        choice = self.params.choices[name]
        return {"optimizer": choice.import_path, "traits": choice.traits}

    def _nudged_runs(self, optimizer: str) -> list[dict[str, Any]]:
        tasks = self.variant(results.NUDGED) if optimizer == REFERENCE else []
        return [self._run(task, REFERENCE, results.NUDGED) | {"nudge": True} for task in tasks]

    def _tuning(self, optimizer: str) -> dict[str, Any]:
        if not isinstance(self.arguments(self.testbed.tasks()[0], optimizer).get("lr"), float):
            raise UserError(
                f"own_optimizers.{optimizer}.arguments.lr: tuning needs a number to start from; "
                "give one, or set tuning.tasks to none"
            )
        nudged = self.variant(results.TUNED_NUDGED) if optimizer == REFERENCE else []
        return {
            "tasks": [
                self._run(task, optimizer)
                | {"variants": [results.TUNED, *[results.TUNED_NUDGED] * (task in nudged)]}
                for task in self.variant(results.TUNED)
            ],
            "seeds": self.testbed.seeds,
            "trial_seeds": self.trial_seeds(),
            "trials": self.params.tuning.trials,
            "validation_share": self.params.tuning.validation_share,
            "metric": self.testbed.compared[0],
            "higher_is_better": self.testbed.compared[0] in self.higher_is_better,
            "spans": self.params.choices[optimizer].spans,
        }

    def _run(self, task: Task, optimizer: str, variant: str = "") -> dict[str, Any]:
        return {
            "name": results.group(variant, task.name),
            "data": task.data,
            "setup": task.setup,
            "arguments": self.arguments(task, optimizer),
        }
