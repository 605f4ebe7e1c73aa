"""Calls that may never return, as into a driver or a daemon that hangs."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class TimedCall(Generic[T]):
    """Runs a function on its own daemon thread. Unlike an executor's thread, it cannot delay the process's exit."""

    def __init__(self, function: Callable[[], T]) -> None:
        self.result: T | None = None
        """The function's result. None while it runs, and if it raised."""
        self.began = time.monotonic()
        self._thread = threading.Thread(target=self._run, args=(function,), name="reading", daemon=True)
        self._thread.start()

    def _run(self, function: Callable[[], T]) -> None:
        self.result = function()

    def wait(self, until: float) -> bool:
        """Wait for the call until this `time.monotonic` deadline, and return whether it has ended."""
        self._thread.join(max(0.0, until - time.monotonic()))
        return not self._thread.is_alive()
