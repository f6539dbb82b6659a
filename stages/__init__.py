"""One script for each stage of dvc.yaml, run as `python -m stages.<name>` from the project's root.

Run that way, an experiment's temporary copy imports its own code, not the workspace's.
"""

import sys
from types import TracebackType


def _explain(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """Here rather than in spgd, since spgd itself may be the module that is missing."""
    if isinstance(error, ImportError) and str(error.name).startswith("spgd."):
        print("error: stages/ is from another release of spgd; run `spgd init .`", file=sys.stderr)
    elif isinstance(error, ModuleNotFoundError):
        print(
            f"error: {sys.executable} has no module {error.name}; activate the environment "
            "that spgd is installed in (`source .venv/bin/activate`), or install that module",
            file=sys.stderr,
        )
    else:
        sys.__excepthook__(kind, error, trace)


sys.excepthook = _explain
