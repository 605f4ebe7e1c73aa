"""Send commands to the scheduler, again and again, until the journal shows their outcome."""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple

from rota.api.ingest import notify
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.recorder import KEYED
from rota.api.problems import Problem
from rota.schemas.journal.facts import CommandDone, Fact, Outcome
from rota.schemas.messages import parts
from rota.schemas.messages.commands import Action, Command
from rota.schemas.messages.reports import RESEND_SECONDS
from rota.schemas.spec.policy import Actor
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import COMMANDS

TIMEOUT_SECONDS = 20.0
"""Longer than a standby takes to lead."""
MAX_WAITING = 10_000
_RESEND_BYTES_PER_SECOND = 2 << 20

_NO_ANSWER = "The scheduler has not answered; `rota status` may say why."
_STATUSES = {"invalid": 422, "forbidden": 403, "not_found": 404, "conflict": 409, "stale": 409, "failed": 422}


class Envelope(NamedTuple):
    """All of a command but its action."""

    id: str
    timeline: str
    seen: float
    actor: Actor
    fingerprint: str

    def pack(self, action: Action) -> list[bytes]:
        return parts.pack(Command(self.id, self.timeline, self.seen, self.actor, action, self.fingerprint))


class Done(NamedTuple):
    id: str
    position: int
    outcome: Outcome


class _Waiter:
    def __init__(self) -> None:
        self.wake = asyncio.Event()
        self.done: Done | None = None


class Commands:
    def __init__(self, follower: JournalFollower, producer: Producer) -> None:
        self._follower = follower
        self._producer = producer
        self._waiters: dict[str, list[_Waiter]] = {}
        self.blocked_by: Callable[[], str | None] = lambda: None
        """Gives the reason why the scheduler does not answer, if one is known."""
        follower.listeners.append(self._take)
        follower.claimed.append(self._resend_all)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def envelope(self, command_id: str, actor: Actor, fingerprint: str = "") -> Envelope:
        state = self._follower.recorder.state
        return Envelope(command_id, state.timeline, state.now, actor, fingerprint)

    def recall(self, envelope: Envelope) -> Done | None:
        """The outcome of an earlier request with the same key. Raises the Problem of a refusal."""
        found = self._follower.recorder.outcome(envelope.id) if envelope.id.startswith(KEYED) else None
        return _checked(envelope, Done(envelope.id, *found)) if found else None

    async def send(self, envelope: Envelope, values: list[bytes]) -> Done:
        """Return once the outcome is in this gateway's state. Raises the Problem of a refusal."""
        # No await may come between this look and the waiter's entry, or the outcome could pass unseen.
        if done := self.recall(envelope):
            return done
        if len(self._waiters) >= MAX_WAITING:
            raise Problem(
                503, "Too many commands are waiting for the scheduler; check `rota status`, and retry."
            )
        waiter = _Waiter()
        self._waiters.setdefault(envelope.id, []).append(waiter)
        try:
            with self._follower.hurried():
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    return _checked(envelope, await self._repeat(waiter, values))
        except TimeoutError:
            raise Problem(
                504,
                f"{self.blocked_by() or _NO_ANSWER} The command's outcome is unknown: "
                "look with `rota ls` before you send it again.",
            ) from None
        finally:
            self._waiters[envelope.id].remove(waiter)
            if not self._waiters[envelope.id]:
                del self._waiters[envelope.id]

    async def _repeat(self, waiter: _Waiter, values: list[bytes]) -> Done:
        pause_s = RESEND_SECONDS + sum(map(len, values)) / _RESEND_BYTES_PER_SECOND
        while waiter.done is None:
            for value in values:
                self._producer.send(COMMANDS, value)
            await notify.changed(waiter.wake, pause_s * random.uniform(0.75, 1.25))
        return waiter.done

    def _take(self, batch: list[Fact]) -> None:
        if not self._waiters:
            return
        for position, fact in enumerate(batch, self._follower.recorder.state.position - len(batch) + 1):
            if type(fact) is CommandDone:
                for waiter in self._waiters.get(fact.command, ()):
                    waiter.done = waiter.done or Done(fact.command, position, fact.outcome)
                    waiter.wake.set()

    def _resend_all(self) -> None:
        for waiters in self._waiters.values():
            waiters[0].wake.set()


def _checked(envelope: Envelope, done: Done) -> Done:
    outcome = done.outcome
    if outcome.fingerprint and outcome.fingerprint != envelope.fingerprint:
        raise Problem(
            422, "This Idempotency-Key was used for another request; use a new key for each request."
        )
    if outcome.status != "done":
        raise Problem(_STATUSES[outcome.status], outcome.message)
    return done
