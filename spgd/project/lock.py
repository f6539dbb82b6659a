"""DVC rewrites dvc.lock in place, and a kill can leave a file that stops every later command."""

import os
import select
import sys
from contextlib import suppress
from pathlib import Path

LOCK, SET_ASIDE, HELD = Path("dvc.lock"), Path(".dvc/tmp/damaged.lock"), Path(".dvc/tmp/rwlock")


def set_aside_if_damaged() -> bool:
    """No training is lost by that, since the store has every cell."""
    with suppress(FileNotFoundError):
        if not HELD.stat().st_size:
            HELD.unlink()
    with suppress(FileNotFoundError):
        # Cut after any other line, it is valid, and only lacks the stages that would follow.
        if not (text := LOCK.read_bytes()).endswith(b"\n") or text.rstrip().endswith(b":"):
            SET_ASIDE.parent.mkdir(parents=True, exist_ok=True)
            LOCK.replace(SET_ASIDE)
            return True
    return False


def guard_lock_file() -> None:
    """Under DVC on Linux, leave a process behind that looks at the file the moment DVC ends."""
    if sys.platform != "linux" or not os.environ.get("DVC_STAGE"):
        return
    try:
        dvc_ends = os.pidfd_open(_dvc_process())
    except (OSError, AttributeError):  # This kernel or Python cannot.
        return
    if not os.fork():
        try:
            os.setsid()  # Or it would be killed along with DVC.
            for stream in range(3):  # Whoever reads DVC's output would wait for this process too.
                os.dup2(os.open(os.devnull, os.O_RDWR), stream)
            select.select([dvc_ends], [], [])
            set_aside_if_damaged()
        finally:
            os._exit(0)


def _dvc_process() -> int:
    """The parent, or the grandparent if the shell that DVC started is still in between."""
    parent = Path(f"/proc/{os.getppid()}")
    if b"-c" in (parent / "cmdline").read_bytes().split(b"\0"):
        return int((parent / "stat").read_bytes().rpartition(b")")[2].split()[1])
    return os.getppid()
