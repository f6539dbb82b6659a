"""The plan for the classical solvers, which run beside the convex testbed's optimizers."""

from typing import Any

from spgd.testbeds import convex


def solver_job(testbed: convex.Settings) -> dict[str, Any]:
    solvers, ridge = testbed.solvers, testbed.ridge
    whole, part = testbed.samples, min(solvers.batch_size, testbed.samples)
    logistic = {
        "setup": {"ridge": ridge, "start": testbed.start, "epochs": solvers.epochs},
        "arguments": {
            "descent": {"step": solvers.step, "batch_size": whole},
            "descent-minibatch": {"step": solvers.step, "batch_size": part},
            "newton": {"batch_size": whole},
            "newton-minibatch": {"batch_size": part},
        },
    }
    svm = {
        "setup": {"ridge": ridge, "iterations": solvers.svm_iterations},
        "arguments": {"projected-gradient": {"step": solvers.step}},
    }
    tasks: dict[str, dict[str, Any]] = {"logistic": logistic, "svm": svm}
    return {
        "seeds": testbed.seeds,
        "tasks": [{"name": name, "data": name} | task for name, task in tasks.items()],
    }


def describe_solvers(testbed: convex.Settings) -> dict[str, Any]:
    """To the stages after training, the solvers are one more testbed."""
    tasks = solver_job(testbed)["tasks"]
    return {
        "problem": None,
        "compared": ["final_loss", "train_accuracy"],
        "higher_is_better": ["train_accuracy"],
        "descriptions": {},
        "starts_on_plateau": False,
        "settings": {"seeds": testbed.seeds, "eps": testbed.eps},
        "stages": {method: [f"solvers/{method}"] for task in tasks for method in task["arguments"]},
        "tasks": tasks,
    }
