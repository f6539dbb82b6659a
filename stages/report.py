"""Write the report."""

import shutil

from spgd import paths
from spgd.analysis.metrics import read_metrics
from spgd.project.stage import run_stage
from spgd.reporting.pdf import HOW_TO_INSTALL, build_pdf
from spgd.reporting.report import report_markdown, write_report
from spgd.store.sources import fingerprints, write_depfile
from spgd.study.plan import read_study


def main() -> None:
    text = report_markdown(read_study(), read_metrics(), paths.FIGURES)
    # DVC leaves a persistent output in place, and an old PDF must not outlive its numbers.
    for name in ("report.pdf", paths.DEPFILE):
        (paths.REPORT / name).unlink(missing_ok=True)
    for name in ("figures", "tables", "text"):
        shutil.rmtree(paths.REPORT / name, ignore_errors=True)
    write_report(text, paths.FIGURES, paths.REPORT)

    if missing := build_pdf(paths.REPORT / "report.tex"):
        write_depfile(paths.REPORT, fingerprints([missing.source]))
        print(
            f"No PDF, because {missing.name} is missing: install it ({HOW_TO_INSTALL}) and rerun."
        )


if __name__ == "__main__":
    run_stage(main)
