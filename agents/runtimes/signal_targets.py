"""Which of a task's processes get the warning signal, a user's signal, or the stop signal under `stop_target: main`.

The agent signals them itself, so that this also holds beside a keeper of an earlier release. In a container,
the scripts of `inside` apply the same rules.
"""

import os
import signal
import time
from typing import Literal, NamedTuple

from rota.agents.keeper import family
from rota.agents.keeper.family import Process
from rota.schemas.spec.inline_code import SHELLS

FLUSH_SECONDS = 1.0
"""The delay from the main process's exit to the KILL of the others, in which a `tee` can write its last lines."""
_POLL_SECONDS = 0.1
_STOPPING_SECONDS = 0.5
_ENDING_SIGNALS = ("HUP", "INT", "QUIT", "TERM", "KILL")

Audience = Literal["handlers", "group", "all"]
"""Who gets a user's signal. `handlers` falls back to the task's process group if no process handles the signal."""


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
    found = [process for process in members(rank_id) if _dispositions(process.pid).handles(number)]
    return [process.pid for process in [each for each in found if each.group == root] or found]


def audience(name: str, all_processes: bool) -> Audience:
    """A signal that is meant to end a program goes to the whole group, as from a terminal. Others spare its helpers."""
    return "all" if all_processes else "group" if name in _ENDING_SIGNALS else "handlers"


def recipients(rank_id: int, root: int | None, number: int, to: Audience, *, root_is_shim: bool) -> list[int]:
    """The processes that get a user's signal. Under a shim, all the task's processes count as its group."""
    found = [each for each in members(rank_id) if not (root_is_shim and each.pid == root)]
    group = [each.pid for each in found if to == "all" or root_is_shim or each.group == root]
    handling = [each.pid for each in found if to == "handlers" and _dispositions(each.pid).handles(number)]
    return [pid for pid in handling if pid in group] or handling or group


def suspend(rank_id: int, stop: bool, sparing: int | None = None) -> None:
    """Stop or continue processes that may include an interactive shell.

    Parents stop first and continue last. A shell that saw its command stop would move it to the background.
    """
    parents = {each.pid: each.parent for each in members(rank_id) if each.pid != sparing}

    def depth(pid: int) -> int:
        steps = 0
        while (pid := parents.get(pid, 0)) and steps < len(parents):
            steps += 1
        return steps

    deadline = time.monotonic() + _STOPPING_SECONDS
    for pid in sorted(parents, key=depth, reverse=not stop):
        family.send(pid, signal.SIGSTOP if stop else signal.SIGCONT)
        # SIGSTOP takes effect when the parent next gets a CPU, and until then its `wait` could report a stopped child.
        while stop and pid in parents.values() and family.is_running(pid) and time.monotonic() < deadline:
            time.sleep(0.001)


def is_shell(pid: int) -> bool:
    return _dispositions(pid).is_shell


def main_processes(rank_id: int, root: int | None, number: int) -> list[int]:
    """The main process and the shells that wait for it, or nothing if none handles or ignores the signal.

    The main process is the task's first. A shell does not forward signals, so its foreground commands count
    instead, or its background ones if it only waits for those and has no trap. The shell gets the signal too,
    or it would go on to its next command.
    """
    found = members(rank_id)

    def search(pid: int) -> list[int]:
        own = _dispositions(pid)
        if not own.is_shell:
            return [pid] if own.handles(number) or own.ignores(number) else []
        children = [process.pid for process in found if process.parent == pid]
        foreground = [child for child in children if not _dispositions(child).in_background]
        commands = foreground if foreground or own.handles(number) else children
        targets = [target for child in commands for target in search(child)]
        return [pid, *targets] if targets or own.handles(number) else []

    return search(root) if root in [process.pid for process in found] else []


def kill_rest_after(rank_id: int, main: list[int], grace_seconds: float) -> None:
    """Once the main processes have exited, kill the rest, so that resources are free before the grace period ends."""
    deadline = time.monotonic() + grace_seconds
    while any(map(family.is_alive, main)):
        if time.monotonic() > deadline:
            return
        time.sleep(_POLL_SECONDS)
    time.sleep(FLUSH_SECONDS)
    family.kill_all((rank_id,), FLUSH_SECONDS)


def members(rank_id: int) -> list[Process]:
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
