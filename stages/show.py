"""Print the main results, and where to read more."""

from spgd import paths
from spgd.analysis.metrics import read_metrics
from spgd.project.stage import run_stage
from spgd.reporting.terminal import summary_text
from spgd.study.plan import read_study


def main() -> None:
    metrics = read_metrics()
    print(f"\n{summary_text(read_study(), metrics.compared, metrics.verdicts, metrics.speedups)}\n")
    written = (paths.REPORT / f"report.{kind}" for kind in ("pdf", "html", "tex"))
    print("Report:", ", ".join(str(path) for path in written if path.exists()))
    print("Runs:   spgd ui")


if __name__ == "__main__":
    run_stage(main)
