"""Passing the curves of long cells on to MLflow while they train."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spgd.errors import UserError
from spgd.store.arrays import read_json
from spgd.tracking.run import Record, cell_name, experiment_name

PAUSE = 2


class Follower:
    def __init__(self, folders: Callable[[], Iterable[Path]]) -> None:
        self.folders, self.complained = folders, False
        self.seen: dict[Path, int] = {}

    def catch_up(self) -> None:
        """Whatever goes wrong here costs no training, and the `track` stage makes up for it."""
        try:
            for file in (file for folder in self.folders() for file in folder.glob("*.live")):
                if self.seen.get(file) != (changed := file.stat().st_mtime_ns):
                    self.seen[file] = changed
                    _show(read_json(file))
        except FileNotFoundError:  # Its stage has just finished.
            pass
        except (UserError, OSError) as error:
            if not self.complained:
                print(f"No live curves for now. {error}", file=sys.stderr)
            self.complained = True


@contextmanager
def following(folders: Callable[[], Iterable[Path]]) -> Iterator[None]:
    follower, done = Follower(folders), threading.Event()

    def follow() -> None:
        while not done.wait(PAUSE):
            follower.catch_up()

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        done.set()
    thread.join()


def _show(cells: list[dict]) -> None:
    from spgd.tracking.store import open_store

    with open_store() as store:
        for cell in cells:
            identity = {name: cell[name] for name in ("testbed", "task", "optimizer", "seed")}
            points = [tuple(point) for point in cell["points"]]
            name = cell_name(cell["task"], cell["optimizer"], cell["seed"])
            experiment = experiment_name(*(cell[k] for k in ("testbed", "variant", "task", "data")))
            store.show(experiment, Record("", name, identity, points, {}, live=cell["live"]))
