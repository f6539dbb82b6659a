"""What `spgd compare` prints and writes: the verdicts, a LaTeX table and a figure."""

from pathlib import Path

import pandas as pd
from tabulate import tabulate

from spgd.reporting import wording
from spgd.reporting.document.latex import escape_text
from spgd.store.files import write_text
from spgd.store.tables import write_table

FILES = ("paired.csv", "verdicts.csv", "table.tex", "forest.pdf", "forest.png")
MAX_TASKS = 40
"""With more, only paired.csv lists each."""
MAX_PANELS = 6


def comparison_text(paired: pd.DataFrame, verdicts: pd.DataFrame) -> str:
    who, metric = paired.iloc[0][["candidate", "metric"]]
    lines = [tabulate(_rows(paired, verdicts), headers="keys", disable_numparse=True), ""]
    for row in verdicts[verdicts["strongest"] == 1].itertuples():
        where = f"{row.testbed}: " * bool(row.testbed)
        lines.append(
            f"{where}Against the strongest baseline, {row.baseline}, the verdict on {who}'s "
            f"{metric} is {row.verdict}. {wording.remark(row, who, row.baseline)}".strip()
        )
    return "\n".join(lines)


def write_comparison(paired: pd.DataFrame, verdicts: pd.DataFrame, folder: Path) -> None:
    # Imported here, so that the verdicts are printed without waiting for Matplotlib.
    from spgd.reporting.figures.forest import draw_forest
    from spgd.reporting.figures.style import save

    write_table(folder / "paired.csv", paired)
    write_table(folder / "verdicts.csv", verdicts, digits=6)
    rows = [{head: escape_text(y) for head, y in row.items()} for row in _rows(paired, verdicts)]
    write_text(
        folder / "table.tex", tabulate(rows, "keys", "latex_raw", disable_numparse=True) + "\n"
    )
    hardest = verdicts.sort_values(["strongest", "gain"], ascending=[False, True])["baseline"]
    shown = _shown(paired, verdicts)
    shown = shown[shown["baseline"].isin(hardest.unique()[:MAX_PANELS])]
    save(draw_forest(shown, paired["candidate"].iloc[0], str), folder / "forest")


def _shown(paired: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Each task, and below those the verdicts over several, all in the columns of verdicts.csv."""
    pooled = verdicts[verdicts["over"] == "tasks"]
    if paired["task"].nunique() > MAX_TASKS:
        paired = paired[~paired["testbed"].isin(pooled["testbed"])]
    margins = paired["testbed"].map(verdicts.groupby("testbed")["margin"].first())
    is_ambiguous = paired.groupby("task")["testbed"].transform("nunique") > 1
    tasks = paired["task"].mask(is_ambiguous, paired["testbed"] + ": " + paired["task"])
    by_task = paired.assign(name=tasks, task_gains="[]", margin=margins)
    names = [f"all of {testbed}" if testbed else "all tasks" for testbed in pooled["testbed"]]
    return pd.concat([by_task, pooled.assign(name=names)])


def _rows(paired: pd.DataFrame, verdicts: pd.DataFrame) -> list[dict[str, str]]:
    return [
        {"Task": row.name, "Against": row.baseline} | wording.columns(row)
        for row in _shown(paired, verdicts).itertuples()
    ]
