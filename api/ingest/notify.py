"""Wake the tasks that wait for a change, at no cost when there are none."""

import asyncio
import time
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


class Signals:
    """Wake-ups by key. A signal that fires while its subscriber is busy is not missed: the event stays set."""

    def __init__(self) -> None:
        self._events: dict[Hashable, set[asyncio.Event]] = {}

    def __bool__(self) -> bool:
        return bool(self._events)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._events

    def fire(self, key: Hashable) -> None:
        for event in self._events.get(key, ()):
            event.set()

    @contextmanager
    def watch(self, *keys: Hashable) -> Iterator[asyncio.Event]:
        event = asyncio.Event()
        for key in keys:
            self._events.setdefault(key, set()).add(event)
        try:
            yield event
        finally:
            self._forget(keys, event)

    def _forget(self, keys: Iterable[Hashable], event: asyncio.Event) -> None:
        for key in keys:
            self._events[key].discard(event)
            if not self._events[key]:
                del self._events[key]


async def changed(event: asyncio.Event, timeout_s: float | None = None) -> bool:
    """Wait for the event and clear it. Returns False if the timeout came first."""
    if timeout_s is None:
        await event.wait()
    else:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_s):
                await event.wait()
    fired = event.is_set()
    event.clear()
    return fired


@contextmanager
def subscribed(listeners: list[T], listener: T) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


class CooperativeYield:
    """Keeps a long task from blocking the event loop. Await `share` between steps; it yields every 5 ms."""

    SECONDS = 0.005

    def __init__(self) -> None:
        self._ends_at = time.monotonic() + self.SECONDS

    async def share(self) -> None:
        if time.monotonic() > self._ends_at:
            await asyncio.sleep(0)
            self._ends_at = time.monotonic() + self.SECONDS


ANY_FACT = "fact"
STOPPING = "stopping"


def facts_of(experiment: int) -> Hashable:
    return ("facts", experiment)


def token(token_id: str) -> Hashable:
    return ("token", token_id)
