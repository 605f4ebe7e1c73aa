"""Poison-message handling, so that no input can crash the leader over and over.

When the leader fails, it records the input or experiment to blame. After the state is rebuilt, that input is
journalled as rejected, or that experiment is held for an admin.
"""

import logging
import time
from collections import deque

from rota.scheduler.engine import Engine, Input, InputFailed, PassFailed
from rota.schemas.base import codec
from rota.schemas.messages.reports import Tick
from rota.streams.journal.reader import digest

log = logging.getLogger(__name__)

ISOLATION_SECONDS = 60.0
MAX_REMEMBERED = 1024
MAX_ERROR_CHARS = 300


class Poison:
    """What the leader knows about the causes of its failures. It is kept across rebuilds of the state."""

    def __init__(self) -> None:
        self._blamed: tuple[Input | int, str] | None = None
        self._failed_once: deque[str] = deque(maxlen=MAX_REMEMBERED)
        self._failed_twice: deque[str] = deque(maxlen=MAX_REMEMBERED)
        self._isolating_until = 0.0

    def blame_input(self, message: Input, error: Exception) -> None:
        if isinstance(message, Tick):
            return
        name = digest(codec.encode(message))
        (self._failed_twice if name in self._failed_once else self._failed_once).append(name)
        self._blamed = error.input if isinstance(error, InputFailed) else message, _describe(error)

    def blame_experiment(self, experiment: int | None, error: Exception) -> None:
        if experiment is not None:
            self._blamed = experiment, _describe(error)

    def start_isolating(self) -> None:
        """For a while, give each input and each pass its own batch, so that a repeat of the failure shows its cause."""
        self._isolating_until = time.monotonic() + ISOLATION_SECONDS

    @property
    def isolating(self) -> bool:
        return time.monotonic() < self._isolating_until

    def blocks(self, message: Input) -> bool:
        """Whether to drop this input: it has crashed the leader twice, as a report that a node keeps resending can."""
        return bool(self._failed_twice) and digest(codec.encode(message)) in self._failed_twice

    def record_failure(self, engine: Engine, now: float) -> None:
        """Reject the blamed input or hold the blamed experiment. Call this at the start of a term, before any input.

        It is tried only once, since it may fail too.
        """
        if self._blamed is None:
            return
        (culprit, error), self._blamed = self._blamed, None
        if isinstance(culprit, int) and culprit not in engine.state.experiments:
            # The experiment's submission was lost with the failed batch. It must be journalled before it can be held.
            self.start_isolating()
            return
        self._isolating_until = 0.0
        if isinstance(culprit, int):
            log.warning("Holding experiment %d, whose placement failed: %s", culprit, error)
            engine.hold(culprit, error, now)
        else:
            log.warning("Rejecting an input that failed: %s", error)
            engine.reject(culprit, error, now)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, InputFailed | PassFailed) else ascii(error)[:MAX_ERROR_CHARS]
