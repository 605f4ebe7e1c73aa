"""Find every process that descends from a rank.

A process can leave its group with `setsid`, its parent with a double fork, and its variables with `env -i`. So
each rank has a number, its rank id, which its tasks carry as their soft limit on file locks: Linux has not
enforced that limit since 2.4, passes it through every fork and exec, and shows it without any privilege. The
rank id also tells a task from an unrelated process that has reused its pid.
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
_EXEC_BIT = 1 << 62
_KILL_PAUSE_SECONDS = 0.01


class Process(NamedTuple):
    """A process, as `/proc/PID/stat` describes it."""

    pid: int
    parent: int
    group: int
    zombie: bool
    stopped: bool


def rank_ids_of(state_folder: str) -> range:
    """The range of rank ids of one state folder. It derives from the path, so it survives a wipe of the folder."""
    family = zlib.crc32(os.fsencode(state_folder)) >> 3 | _FAMILY_BIT
    return range(family << SERIAL_BITS, family + 1 << SERIAL_BITS)


def inner_rank_id(rank_id: int) -> int:
    """The id carried by a rank's processes in a container. It differs so that the keeper does not wait for them."""
    return rank_id & ~(_FAMILY_BIT << SERIAL_BITS)


def exec_rank_id(rank_id: int) -> int:
    """The id carried by the commands of `rota exec`. It differs so that a task's end does not wait for them."""
    return rank_id | _EXEC_BIT


def pids_by_rank_id(
    rank_ids: Container[int], ignoring: int | None = None, foreign: bool = False
) -> dict[int, list[int]]:
    """The pids that carry each of these rank ids.

    Pass the keeper's pid as `ignoring`, since it carries a rank id while it starts a task. Other accounts'
    processes are slower to inspect, so they are included only for root, or with `foreign`.
    """
    foreign = foreign or os.geteuid() == 0
    found: dict[int, list[int]] = {}
    for pid in _pids():
        if pid != ignoring and (rank_id := _rank_id_of(pid, foreign)) in rank_ids:
            found.setdefault(rank_id, []).append(pid)
    return found


def with_descendants(pids: Iterable[int]) -> list[Process]:
    """These processes and all their descendants, including those that lost the rank id, as under sudo."""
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


def is_running(pid: int) -> bool:
    process = _describe(pid)
    return process is not None and not (process.zombie or process.stopped)


def send(pid: int, number: int, kill: Callable[[int, int], None] = os.kill) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        kill(pid, number)


def kill_all(rank_ids: Container[int], timeout_seconds: float, ignoring: int | None = None) -> bool:
    """Kill the processes of these ranks and wait for them to exit. False if some are left at the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        left = with_descendants(pid for pids in pids_by_rank_id(rank_ids, ignoring).values() for pid in pids)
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
    return Process(pid, int(parent), int(group), state == b"Z", state in b"Tt")
