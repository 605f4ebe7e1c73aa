"""The CPU and memory of a tree of processes.

This reads `/proc` itself: one `stat` file gives all that is needed of a process.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_SHORTEST_SPAN_SECONDS = 0.1
"""CPU time comes in ticks of 10 ms, so a rate over less than this is noise."""
_SHARING_COST_RATIO = 0.002
"""The share of a core that may go to measuring one rank's shared pages, as long as its size is stable."""
_SHARING_CACHE_SECONDS = 6.0
_STABLE_SIZE_RATIO = 0.02


class Process(NamedTuple):
    """One process's parent, CPU time and memory, from `/proc/PID/stat`."""

    parent: int
    started: float
    """The start time, in seconds since boot. It tells a process from a later one with the same pid."""
    cpu_seconds: float
    """The CPU time of the process, and of the children that it has waited for."""
    resident_bytes: int


class ResourceUse(NamedTuple):
    """A rank's CPU and memory use at one sample. None where it is unknown."""

    cpu_cores: float | None
    memory_bytes: int | None


def read_process(pid: int) -> Process | None:
    fields = _read(f"/proc/{pid}/stat").rpartition(b") ")[2].split()
    if len(fields) < 22:
        return None
    return Process(
        parent=int(fields[1]),
        started=int(fields[19]) / _TICKS_PER_SECOND,
        cpu_seconds=sum(map(int, fields[11:15])) / _TICKS_PER_SECOND,
        resident_bytes=int(fields[21]) * _PAGE_BYTES,
    )


class ProcessTree:
    """Tracks one rank's processes between samples, to compute their CPU rate, CPU total and memory."""

    def __init__(self) -> None:
        self.members: dict[int, Process] = {}
        self.cpu_seconds = 0.0
        self._read_at: float | None = None
        self._shared_bytes = 0
        self._shared_for: dict[int, Process] = {}
        self._shared_until = 0.0

    def read(self, pids: Iterable[int]) -> ResourceUse:
        now = time.clock_gettime(time.CLOCK_BOOTTIME)
        before, self.members = self.members, {pid: found for pid in pids if (found := read_process(pid))}
        if not self.members:
            return ResourceUse(None, None)
        spent = _spent(before, self.members)
        self.cpu_seconds += spent
        span = now - (self._read_at or min(process.started for process in self.members.values()))
        self._read_at = now
        cores = round(spent / span, 3) if span >= _SHORTEST_SPAN_SECONDS else None
        return ResourceUse(cores, self._memory_bytes(now))

    def _memory_bytes(self, now: float) -> int:
        """Resident memory, with each page that several processes share counted once."""
        resident = sum(process.resident_bytes for process in self.members.values())
        if len(self.members) == 1:
            return resident
        if now >= self._shared_until or not _same_sizes(self._shared_for, self.members):
            # Measuring shared pages walks every page table, so the result is cached while the sizes are stable.
            began = time.thread_time()
            self._shared_bytes = resident - sum(_share_bytes(*member) for member in self.members.items())
            lasts = max(_SHARING_CACHE_SECONDS, (time.thread_time() - began) / _SHARING_COST_RATIO)
            self._shared_for, self._shared_until = self.members, now + lasts
        return max(0, resident - self._shared_bytes)


def _spent(before: dict[int, Process], after: dict[int, Process]) -> float:
    """The CPU time spent between two readings."""
    stayed = {
        pid for pid, process in after.items() if pid in before and before[pid].started == process.started
    }
    spent = sum(process.cpu_seconds for process in after.values())
    for pid, process in before.items():
        # An exited process's CPU time is now included in that of the ancestor which waited for it.
        if pid in stayed or _has_ancestor(pid, stayed, before):
            spent -= process.cpu_seconds
    return max(0.0, spent)


def _has_ancestor(pid: int, among: set[int], processes: dict[int, Process]) -> bool:
    for _ in processes:
        pid = processes[pid].parent
        if pid in among or pid not in processes:
            break
    return pid in among


def _same_sizes(before: dict[int, Process], after: dict[int, Process]) -> bool:
    return before.keys() == after.keys() and all(
        abs(process.resident_bytes - before[pid].resident_bytes)
        <= _STABLE_SIZE_RATIO * process.resident_bytes
        for pid, process in after.items()
    )


def _share_bytes(pid: int, process: Process) -> int:
    """A process's proportional set size, or its resident size where that cannot be read."""
    words = _read(f"/proc/{pid}/smaps_rollup").partition(b"\nPss:")[2].split(maxsplit=1)
    if words:
        return int(words[0]) * 1024
    # A process that has just exited counts as 0, or a forked child would count its parent's pages a second time.
    still = read_process(pid)
    return min(process.resident_bytes, still.resident_bytes) if still else 0


def _read(path: str) -> bytes:
    """A file of /proc, or empty if its process has exited."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, 4096)
        finally:
            os.close(descriptor)
    except OSError:
        return b""
