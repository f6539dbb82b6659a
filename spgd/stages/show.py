"""Print the main results, and where to read more."""

from spgd import paths
from spgd.reporting import labels
from spgd.reporting.terminal import summary_text
from spgd.store.arrays import read_json

study = read_json(paths.STUDY)
labels.introduce(study["guests"])
print(f"\n{summary_text(read_json(paths.SUMMARY), study['candidate'])}\n")
written = (paths.REPORT / f"report.{kind}" for kind in ("pdf", "html", "tex"))
print("Report:", ", ".join(str(path) for path in written if path.exists()))
print("Runs:   spgd ui")
