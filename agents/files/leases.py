"""Shared and exclusive locks by name, which keep a deletion and a job's hooks out of the same files.

A rank is in the state store before its hooks run, and they hold a shared lease. A deletion takes the exclusive lease,
and only then looks for ranks in the state store. So it either sees the rank, or ends before the rank's hooks begin.
"""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


def experiment_lease(experiment: int | str) -> str:
    return f"experiment {experiment}"


def environments_lease(uid: int | str) -> str:
    return f"environments {uid}"


class Leases:
    """The leases of one node. Any thread may take one."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._shared: Counter[str] = Counter()
        self._exclusive: set[str] = set()

    @contextmanager
    def shared(self, name: str, timeout_s: float | None = None) -> Iterator[bool]:
        """Gives False, and holds nothing, if another has the exclusive lease for longer than `timeout_s`."""
        with self._changed:
            is_held = self._changed.wait_for(lambda: name not in self._exclusive, timeout_s)
            if is_held:
                self._shared[name] += 1
        try:
            yield is_held
        finally:
            if is_held:
                with self._changed:
                    self._shared[name] -= 1
                    if not self._shared[name]:
                        del self._shared[name]
                        self._changed.notify_all()

    @contextmanager
    def exclusive(self, name: str, timeout_s: float | None = 0.0) -> Iterator[bool]:
        """Gives False, and holds nothing, if others have the lease for longer than `timeout_s`."""
        with self._changed:
            is_held = self._changed.wait_for(
                lambda: name not in self._exclusive and name not in self._shared, timeout_s
            )
            if is_held:
                self._exclusive.add(name)
        try:
            yield is_held
        finally:
            if is_held:
                with self._changed:
                    self._exclusive.remove(name)
                    self._changed.notify_all()
