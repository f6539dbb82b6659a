"""Which cells train together.

A stack's width and a seed's place in it affect rounding. So the width follows from the task alone,
the place from the seed alone, and places that no cell needs are filled with copies. A cell's bits
then never depend on which other cells happen to be trained with it.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from spgd.study.cell import Cell

# Sizes count the weights and activations of a step. A core gets through about one in a nanosecond.
WIDTHS = (30, 15, 5, 1)
"""The usual numbers of seeds are multiples of these, and so leave no place empty."""
LARGEST_STACK = 300_000
"""Up to here, much of a step goes on calling PyTorch, so that filling a stack costs little."""
LARGEST_ENSEMBLE = 450_000
"""The same under `vmap`, whose calls cost more."""
MOST_INSTANCES = 15
"""Where each seed has an optimizer, their steps take most of the time, and suit several cores."""


@dataclass(frozen=True)
class Stack:
    cells: list[Cell]
    """They differ only in their seeds and data, and each has a lane of its own."""

    @property
    def first(self) -> Cell:
        return self.cells[0]

    @property
    def lanes(self) -> list[Cell]:
        taken = {cell.lane: cell for cell in self.cells}
        return [taken.get(lane, self.first) for lane in range(self.first.width)]


def width_for(size: int, largest: int = LARGEST_STACK) -> int:
    return next(width for width in WIDTHS if width == 1 or width * size <= largest)


def arrange(cells: Iterable[Cell]) -> list[Stack]:
    """The fewest stacks that hold each cell once."""
    lanes: dict[tuple, dict[int, list[Cell]]] = defaultdict(lambda: defaultdict(list))
    for cell in cells:
        names = (cell.task.testbed, cell.task.name, cell.optimizer.name, cell.variant)
        lanes[*names, cell.method, str(cell.data.shapes)][cell.lane].append(cell)
    return [
        Stack([queue[turn] for queue in queues.values() if turn < len(queue)])
        for queues in lanes.values()
        for turn in range(max(map(len, queues.values())))
    ]
