"""Show DVC the changes that it cannot see by itself. This runs every time, and so is quick."""

from spgd import paths
from spgd.project.lock import guard_lock_file
from spgd.project.pipeline import check_pipeline
from spgd.project.stage import run_stage
from spgd.store.code import folder_digests
from spgd.store.sources import changed_sources, find_module


def main() -> None:
    find_module("torch")  # Fails under the wrong Python, before anything is taken for changed.
    check_pipeline()
    guard_lock_file()

    # spgd may be installed anywhere, so dvc.yaml depends on a hash of each of its folders.
    for note, digest in folder_digests().items():
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_text(digest, encoding="utf-8")

    # A stage that has lost its depfile has lost part of its output, so DVC runs it again.
    for output in (paths.PLAN, paths.PREPARED, paths.RUNS, paths.REPORT, paths.RECEIPT):
        if changed_sources(output):
            (output / paths.DEPFILE).unlink()


if __name__ == "__main__":
    run_stage(main)
