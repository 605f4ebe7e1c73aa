"""Running blocking work beside the agent's event loop."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Run blocking work on a new daemon thread.

    Unlike in a pool, the work never queues behind other work, and an image pull or a download cannot delay the
    agent's exit.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def resolve(setter: Callable[..., None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def run() -> None:
        outcome: tuple[Callable[..., None], object]
        try:
            outcome = future.set_result, work()
        except Exception as error:
            outcome = future.set_exception, error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(resolve, *outcome)

    threading.Thread(target=run, daemon=True).start()
    return future
