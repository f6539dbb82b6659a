"""What the steps of RPGD and SPGD cost where nothing has counted it: in a plan, or in format 1."""

from typing import Any


def evaluations(steps: Any, arguments: dict[str, Any]) -> Any:
    """How many it has made after that many steps, which may be an array."""
    if not {"n_p", "iter_p"} <= arguments.keys():
        return steps
    phases = (steps - 1) // arguments["iter_p"] * (steps > 0)
    return steps + phases * (arguments["n_p"] + 1)
