"""The loss on a plane through weight space, with the optimizers' paths on that plane."""

import numpy as np
import torch

from spgd.paths import PREPARED
from spgd.store.arrays import Arrays, read_groups
from spgd.store.loading import resolve
from spgd.study.cell import PlannedTask
from spgd.study.outcome import has_diverged
from spgd.study.plan import PlannedTestbed

# The path of a diverged run is cut this many times the first weights' scale from its start.
RUNAWAY = 30
MAX_ROWS_AT_ONCE = 50_000


def landscapes(testbed: PlannedTestbed, task: PlannedTask) -> dict[str, Arrays]:
    """For each optimizer: grid lines `x` and `y`, the `loss` on them, and its `path`."""
    paths = {run.optimizer: run.traces["path"][0] for run in testbed.runs(task)}
    start = next(iter(paths.values()))[0]
    reach = task.setup.get("box", max(float(np.abs(start).max()), 1))
    diverged = {run.optimizer: has_diverged(next(run.cells())) for run in testbed.runs(task)}
    kept = {
        name: _until_runaway(path, RUNAWAY * reach) if diverged[name] else path
        for name, path in paths.items()
    }
    surface = _Surface(testbed, task)
    if len(start) == 2:
        views = {name: _own_view(surface, path, reach) for name, path in kept.items()}
    else:
        views = _shared_view(surface, kept, start)
    return {name: view | {"diverged": np.array(diverged[name])} for name, view in views.items()}


def principal_plane(displacements: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The top two directions of the displacements, and the share of their energy in each."""
    _, singular, directions = np.linalg.svd(displacements, full_matrices=len(displacements) < 2)
    energy = np.pad(singular.astype(float) ** 2, (0, 1))
    plane = directions[:2]
    # A singular vector's sign is arbitrary; fix it, so that reruns draw the same picture.
    plane = plane * np.where((displacements @ plane.T).sum(axis=0) < 0, -1, 1)[:, None]
    return plane, energy[:2] / (energy.sum() or 1)


def _until_runaway(path: np.ndarray, limit: float) -> np.ndarray:
    near = np.abs(path - path[0]).max(axis=1) <= limit
    return path[np.logical_and.accumulate(near)]


def _own_view(surface: "_Surface", path: np.ndarray, box: float) -> Arrays:
    half_width = 1.08 * max(box, float(np.abs(path).max()))
    line = np.linspace(-half_width, half_width, 241)
    return surface.on_grid(np.zeros(2), np.eye(2), line, line) | {"path": path}


def _shared_view(surface: "_Surface", paths: Arrays, start: np.ndarray) -> dict[str, Arrays]:
    displacements = np.concatenate(list(paths.values())) - start
    plane, share = principal_plane(displacements)
    visited = displacements @ plane.T
    margins = 0.12 * np.ptp(visited, axis=0) + 1e-3
    x, y = np.linspace(visited.min(axis=0) - margins, visited.max(axis=0) + margins, 61).T
    view = surface.on_grid(start, plane, x, y) | {"share": share}
    return {name: view | {"path": (path - start) @ plane.T} for name, path in paths.items()}


class _Surface:
    """Evaluates the first seed's loss at many points, by treating each point as a cell."""

    def __init__(self, testbed: PlannedTestbed, task: PlannedTask) -> None:
        kind, seed = resolve(str(task.problem)), testbed.settings["seeds"][0]
        group = task.prepared.group(seed)
        data = read_groups(PREPARED / f"{task.prepared.file}.npz", [group]).get(group, {})
        self.cells = int(np.clip(MAX_ROWS_AT_ONCE // len(data.get("train_y", [0])), 1, 512))
        cpu = torch.device("cpu")
        self.problem = kind([seed] * self.cells, [data] * self.cells, cpu, **task.setup)

    def on_grid(
        self, origin: np.ndarray, plane: np.ndarray, x: np.ndarray, y: np.ndarray
    ) -> Arrays:
        grid = np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)
        chunks = np.split(grid, range(self.cells, len(grid), self.cells))
        losses = np.concatenate([self._loss(origin + chunk @ plane) for chunk in chunks])
        highest = np.finfo(losses.dtype).max
        return {"x": x, "y": y, "loss": np.fmin(losses, highest).reshape(len(y), len(x))}

    @torch.no_grad()
    def _loss(self, points: np.ndarray) -> np.ndarray:
        self.problem.position[: len(points)] = torch.from_numpy(points)
        return self.problem.objective(None)[0][: len(points)].numpy()
