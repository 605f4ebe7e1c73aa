"""Bounds on what one member or viewer may take of a gateway. Each gateway counts by itself.

Admins are exempt, so that they can always act on a cluster under strain. So are nodes, which share a user's name.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from rota.api.problems import Problem
from rota.schemas.spec.policy import Actor

BURST_SECONDS = 500.0
"""A user who has been quiet may send this many seconds' worth of commands at once."""
FACTS_PER_COMMAND = 50
"""A command counts as one more for each this many facts that it causes."""


def is_bounded(actor: Actor) -> bool:
    return actor.role in ("member", "viewer")


class OpenCount:
    """Counts something that users hold open, such as sockets, and refuses one more at the limit."""

    def __init__(self, limit: int, what: str) -> None:
        self._limit, self._what = limit, what
        self._open: Counter[str] = Counter()

    @contextmanager
    def hold(self, actor: Actor) -> Iterator[None]:
        user = actor.user
        if is_bounded(actor) and self._open[user] >= self._limit:
            fix = "end some, or ask an admin to raise the gateway's max_user_connections"
            raise Problem(429, f"{user} has the limit of {self._limit:,} {self._what}; {fix}.")
        self._open[user] += 1
        try:
            yield
        finally:
            self._open[user] -= 1


class Slots:
    """Lets each user do a few things at once. The rest wait, so that other users do not queue behind them."""

    def __init__(self, per_user: int) -> None:
        self._per_user = per_user
        self._slots: dict[str, asyncio.Semaphore] = {}

    @asynccontextmanager
    async def take(self, actor: Actor) -> AsyncIterator[None]:
        if not is_bounded(actor):
            yield
            return
        if actor.user not in self._slots:
            self._slots[actor.user] = asyncio.Semaphore(self._per_user)
        async with self._slots[actor.user]:
            yield


class CommandRate:
    """A token bucket for each user. It is kept here since a refusal by the scheduler would itself be journalled."""

    def __init__(self) -> None:
        self._spent: dict[str, tuple[float, float]] = {}
        """By user, how many commands are missing from a full bucket, and as of when."""

    def require(self, user: str, rate: float) -> None:
        """Raise 429 unless the user has a whole command left."""
        if (lacking := self.charge(user, rate, 0) + 1 - max(1.0, rate * BURST_SECONDS)) > 0:
            wait = math.ceil(lacking / rate)
            cause = f"{user} has sent more commands than the max_command_rate of {rate:g} a second allows"
            fix = f"wait {wait} s, put many jobs in one grid, or ask an admin"
            raise Problem(429, f"{cause}; {fix}.", {"Retry-After": str(wait)})

    def charge(self, user: str, rate: float, commands: float) -> float:
        """Take commands from the bucket, which may go into debt. Returns how many are missing from it."""
        now = time.monotonic()
        spent, at = self._spent.get(user, (0.0, now))
        spent = max(0.0, spent - (now - at) * rate) + commands
        self._spent[user] = spent, now
        return spent
