"""Progress and time left: redrawn in place on a terminal, and now and then as a line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

Report = Callable[[float], None]
"""Takes the share of the work that is done."""

SECONDS_BETWEEN_LINES = 15


@contextmanager
def progress_bar(label: str) -> Iterator[Report]:
    terminal = sys.stdout.isatty()
    started = shown = time.monotonic()

    def report(done: float) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown >= (0.5 if terminal else SECONDS_BETWEEN_LINES):
            shown = now
            left = timedelta(seconds=round((now - started) * (1 - done) / done)) if done else "?"
            line = f"{label}: {done:.0%}, about {left} left"
            print(f"{line}\033[K\r" if terminal else f"{line}\n", end="", flush=True)

    try:
        yield report
    finally:
        print("\033[K" * terminal, end="", flush=True)
