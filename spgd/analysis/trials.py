"""metrics/trials.csv: every setting that tuning tried, and how it did on validation data."""

import json
from typing import Any

import numpy as np
import pandas as pd

from spgd.study.cell import TUNED
from spgd.study.plan import Study
from spgd.study.space import flattened

COLUMNS = ["testbed", "task", "optimizer", "trial", "round", "chosen", "metric", "mean", "sd"]
COLUMNS += ["diverged", "seed", "lr"]


def trials_table(study: Study) -> pd.DataFrame:
    rows = []
    for testbed in study.testbeds.values():
        for run in testbed.runs(variant=TUNED):
            trials = testbed.search(run)
            settings = _columns([flattened(json.loads(each)) for each in trials["arguments"]])
            # A search that all seeds share has no seed, and in format 1 no numbers.
            numbers = trials.get("trial", range(len(settings)))
            seeds = trials.get("seed", [None] * len(settings))
            for place, values in enumerate(trials["validation"]):
                spread = (
                    values.std(ddof=1) if len(values) > 1 and np.isfinite(values).all() else np.nan
                )
                rows.append(
                    {"testbed": testbed.name, "task": run.task.name, "optimizer": run.optimizer}
                    | {"trial": numbers[place], "round": 1 if trials["sweep"][place] else 2}
                    | {"chosen": int(trials["chosen"][place]), "metric": testbed.compared[0]}
                    | {"mean": values.mean(), "sd": spread}
                    | {"diverged": np.isnan(values).sum(), "seed": seeds[place]}
                    | settings[place]
                )
    table = pd.DataFrame(rows)
    return table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))


def _columns(settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The numbers, and as JSON any other value that tuning chose among."""
    varied = {name for each in settings for name in each if each[name] != settings[0].get(name)}
    return [
        {
            f"arguments.{name}" if name in COLUMNS[:-1] else name: x if is_number else json.dumps(x)
            for name, x in each.items()
            if (is_number := type(x) in (int, float)) or name in varied
        }
        for each in settings
    ]
