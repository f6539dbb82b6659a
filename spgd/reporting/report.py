"""Filling the templates with the study's findings, and writing the result as LaTeX and HTML."""

import shutil
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from spgd.analysis import ablation
from spgd.analysis.labels import Labels, function_label
from spgd.analysis.metrics import Metrics
from spgd.analysis.replication import replicate
from spgd.analysis.saddle import closed_form_table
from spgd.analysis.views import headlines, on_main_metric
from spgd.reporting import appendix, numbers, tables, verdict_tables, wording
from spgd.reporting.document import markdown
from spgd.reporting.document.html import HtmlWriter
from spgd.reporting.document.latex import LatexWriter
from spgd.reporting.findings import Findings
from spgd.reporting.replication import replication_table
from spgd.store.files import atomic_write, write_text
from spgd.study.metric import metric_of
from spgd.study.plan import Study
from spgd.verdicts.family import ALPHA, count_verdicts

_TEMPLATES = PackageLoader("spgd.reporting")


def report_markdown(study: Study, metrics: Metrics, figures: Path) -> str:
    labels, later = Labels.of(study), list[Markup]()

    def to_appendix(text: Markup, title: str) -> str:
        later.append(Markup(f"## {markdown.escape(title)}\n\n{text}\n"))
        return ""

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
        "metric": metric_of,
        "function": function_label,
        "measured": numbers.measured,
        "setting": numbers.setting,
        "count_of": numbers.count,
        "listed": numbers.listed,
        "verdicts": count_verdicts,
        "to_appendix": to_appendix,
    }
    environment.globals |= {
        "study": study,
        "labels": labels,
        "tables": tables,
        "appendix": appendix,
        "later": later,
        "wording": wording,
        "verdict_tables": verdict_tables,
        "closed_form_table": closed_form_table,
        "ablation": ablation,
        "who": labels.optimizer(study.candidate),
        "baseline_label": labels.optimizer(study.baseline),
        "about_spgd": study.candidate == "spgd",
        "replication_table": replication_table,
        "drawn": {path.stem for path in figures.glob("*.png")},
    }
    return environment.get_template("report.md.j2").render(
        metrics=metrics,
        cells=metrics.cells,
        paired=metrics.paired,
        verdicts=metrics.verdicts,
        headlines=headlines(study, metrics.verdicts),
        main=on_main_metric(study, metrics.compared),
        alpha=ALPHA,
        replication=replicate(metrics.cells) if study.profile == "paper" else None,
        findings=[Findings.of(study, name, metrics) for name in study.testbeds],
    )


def write_report(text: str, figures: Path, folder: Path) -> None:
    """Write report.tex with its figures and tables, and the self-contained report.html."""
    document = markdown.parse(text)
    pages = Environment(loader=_TEMPLATES, undefined=StrictUndefined, comment_start_string="<#")
    latex = LatexWriter(document)
    for kind, writer in (("tex", latex), ("html", HtmlWriter(document, figures))):
        page = pages.get_template(f"page.{kind}.j2")
        write_text(
            folder / f"report.{kind}", page.render(body=writer.write(document), writer=writer)
        )
    for name, table in latex.tables.items():
        write_text(folder / "tables" / f"{name}.tex", table)
    for name, words in latex.pictures.items():
        from spgd.reporting.fonts import write_text_picture

        write_text_picture(words, folder / "text" / f"{name}.pdf")
    for figure in figures.glob("*.pdf"):
        with atomic_write(folder / "figures" / figure.name) as draft:
            shutil.copyfile(figure, draft)
