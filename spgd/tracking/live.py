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
from spgd.tracking.run import Record, cell_name, experiment_name

PAUSE = 2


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
            self.follower.kill()
            self.follower.communicate()


def _curves_since(moment: float) -> Iterator[tuple[Path, float]]:
    for file in (paths.workspace() / paths.CHECKPOINTS).glob("*.live"):
        with suppress(FileNotFoundError):  # Its stack has just finished.
            if (changed := file.stat().st_mtime) > moment:
                yield file, changed


def _follow(since: float) -> None:
    """Whatever goes wrong here costs no training, and the `track` stage makes up for it."""
    seen, complained = set[tuple[Path, float]](), False
    while True:
        for version in set(_curves_since(since)) - seen:
            seen.add(version)
            try:
                with suppress(FileNotFoundError):
                    _show(read_json(version[0]))
            except (UserError, OSError) as error:
                if not complained:
                    print(f"No live curves for now. {error}", file=sys.stderr)
                complained = True
        time.sleep(PAUSE)


def _show(cells: list[dict]) -> None:
    from spgd.tracking.store import open_store

    with open_store() as store:
        for cell in cells:
            identity = {name: cell[name] for name in ("testbed", "task", "optimizer", "seed")}
            points = [tuple(point) for point in cell["points"]]
            name = cell_name(cell["task"], cell["optimizer"], cell["seed"])
            experiment = experiment_name(*(cell[k] for k in ("testbed", "variant", "task", "data")))
            store.show(experiment, Record("", name, identity, points, {}, live=cell["key"]))


if __name__ == "__main__":
    threading.Thread(target=_follow, args=[float(sys.argv[1])], daemon=True).start()
    sys.stdin.read()  # Until the training stage ends, in whatever way.
