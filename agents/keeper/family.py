"""Find every process that descends from a rank.

A process group is left by `setsid`, a parent by a double fork, and a variable by `env -i`. So each rank
has a number, its *mark*, which its tasks carry as their soft limit on file locks: Linux has not enforced
that limit since 2.4, hands it down through every fork and exec, and shows it without any privilege.
A mark also tells a task from a stranger that was later given its pid.
"""

import contextlib
import os
import resource
import signal
import time
import zlib
from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

RLIMIT_LOCKS = 10
SERIAL_BITS = 32
_FAMILY_BIT = 1 << 29
_KILL_PAUSE_SECONDS = 0.01


class Process(NamedTuple):
    pid: int
    parent: int
    group: int
    zombie: bool


def rank_ids_of(state_folder: str) -> range:
    """The marks of one state folder. They follow from its path, so a wiped folder still knows its own."""
    family = zlib.crc32(os.fsencode(state_folder)) >> 3 | _FAMILY_BIT
    return range(family << SERIAL_BITS, family + 1 << SERIAL_BITS)


def inner_rank_id(rank_id: int) -> int:
    """For a rank's processes inside a container, which are not the keeper's to wait for."""
    return rank_id & ~(_FAMILY_BIT << SERIAL_BITS)


def census(
    rank_ids: Container[int], ignoring: int | None = None, foreign: bool = False
) -> dict[int, list[int]]:
    """The pids that carry each of these marks. The keeper wears one while it starts a task: ignore it.

    Other accounts' processes cost more to ask, so only root does, or a caller that says `foreign`.
    """
    foreign = foreign or os.geteuid() == 0
    found: dict[int, list[int]] = {}
    for pid in _pids():
        if pid != ignoring and (rank_id := _rank_id_of(pid, foreign)) in rank_ids:
            found.setdefault(rank_id, []).append(pid)
    return found


def with_descendants(pids: Iterable[int]) -> list[Process]:
    """These processes and all below them, which finds those too whose limits were reset, as by sudo."""
    wanted = list(dict.fromkeys(pids))
    if not wanted:
        return []
    processes = {process.pid: process for pid in _pids() if (process := _describe(pid))}
    children: dict[int, list[int]] = {}
    for process in processes.values():
        children.setdefault(process.parent, []).append(process.pid)
    found: dict[int, Process] = {}
    while wanted:
        pid = wanted.pop()
        if pid in processes and pid not in found:
            found[pid] = processes[pid]
            wanted += children.get(pid, [])
    return list(found.values())


def is_alive(pid: int) -> bool:
    process = _describe(pid)
    return process is not None and not process.zombie


def send(pid: int, number: int, kill: Callable[[int, int], None] = os.kill) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        kill(pid, number)


def kill_all(rank_ids: Container[int], timeout_seconds: float, ignoring: int | None = None) -> bool:
    """Kill the processes of these ranks and wait for them to go. False if some are left."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        left = with_descendants(pid for pids in census(rank_ids, ignoring).values() for pid in pids)
        for process in left:
            send(process.pid, signal.SIGKILL)
        if all(process.zombie for process in left):
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(_KILL_PAUSE_SECONDS)


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def _rank_id_of(pid: int, foreign: bool) -> int:
    try:
        return resource.prlimit(pid, RLIMIT_LOCKS)[0]
    except PermissionError:
        return _rank_id_in_proc(pid) if foreign else -1
    except ProcessLookupError:
        return -1


def _rank_id_in_proc(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/limits", "rb") as limits:
            return int(limits.read().partition(b"Max file locks")[2].split()[0])
    except (OSError, ValueError, IndexError):
        return -1


def _describe(pid: int) -> Process | None:
    try:
        with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat:
            state, parent, group = stat.read(1024).rpartition(b")")[2].split()[:3]
    except (OSError, ValueError):
        return None
    return Process(pid, int(parent), int(group), state == b"Z")
