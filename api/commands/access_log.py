"""The access log: record in the journal who viewed logs and resource usage, at a bounded rate."""

import asyncio
import secrets
import time
from collections import OrderedDict
from contextlib import suppress
from typing import Literal

from rota.api.commands.sender import Commands
from rota.api.problems import Problem
from rota.schemas.base.ids import Ref
from rota.schemas.messages.commands import View
from rota.schemas.spec.policy import Actor

WINDOW_SECONDS = 300.0
"""A user's repeated views of the same thing within this time are recorded once."""
MAX_JOBS_NAMED = 20
"""After this many jobs of one experiment in a window, a user's views are recorded for the whole experiment."""


class AccessLog:
    """Sends a `View` command for each access, leaving out recent repeats."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._recent: OrderedDict[tuple[str, int, str], tuple[float, set[str | None]]] = OrderedDict()
        self._sending: set[asyncio.Task[None]] = set()

    def record(self, actor: Actor, ref: Ref, project: str, what: Literal["logs", "resources"]) -> None:
        """Record an access in the background, so that logs can be read even while no scheduler is running."""
        now = time.monotonic()
        while self._recent and next(iter(self._recent.values()))[0] < now - WINDOW_SECONDS:
            self._recent.popitem(last=False)
        _, named = self._recent.setdefault((actor.user, ref.experiment, what), (now, set()))
        job = ref.job if ref.job in named or len(named) < MAX_JOBS_NAMED else None
        if job not in named:
            named.add(job)
            task = asyncio.create_task(self._send(actor, View(ref.experiment, job, project, what), named))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def _send(self, actor: Actor, view: View, named: set[str | None]) -> None:
        envelope = self._commands.envelope(secrets.token_hex(12), actor)
        try:
            await self._commands.send_unmetered(envelope, envelope.pack(view))
        except Problem:
            named.discard(view.job)  # so that the next access is recorded

    async def finish(self) -> None:
        for task in list(self._sending):
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task
