"""Importing torch once for each run of DVC, rather than once for each of its training stages.

The imports take two seconds, and most stages train for less. So the first stage leaves behind a
copy of itself that has done them, and later stages ask that copy to fork. It has loaded no
training code, takes requests only from its own user, and ends when DVC does.
"""

import json
import os
import select
import signal
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from spgd.running.workers import end_with_parent
from spgd.stages.companions import (
    STANDARD_FILES,
    address,
    adopt_files,
    fork_companion,
    new_socket,
    under_dvc,
)

_LARGEST_REQUEST = 2**17


def start_warm(import_libraries: Callable[[], bool]) -> None:
    """Return in a process with this one's arguments and files that has imported the libraries.

    Call it before any other work. `import_libraries` says whether forking is safe afterwards.
    """
    if not under_dvc():
        return
    with new_socket() as server:
        if server.connect_ex(address(sys.argv[0])) == 0 and _is_own_user(server):
            _hand_over(server)
    if import_libraries():
        _leave_server()


def _is_own_user(connection: socket.socket) -> bool:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return struct.unpack("iII", credentials)[1] == os.getuid()


def _hand_over(server: socket.socket) -> None:
    request = json.dumps([sys.argv, os.environ["DVC_STAGE"]])
    socket.send_fds(server, [request.encode()], STANDARD_FILES)
    _on_stop_signals(lambda number, frame: server.send(bytes([number])))
    status = int(server.recv(16) or 1)
    sys.exit(status if status >= 0 else 128 - status)


def _leave_server() -> None:
    """Returns here, and again in a new process for each later stage."""
    with new_socket() as listener:
        if (dvc_ends := fork_companion(sys.argv[0], listener)) is None:
            return
        _on_stop_signals(signal.SIG_IGN)
        while dvc_ends not in select.select([listener.fileno(), dvc_ends], [], [])[0]:
            with listener.accept()[0] as stage:
                if _is_own_user(stage) and _fork_for(stage):
                    return
    os._exit(0)


def _fork_for(stage: socket.socket) -> bool:
    """True in the new process. False in the server, once that process has ended."""
    request, files, *_ = socket.recv_fds(stage, _LARGEST_REQUEST, len(STANDARD_FILES))
    if not (worker := os.fork()):
        end_with_parent()
        _on_stop_signals(signal.SIG_DFL)
        sys.argv, os.environ["DVC_STAGE"] = json.loads(request)
        adopt_files(files)
        return True
    worker_ends = os.pidfd_open(worker)
    while worker_ends not in select.select([stage.fileno(), worker_ends], [], [])[0]:
        # The stage that it stands in for passes a signal on, or has been killed.
        os.kill(worker, next(iter(stage.recv(1)), signal.SIGKILL))
    status = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    for file in (worker_ends, *files):
        os.close(file)
    with suppress(BrokenPipeError):
        stage.send(str(status).encode())
    return False


def _on_stop_signals(handler: Any) -> None:
    for number in (signal.SIGTERM, signal.SIGUSR2):
        signal.signal(number, handler)
