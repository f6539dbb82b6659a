"""The plan for the classical solvers, which run beside the convex testbed's optimizers."""

from typing import Any

from spgd.study.cell import Optimizer, PlannedTask, Prepared
from spgd.study.plan import PlannedTestbed
from spgd.testbeds import convex

_METHODS = {
    "descent": "logistic:steepest_descent",
    "descent-minibatch": "logistic:steepest_descent",
    "newton": "logistic:newton",
    "newton-minibatch": "logistic:newton",
    "projected-gradient": "svm:projected_gradient",
}


def plan_solvers(testbed: convex.Settings) -> PlannedTestbed:
    """To all later stages, the solvers are one more testbed."""
    solvers, ridge = testbed.solvers, testbed.ridge
    full, mini = testbed.samples, min(solvers.batch_size, testbed.samples)
    logistic = {
        "descent": {"step": solvers.step, "batch_size": full},
        "descent-minibatch": {"step": solvers.step, "batch_size": mini},
        "newton": {"batch_size": full},
        "newton-minibatch": {"batch_size": mini},
    }
    svm = {"projected-gradient": {"step": solvers.step}}
    return PlannedTestbed(
        name="solvers",
        tasks=[
            _task("logistic", logistic, ridge=ridge, start=testbed.start, epochs=solvers.epochs),
            _task("svm", svm, ridge=ridge, iterations=solvers.svm_iterations),
        ],
        methods={n: Optimizer(name=n, path=f"spgd.solvers.{at}") for n, at in _METHODS.items()},
        compared=["final_loss", "train_accuracy"],
        higher_is_better=["train_accuracy"],
        settings={"seeds": testbed.seeds, "eps": testbed.eps},
    )


def _task(name: str, arguments: dict[str, Any], **setup: Any) -> PlannedTask:
    return PlannedTask(
        testbed="solvers",
        name=name,
        data=name,
        prepared=Prepared("convex", "logistic"),
        problem=None,
        trainer="spgd.solvers.trainer:solve_stack",
        setup=setup,
        arguments=arguments,
        device="cpu",
    )
