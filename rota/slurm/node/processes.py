"""The batch script and the steps' tasks on this node, recorded as files so that other processes can signal them.

Run as a program, it sends a signal for scancel: `processes NAME AUDIENCE [STEP]`.
"""

import os
import signal
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

from rota.slurm.node.job import own_folder

SCRIPT = "batch"
"""The name of the step that is the batch script."""


def spawn(step: str, command: Sequence[str], env: Mapping[str, str], streams: Sequence[int]) -> int:
    """Start and record a process, in a process group of its own. It exits with the error number if it cannot run."""
    if pid := os.fork():
        os.close(os.open(_record(step, pid), os.O_CREAT, 0o600))
        _ignoring_exit(os.setpgid, pid, pid)  # the child does so too, and either may come first
        return pid
    try:
        os.setpgid(0, 0)
        for target, descriptor in enumerate(streams):
            os.dup2(descriptor, target)
        execute(command, env)
    finally:
        os._exit(1)


def execute(command: Sequence[str], env: Mapping[str, str]) -> None:
    """Replace this process, with the default action for every signal."""
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(command[0], list(command), {**env, "SLURM_TASK_PID": str(os.getpid())})
    except OSError as error:
        os.write(2, os.fsencode(f"slurmstepd: error: execve(): {command[0]}: {error.strerror}\n"))
        os._exit(error.errno or 1)


def forget(step: str, pid: int) -> None:
    os.unlink(_record(step, pid))


def tasks(step: str | None = None) -> list[int]:
    """The process ids of one step, or by default of all steps but the script."""
    records = (name.split(".") for name in os.listdir(own_folder()) if name.startswith("process."))
    chosen = [int(pid) for _, its, pid in records if (its == step if step else its != SCRIPT)]
    return [pid for pid in chosen if os.path.exists(f"/proc/{pid}")]


def send(pids: Iterable[int], number: int, *, to_children: bool = True) -> None:
    for pid in pids:
        _ignoring_exit(os.killpg if to_children else os.kill, pid, number)


def terminate(pids: Iterable[int]) -> None:
    """Send TERM, at most once to each. When a job stops, both its supervisor and srun pass the signal on."""
    for pid in pids:
        try:
            os.close(os.open(f"{own_folder()}/terminated.{pid}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            continue
        send([pid], signal.SIGTERM)


def deliver(number: int, audience: str, step: str | None = None) -> None:
    """Signal the `steps`, only the `shell` of the batch script, or `all`: both, and the script's commands."""
    if audience != "steps":
        send(tasks(SCRIPT), number, to_children=audience == "all")
    if audience != "shell":
        send(tasks(step), number)


def _record(step: str, pid: int) -> str:
    return f"{own_folder()}/process.{step}.{pid}"


def _ignoring_exit(call: Callable[[int, int], None], pid: int, argument: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        call(pid, argument)


if __name__ == "__main__":
    deliver(signal.Signals[f"SIG{sys.argv[1]}"], *sys.argv[2:])
