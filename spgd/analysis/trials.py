"""metrics/trials.csv: every setting that tuning tried, and how it did on validation data."""

import json

import pandas as pd

from spgd.study.cell import TUNED
from spgd.study.plan import Study

COLUMNS = ["testbed", "task", "optimizer", "trial", "round", "chosen", "metric", "mean", "sd"]
COLUMNS += ["diverged", "lr"]


def trials_table(study: Study) -> pd.DataFrame:
    rows = []
    for testbed in study.testbeds.values():
        for run in testbed.runs(variant=TUNED):
            trials = testbed.search(run)
            for number, values in enumerate(map(pd.Series, trials["validation"])):
                rows.append(
                    {"testbed": testbed.name, "task": run.task.name, "optimizer": run.optimizer}
                    | {"trial": number, "round": 1 if trials["sweep"][number] else 2}
                    | {"chosen": int(trials["chosen"][number]), "metric": testbed.compared[0]}
                    | {"mean": values.mean(skipna=False), "sd": values.std(skipna=False)}
                    | {"diverged": values.isna().sum()}
                    | _numbers(json.loads(trials["arguments"][number]))
                )
    table = pd.DataFrame(rows)
    return table.reindex(columns=list(dict.fromkeys([*COLUMNS, *table.columns])))


def _numbers(arguments: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in arguments.items() if type(value) in (int, float)}
