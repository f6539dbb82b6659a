"""What a cluster's job runs: `python -m spgd.running.node BATCH` trains a file of stacks."""

import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spgd.project.stage import run_stage
from spgd.running.local import Local, cost
from spgd.store.files import write_bytes, write_text
from spgd.training.stacks import Stack


@dataclass(frozen=True)
class Batch:
    """The stacks of one job, and the files through which it says how far it has got."""

    path: Path

    def write(self, stacks: list[Stack]) -> None:
        write_bytes(self.path, pickle.dumps(stacks))

    def train(self) -> None:
        """A job that was requeued passes over the stacks that it has finished."""
        stacks, finished = pickle.loads(self.path.read_bytes()), self.finished()
        left = [stack for stack in stacks if stack.first.key not in finished]
        share_left = sum(map(cost, left)) / sum(map(cost, stacks))
        written = None

        def report(done: float) -> None:
            nonlocal written
            if (text := f"{1 - share_left * (1 - done):.3f}") != written:
                with suppress(OSError):
                    write_text(self.path.with_suffix(".progress"), written := text)

        for stack in Local().train(left, report) if left else ():
            with self.path.with_suffix(".finished").open("a", encoding="utf-8") as file:
                print(stack.first.key, file=file)

    def finished(self) -> set[str]:
        """The key of each finished stack's first cell."""
        return set(self._read(".finished").split())

    def progress(self) -> float:
        return float(self._read(".progress") or 0)

    def _read(self, suffix: str) -> str:
        with suppress(OSError):
            return self.path.with_suffix(suffix).read_text(encoding="utf-8")
        return ""


if __name__ == "__main__":
    run_stage(Batch(Path(sys.argv[1])).train)
