"""Connect to a state folder's keeper, starting one if there is none."""

import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import rota
from rota.agents.errors import AgentError
from rota.agents.keeper import family, wire

PRIVATE = "private"
"""The subfolder of a state folder that only the agent's account may read."""
SHIMS = "shims"
"""The subfolder of `PRIVATE` that holds the sockets of shims."""

START_TIMEOUT_SECONDS = 60.0
_POLL_SECONDS = 0.01


def connect(state_folder: Path) -> socket.socket:
    folder = state_folder / PRIVATE
    try:
        return _dial(folder)
    except (FileNotFoundError, ConnectionRefusedError):
        _start(folder)
        return _dial(folder)


def keeper_pid(state_folder: Path) -> int | None:
    with contextlib.suppress(FileNotFoundError), (state_folder / PRIVATE / wire.LOCK).open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return int(lock.read() or 0) or None
    return None


def end_keeper(state_folder: Path) -> None:
    """End a keeper and every task of its folder. The next agent reports them lost."""
    if pid := keeper_pid(state_folder):
        family.send(pid, signal.SIGTERM)
        family.send(pid, signal.SIGCONT)
        deadline = time.monotonic() + START_TIMEOUT_SECONDS
        while keeper_pid(state_folder) == pid and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    # The shims of `rota exec` exit when their sockets are gone.
    shutil.rmtree(state_folder / PRIVATE / SHIMS, ignore_errors=True)
    tasks = family.rank_ids_of(str(state_folder.resolve()))
    for rank_ids in (tasks, range(family.exec_rank_id(tasks[0]), family.exec_rank_id(tasks[-1]) + 1)):
        family.kill_all(rank_ids, START_TIMEOUT_SECONDS, keeper_pid(state_folder))


def _dial(folder: Path) -> socket.socket:
    with contextlib.ExitStack() as cleanup:
        handle = os.open(folder, os.O_PATH)  # the folder's own path may exceed the limit on socket addresses
        cleanup.callback(os.close, handle)
        connection = cleanup.enter_context(socket.socket(socket.AF_UNIX))
        connection.connect(f"/proc/self/fd/{handle}/{wire.SOCKET}")
        return socket.socket(fileno=connection.detach())


def _start(folder: Path) -> None:
    with (folder / "keeper.log").open("ab") as errors:
        try:
            subprocess.run(
                [sys.executable, "-S", "-m", "rota.agents.keeper", str(folder)],
                env={"PYTHONPATH": str(Path(rota.__file__).parent.parent), "PYTHONUTF8": "1"},
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=errors,
                stderr=errors,
                start_new_session=True,
                timeout=START_TIMEOUT_SECONDS,
                check=True,
            )
        except subprocess.SubprocessError:
            raise AgentError(f"The keeper did not start; see {errors.name}.") from None
