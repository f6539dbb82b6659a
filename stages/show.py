"""Print the main results, and where to read more."""

from spgd import paths
from spgd.project.stage import run_stage
from spgd.reporting.labels import Labels
from spgd.reporting.terminal import summary_text
from spgd.store.files import read_json
from spgd.study.plan import read_study


def main() -> None:
    study = read_study()
    print(f"\n{summary_text(read_json(paths.SUMMARY), study.candidate, Labels.of(study))}\n")
    written = (paths.REPORT / f"report.{kind}" for kind in ("pdf", "html", "tex"))
    print("Report:", ", ".join(str(path) for path in written if path.exists()))
    print("Runs:   spgd ui")


if __name__ == "__main__":
    run_stage(main)
