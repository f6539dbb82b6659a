"""Errors that reach users as one line rather than a traceback."""

import errno
import sys
import traceback
from collections.abc import Iterator
from functools import cache
from pathlib import Path


class UserError(Exception):
    """Something the user can put right. The message names the cause in one line."""


class Stopped(Exception):
    """Training was asked to stop, and has saved what it could."""


def one_line(error: BaseException) -> str | None:
    """The whole story, for an error that needs no traceback."""
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"no room for {error.filename or 'an output'} ({error.strerror}); free some space and "
            "run it again, which loses nothing that was saved"
        )
    return str(error) if isinstance(error, UserError) else None


def explain(error: BaseException) -> str:
    """Any error in one line, with the place in the user's own code if it came from there."""
    own = own_frames(error)
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}{place}"


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and all that it was raised from or while handling."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


@cache
def say_once(line: str) -> None:
    """For what went wrong without stopping the run."""
    print(line, file=sys.stderr, flush=True)


def own_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [f for f in frames if not any(x in f.filename for x in ("/lib/", "/spgd/", "<frozen"))]
