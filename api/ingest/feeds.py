"""Feeds for WebSockets: a snapshot followed by changes, encoded once for all clients with the same query."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, ExitStack
from itertools import islice
from typing import NamedTuple

from rota.api.ingest import notify

KEPT_MESSAGES = 64
KEPT_CHARACTERS = 16 << 20
"""With `KEPT_MESSAGES`, this bounds a feed's buffer of changes. A client that falls further behind is closed."""
MIN_PAUSE_SECONDS = 0.05
PAUSE_FACTOR = 10
"""After building a change, a feed pauses this many times as long, so it uses about a tenth of the CPU at most."""
SEND_SECONDS = 0.0001
"""The pause between a feed's changes is also at least this long for each connected client."""
SEND_CHARACTERS_A_SECOND = 50 << 20
"""And long enough to keep what all its clients are sent below this rate."""
TICK_SECONDS = 1.0


class TooSlow(Exception):
    """A WebSocket client has fallen so far behind that the messages it needs are no longer buffered."""


class _Snapshot(NamedTuple):
    text: str
    changes_before: int
    good_until: float


class Feed(ABC):
    """A snapshot and a stream of changes, shared by all the WebSocket clients that subscribe to it.

    A change holds whole items and not differences, so it is harmless if it repeats what the snapshot had.
    """

    def __init__(self) -> None:
        self.clients: set[asyncio.Event] = set()
        self.touched = asyncio.Event()
        """Subclasses set this event when the data may have changed."""
        self._kept: deque[str] = deque()
        self._kept_characters = 0
        self._count = 0
        self._snapshot: _Snapshot | None = None
        self._running = ExitStack()
        self._publisher: asyncio.Task[None] | None = None

    @abstractmethod
    def listening(self) -> AbstractContextManager[object]:
        """Subscribe to the sources that may change this feed. The context stays open while the feed has clients."""

    @abstractmethod
    def snapshot(self) -> str: ...

    @abstractmethod
    def change(self) -> str | None:
        """The message for what has changed since the last call, or None. Called when `touched`, and each second."""

    async def serve(self, send: Callable[..., Awaitable[None]]) -> None:
        woken = asyncio.Event()
        publisher = self._publisher or self._start()
        self.clients.add(woken)
        try:
            text, sent, _ = self._shared_snapshot()
            await send(text)
            while not publisher.done():
                if (behind := self._count - sent) > len(self._kept):
                    raise TooSlow
                if behind:
                    sent = self._count
                    await send(*islice(self._kept, len(self._kept) - behind, None))
                else:
                    await notify.changed(woken)
            publisher.result()
        finally:
            self.clients.remove(woken)
            if not self.clients:
                self._running.close()

    def _start(self) -> asyncio.Task[None]:
        self._running.enter_context(self.listening())
        self._publisher = asyncio.create_task(self._publish())
        self._publisher.add_done_callback(lambda _: self._wake_clients())
        self._running.callback(self._publisher.cancel)
        return self._publisher

    def _shared_snapshot(self) -> _Snapshot:
        started, kept = time.monotonic(), self._snapshot
        if kept is None or started > kept.good_until or self._count - kept.changes_before > len(self._kept):
            text = self.snapshot()
            kept = self._snapshot = _Snapshot(
                text, self._count, started + PAUSE_FACTOR * (time.monotonic() - started)
            )
        return kept

    async def _publish(self) -> None:
        while True:
            await notify.changed(self.touched, TICK_SECONDS)
            started = time.monotonic()
            if text := self.change():
                self._keep(text)
                pause_s = PAUSE_FACTOR * (time.monotonic() - started)
                self._wake_clients()
                send_s = max(SEND_SECONDS, len(text) / SEND_CHARACTERS_A_SECOND)
                await asyncio.sleep(max(MIN_PAUSE_SECONDS, pause_s, send_s * len(self.clients)))

    def _keep(self, text: str) -> None:
        self._count += 1
        while len(self._kept) >= KEPT_MESSAGES or self._kept_characters > KEPT_CHARACTERS:
            self._kept_characters -= len(self._kept.popleft())
        self._kept.append(text)
        self._kept_characters += len(text)

    def _wake_clients(self) -> None:
        for woken in self.clients:
            woken.set()
