"""What every stage's process does around its work."""

import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path

from spgd.errors import Stopped, one_line
from spgd.running.process import tune_process
from spgd.store.code import edited_folders
from spgd.store.sources import changed_meanwhile

STOPPED = 75
"""The exit status of a stage that was told to stop, and can go on from where it did."""


def run_stage(main: Callable[[], object]) -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    tune_process()
    script = Path(sys.argv[0])
    before = script.read_bytes()
    try:
        main()
        if script.read_bytes() != before:
            raise changed_meanwhile(script.name)
        if os.environ.get("DVC_STAGE"):
            _confirm_code()
    except (Stopped, KeyboardInterrupt):
        print("Stopped. Finished cells and checkpoints are kept.", file=sys.stderr)
        sys.exit(STOPPED)
    except Exception as error:
        if not (line := one_line(error)):
            raise
        sys.exit("\n".join(f"error: {each}" for each in line.splitlines()))
    gc.freeze()  # Or Python would search all of torch for garbage on its way out.


def _confirm_code() -> None:
    """DVC is about to record this stage against the code that the `check` stage saw."""
    used = {name.split(".")[1] for name in sys.modules if name.startswith("spgd.")}
    for folder in (folder for folder in edited_folders() if folder.parts[0] in used):
        raise changed_meanwhile(f"spgd/{folder.as_posix()}")
