"""Check that a path exists for a job's account, without waiting for ever on a dead mount."""

import os
import threading
import time
from concurrent.futures import Future

from rota.agents.owner import Owner, acting_as
from rota.agents.runtimes.context import RankContext

TIMEOUT_SECONDS = 10.0
REMEMBER_SECONDS = 10.0
"""How long a found path is cached: long enough that a grid of brief jobs checks rarely, and short enough to
notice a deleted folder."""
MAX_REMEMBERED = 1024


class PathProbe:
    """Checks paths on a thread, with a timeout, and caches for each experiment those that it found."""

    def __init__(self) -> None:
        self._found_until: dict[tuple[str, str], float] = {}
        self._pending: dict[tuple[str, Owner | None], Future[str | None]] = {}
        """Checks in progress. Jobs share them, so a hung mount blocks only one thread for each path."""
        self._lock = threading.Lock()

    def was_found(self, context: RankContext, path: str) -> bool:
        """Whether the path was found recently. It touches no file, so the agent's loop may call it."""
        return self._found_until.get((context.experiment, path), 0.0) > time.monotonic()

    def problem(self, context: RankContext, path: str, owner: Owner | None) -> str | None:
        """Why the path cannot be reached, or None if it can. End it with `/.` to ask for a folder to enter."""
        with self._lock:
            answer = self._pending.get((path, owner))
            if answer is None:
                answer = self._pending[path, owner] = Future()
                threading.Thread(target=self._check, args=(path, owner), daemon=True).start()
        try:
            problem = answer.result(TIMEOUT_SECONDS)
        except TimeoutError:
            return f"its file system did not answer in {TIMEOUT_SECONDS:g} s"
        if problem is None:
            with self._lock:
                self._found_until.pop((context.experiment, path), None)
                self._found_until[context.experiment, path] = time.monotonic() + REMEMBER_SECONDS
                if len(self._found_until) > MAX_REMEMBERED:
                    del self._found_until[next(iter(self._found_until))]
        return problem

    def _check(self, path: str, owner: Owner | None) -> None:
        problem = None
        try:
            with acting_as(owner):
                os.stat(path)
        except OSError as error:
            problem = str(error.strerror or error).lower()
        except ValueError as error:
            problem = str(error)
        with self._lock:
            self._pending.pop((path, owner)).set_result(problem)
