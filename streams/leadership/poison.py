"""No input stops the cluster twice: what the leader remembers of its failures, across a rebuild."""

import logging
import time
from collections import deque

from rota.scheduler.engine import Engine, Input, InputFailed, PassFailed
from rota.schemas.base import codec
from rota.schemas.messages.reports import Tick
from rota.streams.journal.reader import digest

log = logging.getLogger(__name__)

CAREFUL_SECONDS = 60.0
MAX_REMEMBERED = 1024
MAX_ERROR_CHARS = 300


class Poison:
    def __init__(self) -> None:
        self._blamed: tuple[Input | int, str] | None = None
        self._failed_once: deque[str] = deque(maxlen=MAX_REMEMBERED)
        self._failed_twice: deque[str] = deque(maxlen=MAX_REMEMBERED)
        self._careful_until = 0.0

    def blame_input(self, message: Input, error: Exception) -> None:
        if isinstance(message, Tick):
            return
        name = digest(codec.encode(message))
        (self._failed_twice if name in self._failed_once else self._failed_once).append(name)
        self._blamed = error.input if isinstance(error, InputFailed) else message, _describe(error)

    def blame_experiment(self, experiment: int | None, error: Exception) -> None:
        if experiment is not None:
            self._blamed = experiment, _describe(error)

    def blame_nothing(self) -> None:
        """For a while each input and pass gets a batch of its own, so that a repeat shows the cause."""
        self._careful_until = time.monotonic() + CAREFUL_SECONDS

    @property
    def careful(self) -> bool:
        return time.monotonic() < self._careful_until

    def bars(self, message: Input) -> bool:
        """Whether it failed again after its rejection, as one that a node keeps sending may."""
        return bool(self._failed_twice) and digest(codec.encode(message)) in self._failed_twice

    def remedy(self, engine: Engine, now: float) -> None:
        """Journal the last failure, before any input is taken. Tried once, since it may fail too."""
        if self._blamed is None:
            return
        (culprit, error), self._blamed = self._blamed, None
        if isinstance(culprit, int) and culprit not in engine.state.experiments:
            self.blame_nothing()  # it was lost with the batch, and must be journalled before it can be held
            return
        self._careful_until = 0.0
        if isinstance(culprit, int):
            log.warning("Holding experiment %d, whose placement failed: %s", culprit, error)
            engine.hold(culprit, error, now)
        else:
            log.warning("Rejecting an input that failed: %s", error)
            engine.reject(culprit, error, now)


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, InputFailed | PassFailed) else ascii(error)[:MAX_ERROR_CHARS]
