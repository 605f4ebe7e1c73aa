"""A blocking call that concurrent requests share, so that a hung disk or broker holds one thread at most."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

REUSE_SECONDS = 1.0


class SharedCall(Generic[T]):
    """Runs `function` on a thread, and gives its result or its error to all who ask until it is a second old."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._running: asyncio.Future[T] | None = None
        self._ended_at = 0.0

    async def result(self, timeout_s: float) -> T:
        """Raises TimeoutError, and then the call goes on."""
        if self._running is None or (
            self._running.done() and time.monotonic() > self._ended_at + REUSE_SECONDS
        ):
            self._running = asyncio.ensure_future(asyncio.to_thread(self._function))
            self._running.add_done_callback(self._ended)
        return await asyncio.wait_for(asyncio.shield(self._running), timeout_s)

    def _ended(self, call: "asyncio.Future[T]") -> None:
        self._ended_at = time.monotonic()
        if not call.cancelled():
            call.exception()  # or asyncio logs an error that came after every request had stopped waiting
