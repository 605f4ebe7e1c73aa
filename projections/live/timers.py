"""Timers: what the scheduler must do at a set time, as typed entries of one queue.

A timer is derived from the state, so snapshots leave the queue out and `snapshot.load` rebuilds it.
`rota.scheduler.lifecycle.timers` turns a due timer into a fact, and applying that fact must remove the timer.
"""

from collections.abc import Iterator
from operator import attrgetter

from msgspec import Struct
from sortedcontainers import SortedKeyList

from rota.projections.live.node import Node

SortKey = tuple[float, int, str, int]
"""The due time, and then values that order the timers of one instant the same way in every process."""


class JobDelay(Struct, frozen=True, gc=False):
    """One deferred job is queued again, as at the end of its retry delay."""

    due_at: float
    experiment: int
    group: str
    index: int

    @property
    def sort_key(self) -> SortKey:
        return self.due_at, self.experiment, self.group, self.index


class GroupDeferral(Struct, frozen=True, gc=False):
    """A group that a node could not start yet may be placed again."""

    due_at: float
    experiment: int
    group: str

    @property
    def sort_key(self) -> SortKey:
        return self.due_at, self.experiment, self.group, -1


class MaintenanceStart(Struct, frozen=True, gc=False):
    """A node's maintenance window starts."""

    due_at: float
    node: str

    @property
    def sort_key(self) -> SortKey:
        # Starts come before ends, so that a node takes no work between two windows that touch.
        return self.due_at, -1, self.node, 0


class MaintenanceEnd(Struct, frozen=True, gc=False):
    """A node's maintenance window ends."""

    due_at: float
    node: str
    starts_at: float

    @property
    def sort_key(self) -> SortKey:
        return self.due_at, 0, self.node, round(self.starts_at * 1e6)


Timer = JobDelay | GroupDeferral | MaintenanceStart | MaintenanceEnd


def timers_of(node: Node) -> Iterator[Timer]:
    """The pending timers of a node's maintenance windows."""
    for window in node.windows:
        if not window.started:
            yield MaintenanceStart(window.starts_at, node.name)
        elif window.ends_at is not None:
            yield MaintenanceEnd(window.ends_at, node.name, window.starts_at)


class TimerQueue:
    """The pending timers, earliest first."""

    def __init__(self) -> None:
        self._timers: SortedKeyList[Timer, SortKey] = SortedKeyList(key=attrgetter("sort_key"))

    def __len__(self) -> int:
        return len(self._timers)

    def __iter__(self) -> Iterator[Timer]:
        return iter(self._timers)

    def add(self, timer: Timer) -> None:
        self._timers.add(timer)

    def remove(self, timer: Timer) -> None:
        """Raises `ValueError` if the timer is not pending."""
        self._timers.remove(timer)

    def discard(self, timer: Timer) -> None:
        self._timers.discard(timer)

    @property
    def next_due_at(self) -> float | None:
        return self._timers[0].due_at if self._timers else None

    def first_due(self, now: float) -> Timer | None:
        """The earliest timer, if its time has come. It stays in the queue."""
        return timer if self._timers and (timer := self._timers[0]).due_at <= now else None
