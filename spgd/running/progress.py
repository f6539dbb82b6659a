"""Progress: a bar on a terminal, or a line in a file for `spgd launch` to show."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

Report = Callable[[float], None]


@contextmanager
def progress_bar(label: str, file: Path | None = None) -> Iterator[Report]:
    """Yield a function to call with the share of the work that is done."""
    if file:
        yield _into(file, label)
    elif find_spec("tqdm") is None:  # A bare GPU node may have only torch and numpy.
        yield lambda done: None
    else:
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}<{remaining}"
        with tqdm(desc=label, total=1000, bar_format=layout, leave=False, disable=None) as bar:
            yield lambda done: bar.update(int(1000 * done) - bar.n)


def _into(file: Path, label: str) -> Report:
    written = 0.0

    def report(done: float) -> None:
        nonlocal written
        if time.monotonic() - written > 1:
            written = time.monotonic()
            with suppress(OSError):
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(f"{label} {done:.0%}", encoding="utf-8")

    return report
