"""What a testbed of your own is written with. docs/extending.md explains it."""

from spgd.testbeds.core.model_testbed import ModelTestbed
from spgd.testbeds.core.problem import Problem, stack_weights
from spgd.testbeds.core.testbed import Hyperparameters, Task, Testbed

__all__ = ["Hyperparameters", "ModelTestbed", "Problem", "Task", "Testbed", "stack_weights"]
