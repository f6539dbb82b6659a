"""Print the main results, and where to read more."""

from spgd import paths
from spgd.reporting.terminal import summary_text
from spgd.storage import read_json

print(f"\n{summary_text(read_json(paths.SUMMARY))}\n")
written = (paths.REPORT / f"report.{kind}" for kind in ("pdf", "html", "tex"))
print("Report:", ", ".join(str(path) for path in written if path.exists()))
print("Runs:   spgd ui")
