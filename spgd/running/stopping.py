"""Being asked to stop, by Ctrl-C, a closed terminal, `kill` or Slurm, with time left to save."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR2")
    if hasattr(signal, name)
]


class Stop:
    """A request that a process shares with its workers. A second Ctrl-C does not wait for them."""

    def __init__(self) -> None:
        self.flag = multiprocessing.RawValue("b")
        self.owner = os.getpid()
        self.dvc = os.getppid() if os.environ.get("DVC_STAGE") else None

    @property
    def requested(self) -> bool:
        if self.dvc and os.getpid() == self.owner and os.getppid() != self.dvc:
            self.flag.value = 1  # DVC has been killed, so nobody waits for the result.
        return bool(self.flag.value)

    def listen(self) -> dict[int, Any]:
        """Return the handlers that it replaces. Under `nohup`, a closed terminal stays ignored."""
        heeded = (
            n for n in _SIGNALS if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN
        )
        return {number: signal.signal(number, self._receive) for number in heeded}

    def _receive(self, number: int, frame: object) -> None:
        self.flag.value = 1
        if number == signal.SIGINT and os.getpid() == self.owner:
            signal.signal(number, signal.default_int_handler)


@contextmanager
def stop_requests() -> Iterator[Stop]:
    stop = Stop()
    replaced = stop.listen()
    try:
        yield stop
    finally:
        for number, handler in replaced.items():
            signal.signal(number, handler)
