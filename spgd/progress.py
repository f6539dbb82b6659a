"""Progress bars, shown only on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with the share of the work that is done."""
    if find_spec("tqdm") is None:  # A bare GPU node may have only torch and numpy.
        yield lambda done: None
        return
    from tqdm import tqdm

    layout = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=1000, bar_format=layout, leave=False, disable=None) as bar:
        yield lambda done: bar.update(int(1000 * done) - bar.n)
