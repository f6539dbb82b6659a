"""The summary, for a terminal."""

from typing import Any

from tabulate import tabulate

from spgd.reporting.labels import Labels
from spgd.reporting.numbers import measured
from spgd.study.metric import metric_of


def summary_text(summary: dict[str, Any], candidate: str, labels: Labels) -> str:
    rows, verdicts, versus = [], [], f"{candidate}_vs_"
    for name, entry in summary.items():
        if name.startswith(versus):
            counts = ", ".join(f"{count} {verdict}" for verdict, count in entry.items())
            baseline = labels.optimizer(name.removeprefix(versus))
            verdicts.append(f"{labels.optimizer(candidate)} against {baseline}: {counts}")
            continue
        rows += [
            {
                "Testbed": name,
                "Data": entry["data"],
                "Mean of": metric_of(column).heading(),
                "Diverged": f"{entry['diverged']}/{entry['cells']}",
            }
            | {
                labels.optimizer(optimizer): "incomplete"
                if mean is None
                else measured(mean, column)
                for optimizer, mean in means.items()
            }
            | {
                f"Against {labels.optimizer(key.removeprefix('against_'))}": verdict
                for key, verdict in entry.items()
                if key.startswith("against_")
            }
            for column, means in entry.items()
            if isinstance(means, dict)
        ]
    table = tabulate(rows, headers="keys", disable_numparse=True)
    heading = "\nTasks by verdict, on each testbed's main metric (for functions, the best value)"
    return "\n".join([table, heading, *verdicts]) if verdicts else table
