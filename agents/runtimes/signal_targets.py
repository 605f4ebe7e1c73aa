"""Which of a task's processes get the warning signal, and which get the stop signal under `stop_target: main`.

The agent signals them itself, so that this also holds beside a keeper of an earlier release. In a container,
the scripts of `inside` apply the same rules.
"""

import os
import signal
import time
from typing import NamedTuple

from rota.agents.keeper import family
from rota.agents.keeper.family import Process
from rota.schemas.spec.inline_code import SHELLS

FLUSH_SECONDS = 1.0
"""The delay from the main process's exit to the KILL of the others, in which a `tee` can write its last lines."""
_POLL_SECONDS = 0.1


class _Dispositions(NamedTuple):
    """One process's signal masks, in which bit N-1 stands for signal N."""

    handled: int = 0
    ignored: int = 0
    is_shell: bool = False

    def handles(self, number: int) -> bool:
        return bool(self.handled >> number - 1 & 1)

    def ignores(self, number: int) -> bool:
        return bool(self.ignored >> number - 1 & 1)

    @property
    def in_background(self) -> bool:
        """Whether a shell started it as `command &`, which ignores INT and QUIT. bash itself always ignores QUIT."""
        return self.ignores(signal.SIGQUIT) and (self.ignores(signal.SIGINT) or not self.is_shell)


def handlers(rank_id: int, root: int | None, number: int) -> list[int]:
    """The processes of the task's group that handle a signal. If there are none, its other descendants that do."""
    found = [process for process in _members(rank_id) if _dispositions(process.pid).handles(number)]
    return [process.pid for process in [each for each in found if each.group == root] or found]


def main_processes(rank_id: int, root: int | None, number: int) -> list[int]:
    """The main process and the shells that wait for it, or nothing if none handles or ignores the signal.

    The main process is the task's first. A shell does not forward signals, so its foreground commands count
    instead, or its background ones if it only waits for those and has no trap. The shell gets the signal too,
    or it would go on to its next command.
    """
    members = _members(rank_id)

    def search(pid: int) -> list[int]:
        own = _dispositions(pid)
        if not own.is_shell:
            return [pid] if own.handles(number) or own.ignores(number) else []
        children = [process.pid for process in members if process.parent == pid]
        foreground = [child for child in children if not _dispositions(child).in_background]
        commands = foreground if foreground or own.handles(number) else children
        found = [target for child in commands for target in search(child)]
        return [pid, *found] if found or own.handles(number) else []

    return search(root) if root in [process.pid for process in members] else []


def kill_rest_after(rank_id: int, main: list[int], grace_seconds: float) -> None:
    """Once the main processes have exited, kill the rest, so that resources are free before the grace period ends."""
    deadline = time.monotonic() + grace_seconds
    while any(map(family.is_alive, main)):
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)
    time.sleep(FLUSH_SECONDS)
    family.kill_all((rank_id,), FLUSH_SECONDS)


def _members(rank_id: int) -> list[Process]:
    found = family.with_descendants(family.pids_by_rank_id((rank_id,)).get(rank_id, []))
    return [process for process in found if not process.zombie]


def _dispositions(pid: int) -> _Dispositions:
    status = dict(line.partition(b":")[::2] for line in _read(pid, "status").splitlines())
    caught, blocked, ignored = (int(status.get(name, b"0"), 16) for name in (b"SigCgt", b"SigBlk", b"SigIgn"))
    program = os.path.basename(_read(pid, "cmdline").partition(b"\0")[0]).decode(errors="replace")
    if program in SHELLS:  # a shell blocks signals briefly without handling them
        return _Dispositions(caught, ignored, is_shell=True)
    # A program may receive signals through signalfd or sigwait. During sigwait no mask shows which, so assume
    # all.
    waits = b"sigtimedwait" in _read(pid, "wchan")
    return _Dispositions(-1 if waits else caught | blocked, ignored)


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(64 * 1024)
    except OSError:
        return b""
