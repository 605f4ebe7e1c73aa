"""A deadline for a role's shutdown, so that a Kafka client that hangs as it closes cannot prevent the restart."""

import faulthandler
from collections.abc import Iterator
from contextlib import contextmanager

SHUTDOWN_TIMEOUT_SECONDS = 30.0


def begin_shutdown() -> None:
    """Start the deadline. Past it, the process prints every thread's stack and exits with 1, even without the GIL."""
    faulthandler.dump_traceback_later(SHUTDOWN_TIMEOUT_SECONDS, exit=True)


@contextmanager
def bounded_shutdown() -> Iterator[None]:
    """Enclose a role's event loop and clean-up. Leaving cancels the deadline of `begin_shutdown`."""
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
