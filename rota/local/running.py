"""Find and stop what `rota up` started, from another process."""

import contextlib
import os
import signal
import time
from collections.abc import Iterator

import psutil
from filelock import FileLock, Timeout

from rota.api.health.roles import RUN_VARIABLE
from rota.local.errors import LocalError
from rota.local.home import Home, RunRecord
from rota.local.supervisor import STOP_GRACE_SECONDS

# `is_up` takes the lock briefly. Waiting this long tells that from a supervisor that holds it.
_LOCK_WAIT_SECONDS = 0.3
_POLL_SECONDS = 0.02


@contextlib.contextmanager
def exclusively(home: Home) -> Iterator[None]:
    """Hold the lock that allows one supervisor for each home. The kernel releases it if the holder dies."""
    lock = FileLock(home.lock_file, mode=0o600)
    try:
        lock.acquire(timeout=_LOCK_WAIT_SECONDS)
    except Timeout:
        raise LocalError(
            f"Rota is already up in {home.folder}; see `rota status`, stop it with `rota down`, "
            "or set another ROTA_HOME."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_up(home: Home) -> bool:
    return home.lock_file.exists() and not _unlocked_within(home, 0)


def processes(run: RunRecord) -> dict[str, psutil.Process]:
    """The child processes of a `rota up` that are still alive, by role."""
    found = {}
    for name, pid in run.processes.items():
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            if process.environ().get(RUN_VARIABLE) == run.id:
                found[name] = process
    return found


def orphans(home: Home) -> set[str]:
    """The roles that still run although their supervisor was killed."""
    run = home.last_run()
    return set(processes(run)) if run and not is_up(home) else set()


def stop(home: Home) -> bool:
    """Stop the supervisor and its children, but no task. False if nothing was running."""
    was_up = is_up(home)
    if was_up:
        supervisor = _supervisor_pid(home)
        with contextlib.suppress(ProcessLookupError):
            os.kill(supervisor, signal.SIGTERM)
            if not _unlocked_within(home, 3 * STOP_GRACE_SECONDS):
                os.kill(supervisor, signal.SIGKILL)
    return stop_leftovers(home) or was_up


def stop_leftovers(home: Home) -> bool:
    """Stop the children of a supervisor that was killed. Kafka goes last, so that the others can flush."""
    run = home.last_run()
    left = processes(run) if run else {}
    _terminate([process for name, process in left.items() if name != "kafka"])
    _terminate([process for name, process in left.items() if name == "kafka"])
    return bool(left)


def _supervisor_pid(home: Home) -> int:
    deadline = time.monotonic() + STOP_GRACE_SECONDS
    while time.monotonic() < deadline:
        # A supervisor that has only just taken the lock may not have written its pid yet.
        with contextlib.suppress(psutil.Error, OSError, ValueError):
            holder = psutil.Process(int(home.pid_file.read_text()))
            if any(os.path.samefile(file.path, home.lock_file) for file in holder.open_files()):
                return holder.pid
        time.sleep(_POLL_SECONDS)
    raise LocalError(f"{home.lock_file} is held by a process that is not yours; run this as its owner.")


def _unlocked_within(home: Home, timeout_s: float) -> bool:
    try:
        with FileLock(home.lock_file, mode=0o600).acquire(timeout=timeout_s, poll_interval=_POLL_SECONDS):
            return True
    except Timeout:
        return False


def _terminate(targets: list[psutil.Process]) -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        for target in targets:
            with contextlib.suppress(psutil.NoSuchProcess):
                target.send_signal(number)
        deadline = time.monotonic() + STOP_GRACE_SECONDS
        while (
            targets := [target for target in targets if _is_alive(target)]
        ) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    """Whether a process still runs. A zombie does not count, since in a container it may never be reaped."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
