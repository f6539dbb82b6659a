"""The verdicts, for a terminal."""

import pandas as pd
from tabulate import tabulate

from spgd.analysis.labels import Labels
from spgd.analysis.speedups import requested
from spgd.analysis.views import controls, headlines, leading
from spgd.reporting import wording
from spgd.reporting.speedups import speedup_rows
from spgd.study.metric import metric_of
from spgd.study.plan import Study
from spgd.verdicts.family import count_verdicts


def summary_text(
    study: Study, compared: pd.DataFrame, verdicts: pd.DataFrame, speedups: pd.DataFrame
) -> str:
    labels, main = Labels.of(study), list(headlines(study, verdicts).itertuples())
    who = labels.optimizer(study.candidate)
    if not main:
        return f"No verdicts, because no testbed has both {who} and another optimizer."
    rows = [
        {"Testbed": row.testbed, "Metric": metric_of(row.metric).label}
        | {"Against": labels.optimizer(row.baseline), "Settings": row.tuning}
        | wording.columns(row)
        for row in main
    ]
    remarks = {
        row.testbed: wording.remark(row, who, labels.optimizer(row.baseline)) for row in main
    }
    outcomes: dict[str, dict[str, list[str]]] = {"equal_compute": {}, "noise_floor": {}}
    for row in main:
        for control, outcome in controls(study, verdicts, row.testbed).items():
            outcomes[control].setdefault(outcome, []).append(row.testbed)
    lines = [
        f"{who} against the strongest baseline of each testbed\n",
        tabulate(rows, headers="keys", disable_numparse=True) + "\n",
        *(f"{testbed}: {text}" for testbed, text in remarks.items() if text),
        f"\nControls, with {labels.optimizer(study.baseline)} as the baseline",
        *(
            f"{control.replace('_', ' ').capitalize()}: "
            + "; ".join(f"{outcome} on {', '.join(names)}" for outcome, names in own.items())
            for control, own in outcomes.items()
        ),
        "\nTasks by verdict, tuned where they were",
    ]
    for baseline, own in leading(study, compared).groupby("baseline", sort=False):
        counts = ", ".join(f"{n} {verdict}" for verdict, n in count_verdicts(own).items())
        lines.append(f"{who} against {labels.optimizer(baseline)}: {counts}")
    if rows := speedup_rows(requested(study, speedups), labels):
        lines.append(
            f"\nHow many times sooner {who} reaches the target; undecided unless it says\n"
        )
        lines.append(tabulate(rows, headers="keys", disable_numparse=True))
    return "\n".join(lines)
