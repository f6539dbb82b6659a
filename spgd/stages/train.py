"""Train one job of the plan: `python -m spgd.stages.train moons spgd`, or `… images spgd 0`.

With `--ahead`, as `spgd launch` runs it, the result waits beside the checkpoints. When DVC then
runs the stage with the same settings, data and code, it only has to be put in place.
"""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from spgd.errors import UserError
from spgd.stages.warm import start_warm
from spgd.store.files import atomic_write
from spgd.unfinished import STOPPED, Unfinished


def find_work() -> Unfinished:
    return Unfinished([argument for argument in sys.argv[1:] if argument != "--ahead"])


def import_libraries() -> bool:
    import torch
    import torchvision  # noqa: F401  With it come the parts of torch that an optimizer loads.

    # CUDA fails in a fork of a process that has touched it, which any import might have done.
    return torch.cuda.device_count() == 0


@contextmanager
def live_curves(folder: Path, after: float) -> Iterator[None]:
    """In a process of its own, since training must work without MLflow and never wait for it."""
    command, followers = [sys.executable, "-m", "spgd.stages.follow", str(folder)], []
    start = partial(subprocess.Popen, stdin=subprocess.PIPE, env=os.environ | {"DVC_STAGE": ""})
    timer = threading.Timer(after, lambda: followers.append(start(command)))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        for follower in followers:
            follower.kill()
            follower.communicate()


def train(work: Unfinished, ahead: bool) -> None:
    from spgd.running.progress import progress_bar
    from spgd.store.arrays import read_groups
    from spgd.store.results import write_results
    from spgd.training.checkpoints import Checkpoints, Stopped
    from spgd.training.stage import run_stage

    def progress(part: str) -> AbstractContextManager[Callable[[float], None]]:
        return progress_bar(f"{work.stage}, {part}", work.progress if ahead else None)

    checkpoints, prepared = Checkpoints(work), read_groups(work.prepared)
    checkpoints.stop_on_signals()
    tracked = not ahead and find_spec("mlflow")
    try:
        with live_curves(work.folder, checkpoints.interval) if tracked else nullcontext():
            trained = run_stage(work.job, prepared, progress, checkpoints=checkpoints)
    except Stopped:
        print(f"{work.stage} has stopped, and will go on from its checkpoints.", file=sys.stderr)
        sys.exit(STOPPED)
    if work.current_key() != work.key:
        raise UserError(
            f"the code, data or settings of {work.stage} changed while it ran; run it again"
        )
    write_results(work.result if ahead else work.output, *trained)


def adopt(work: Unfinished) -> bool:
    """Put a result that was trained ahead in place, if there is one."""
    with suppress(FileNotFoundError), work.result.open("rb") as result:
        with atomic_write(work.output) as draft, draft.open("wb") as copy:
            shutil.copyfileobj(result, copy)
        return True
    return False


work = find_work()
if not work.job["tasks"]:
    from spgd.store.results import write_results

    print(f"Nothing to train: {work.testbed} does not use this optimizer.")
    write_results(work.output, {}, {})
elif "--ahead" in sys.argv:
    train(work, ahead=True)
else:
    if not adopt(work):
        start_warm(import_libraries)
        # It may now be another stage's process, with that one's arguments.
        train(work := find_work(), ahead=False)
    work.clear()
