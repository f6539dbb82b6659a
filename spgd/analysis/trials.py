"""metrics/trials.csv: every setting that tuning tried, and how it did on validation data."""

import json
from typing import Any

import pandas as pd

from spgd.study.cell import TUNED
from spgd.study.plan import Study
from spgd.study.space import flattened

COLUMNS = ["testbed", "task", "optimizer", "trial", "round", "chosen", "metric", "mean", "sd"]
COLUMNS += ["diverged", "lr"]


def trials_table(study: Study) -> pd.DataFrame:
    rows = []
    for testbed in study.testbeds.values():
        for run in testbed.runs(variant=TUNED):
            trials = testbed.search(run)
            settings = _columns([flattened(json.loads(each)) for each in trials["arguments"]])
            for number, values in enumerate(map(pd.Series, trials["validation"])):
                rows.append(
                    {"testbed": testbed.name, "task": run.task.name, "optimizer": run.optimizer}
                    | {"trial": number, "round": 1 if trials["sweep"][number] else 2}
                    | {"chosen": int(trials["chosen"][number]), "metric": testbed.compared[0]}
                    | {"mean": values.mean(skipna=False), "sd": values.std(skipna=False)}
                    | {"diverged": values.isna().sum()}
                    | settings[number]
                )
    table = pd.DataFrame(rows)
    return table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))


def _columns(settings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The numbers, and as JSON any other value that tuning chose among."""
    return [
        {
            f"arguments.{name}" if name in COLUMNS[:-1] else name: x if is_number else json.dumps(x)
            for name, x in each.items()
            if (is_number := type(x) in (int, float)) or any(o.get(name) != x for o in settings)
        }
        for each in settings
    ]
