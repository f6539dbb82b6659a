"""Run the classical solvers of the convex testbed."""

from spgd import paths
from spgd.store.arrays import read_groups, read_json
from spgd.store.results import write_results

job = read_json(paths.PLAN / "solvers.json")

if job["tasks"]:
    from spgd.running.progress import progress_bar
    from spgd.solvers.job import PROVENANCE, solve

    prepared = read_groups(paths.PREPARED / "convex.npz")
    runs = [(task, method) for task in job["tasks"] for method in task["arguments"]]
    with progress_bar("solvers") as report:
        for done, (task, method) in enumerate(runs):
            report(done / len(runs))
            traces = {task["name"]: solve(task, method, job["seeds"], prepared)}
            write_results(paths.RUNS / "solvers" / f"{method}.npz", traces, PROVENANCE)
else:
    print("Nothing to solve: the convex testbed is off.")
    write_results(paths.RUNS / "solvers" / "none.npz", {}, {})
