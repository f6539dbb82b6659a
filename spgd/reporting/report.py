"""Filling the templates with the study's findings, and writing the result as LaTeX and HTML."""

import shutil
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from spgd.analysis import ablation
from spgd.analysis.cells import rows_of
from spgd.analysis.paired import ALPHA, HIGHER_IS_BETTER, count_verdicts, headline
from spgd.analysis.replication import replicate
from spgd.analysis.study import Study
from spgd.datasets.catalog import lookup
from spgd.reporting import labels, numbers, tables
from spgd.reporting.document import markdown
from spgd.reporting.document.html import HtmlWriter
from spgd.reporting.document.latex import LatexWriter
from spgd.reporting.findings import Findings
from spgd.reporting.replication import replication_table
from spgd.storage import write_text

_TEMPLATES = PackageLoader("spgd.reporting")


def report_markdown(study: Study, cells: pd.DataFrame, paired: pd.DataFrame, figures: Path) -> str:
    # Every value is escaped for Markdown; autoescape is what marks a macro's output as exempt.
    environment = Environment(
        loader=_TEMPLATES,
        autoescape=True,
        finalize=markdown.escape,
        undefined=StrictUndefined,
        lstrip_blocks=True,
        trim_blocks=True,
    )
    environment.filters |= {
        "optimizer": labels.optimizer,
        "metric": labels.metric,
        "measured": numbers.measured,
        "paired_delta": numbers.paired_delta,
        "setting": numbers.setting,
        "count_of": numbers.count,
        "listed": numbers.listed,
        "verdicts": count_verdicts,
    }
    environment.globals |= {
        "tables": tables,
        "ablation": ablation,
        "dataset": lookup,
        "replication_table": replication_table,
        "higher_is_better": HIGHER_IS_BETTER,
        "drawn": {path.stem for path in figures.glob("*.png")},
    }
    return environment.get_template("report.md.j2").render(
        study=study,
        cells=cells,
        paired=paired,
        headline=headline(study, paired),
        alpha=ALPHA,
        replication=replicate(cells) if study.profile == "paper" else None,
        findings=[
            Findings(testbed, rows_of(cells, name), rows_of(paired, name))
            for name, testbed in study.testbeds.items()
        ],
    )


def write_report(text: str, figures: Path, folder: Path) -> None:
    """Write report.tex with the figures that it includes, and the self-contained report.html."""
    document = markdown.parse(text)
    pages = Environment(loader=_TEMPLATES, undefined=StrictUndefined, comment_start_string="<#")
    for kind, writer in (("tex", LatexWriter(document)), ("html", HtmlWriter(document, figures))):
        page = pages.get_template(f"page.{kind}.j2")
        write_text(
            folder / f"report.{kind}", page.render(body=writer.write(document), writer=writer)
        )
    shutil.copytree(figures, folder / "figures", ignore=shutil.ignore_patterns("*.png"))
