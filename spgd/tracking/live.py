"""Passing the curves of long cells on to MLflow while they train.

That happens in a process of its own, since training must work without MLflow and never wait for it.
"""

import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

from spgd import paths
from spgd.errors import UserError
from spgd.running.progress import Report
from spgd.store.files import read_json
from spgd.tracking.run import KEY_TAG, Record, cell_name, experiment_name

PAUSE = 2
LAST_WORDS = 15
"""Seconds for the follower to end its runs."""


class LiveCurves:
    def __init__(self) -> None:
        self.follower: subprocess.Popen[bytes] | None = None
        self.since = self.looked = time.time()
        self.wanted = not paths.BUNDLE.exists()

    def beside(self, report: Report) -> Report:
        """Reports progress, and starts the follower once a cell has trained long enough to show."""

        def both(done: float) -> None:
            report(done)
            if self.wanted and not self.follower and time.time() - self.looked > PAUSE:
                self.looked = time.time()
                if any(_curves_since(self.since)):
                    command = [sys.executable, "-m", __name__, str(self.since)]
                    self.follower = subprocess.Popen(
                        command, stdin=subprocess.PIPE, process_group=0
                    )

        return both

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.follower:
            try:
                self.follower.communicate(timeout=LAST_WORDS)
            except subprocess.TimeoutExpired:
                self.follower.kill()
                self.follower.wait()


def _curves_since(moment: float) -> Iterator[tuple[Path, float]]:
    for file in (paths.workspace() / paths.CHECKPOINTS).glob("*.live"):
        with suppress(FileNotFoundError):  # Its stack has just finished.
            if (changed := file.stat().st_mtime) > moment:
                yield file, changed


def _follow(since: float, ended: threading.Event) -> None:
    """Whatever goes wrong here costs no training, and the `track` stage makes up for it."""
    seen, complained, shown = set[tuple[Path, float]](), False, dict[str, Path]()
    while not ended.is_set():
        for file, _ in (versions := set(_curves_since(since)) - seen):
            try:
                with suppress(FileNotFoundError):
                    shown |= dict.fromkeys(_show(read_json(file)), file)
            except (UserError, OSError) as error:
                if not complained:
                    print(f"No live curves for now. {error}", file=sys.stderr)
                complained = True
        seen |= versions
        ended.wait(PAUSE)
    with suppress(UserError, OSError):
        _end(shown)


def _show(cells: list[dict]) -> list[str]:
    from spgd.tracking.store import open_store

    runs = []
    with open_store() as store:
        for cell in cells:
            identity = {name: cell[name] for name in ("testbed", "task", "optimizer", "seed")}
            points = [tuple(point) for point in cell["points"]]
            name = cell_name(*(cell[k] for k in ("task", "variant", "optimizer", "seed")))
            experiment = experiment_name(*(cell[k] for k in ("testbed", "variant", "task", "data")))
            runs.append(
                store.show(experiment, Record("", name, identity, points, {}, live=cell["key"]))
            )
    return list(filter(None, runs))


def _end(shown: dict[str, Path]) -> None:
    """A cell that has finished has taken its file with it."""
    if shown:
        from spgd.tracking.store import open_store

        with open_store() as store:
            for run, file in shown.items():
                if KEY_TAG not in store.client.get_run(run).data.tags:
                    store.client.set_terminated(run, "KILLED" if file.exists() else "FINISHED")


if __name__ == "__main__":
    arguments = (float(sys.argv[1]), ended := threading.Event())
    (follower := threading.Thread(target=_follow, args=arguments, daemon=True)).start()
    sys.stdin.read()  # Until the training stage ends, in whatever way.
    ended.set()
    follower.join(LAST_WORDS)
