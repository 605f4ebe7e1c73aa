"""Wait for conditions, never for a fixed time."""

import time

from rota.local.ports import free_port

__all__ = ["free_port", "until"]


def until(condition, timeout=60.0, *, interval=0.05, message=None):
    """Call `condition` until it gives something true, and return that.

    `message` is text, or a function that makes it, to explain a timeout.
    """
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            detail = message() if callable(message) else message or condition.__qualname__
            raise AssertionError(f"Still {value!r} after {timeout:g} s: {detail}")
        time.sleep(interval)
    return value
