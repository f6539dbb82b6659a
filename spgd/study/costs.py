"""What an optimizer's steps cost, with a forward pass counted like a gradient."""

from typing import Any


def evaluations(steps: Any, arguments: dict[str, Any]) -> Any:
    """How many it has made after that many steps, which may be an array."""
    if not {"n_p", "iter_p"} <= arguments.keys():
        return steps
    phases = (steps - 1) // arguments["iter_p"] * (steps > 0)
    return steps + phases * (arguments["n_p"] + 1)
