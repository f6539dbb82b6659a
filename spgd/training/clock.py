"""The time that a cell is charged for."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """While n cells share this process's device, it runs at 1/n of the speed."""

    def __init__(self) -> None:
        self.source = time.perf_counter
        self.speed, self.reading, self.read_at = 1.0, 0.0, self.source()

    def count_cpu_time(self) -> None:
        """For a process with one thread, so that the machine's other load does not count."""
        self.source, self.read_at = time.process_time, time.process_time()

    def now(self) -> float:
        before, self.read_at = self.read_at, self.source()
        self.reading += self.speed * (self.read_at - before)
        return self.reading

    def set_speed(self, speed: float) -> None:
        self.now()
        self.speed = speed

    @contextmanager
    def paused(self) -> Iterator[None]:
        speed = self.speed
        self.set_speed(0)
        try:
            yield
        finally:
            self.set_speed(speed)


clock = Clock()
