"""Send commands to the scheduler, and resend them until the journal shows their outcome."""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple

from rota.api import user_limits
from rota.api.ingest import notify
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.recorder import KEYED
from rota.api.problems import Problem
from rota.scheduler.policy.limits import BYTES_PER_COMMAND, limits
from rota.schemas.journal.facts import CommandDone, Fact, Outcome
from rota.schemas.messages import parts
from rota.schemas.messages.commands import Action, Command
from rota.schemas.messages.reports import RESEND_SECONDS
from rota.schemas.spec.policy import Actor
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import COMMANDS

TIMEOUT_SECONDS = 20.0
"""How long to wait for a command's outcome. It is longer than a failover to a standby scheduler takes."""
MAX_WAITING = 10_000
MAX_SENT_PER_USER = 16
"""The most commands of one user that the scheduler has yet to answer. More wait in the gateway."""
_RESEND_BYTES_PER_SECOND = 2 << 20

_NO_ANSWER = "The scheduler has not answered; `rota status` may say why."
_STATUSES = {"invalid": 422, "forbidden": 403, "not_found": 404, "conflict": 409, "stale": 409, "failed": 422}


class Envelope(NamedTuple):
    """The fields of a `Command` other than its action."""

    id: str
    timeline: str
    seen: float
    actor: Actor
    fingerprint: str

    def pack(self, action: Action) -> list[bytes]:
        return parts.pack(Command(self.id, self.timeline, self.seen, self.actor, action, self.fingerprint))


class Done(NamedTuple):
    """A command's outcome, with the journal position at which it was recorded."""

    id: str
    position: int
    outcome: Outcome
    facts: int = 0
    """About how many facts the command caused."""


class _Pending:
    def __init__(self) -> None:
        self.wake = asyncio.Event()
        self.done: Done | None = None


class Commands:
    """Sends commands through Kafka, and waits for each one's `CommandDone` fact in the journal."""

    def __init__(self, follower: JournalFollower, producer: Producer) -> None:
        self._follower = follower
        self._producer = producer
        self._pending: dict[str, list[_Pending]] = {}
        self._rate = user_limits.CommandRate()
        self._slots = user_limits.Slots(MAX_SENT_PER_USER)
        self.blocked_by: Callable[[], str | None] = lambda: None
        """Returns the reason why the scheduler is not answering, if one is known."""
        follower.listeners.append(self._on_facts)
        follower.claimed.append(self._resend_all)

    @property
    def waiting(self) -> int:
        return len(self._pending)

    def envelope(self, command_id: str, actor: Actor, fingerprint: str = "") -> Envelope:
        state = self._follower.recorder.state
        return Envelope(command_id, state.timeline, state.now, actor, fingerprint)

    def recall(self, envelope: Envelope) -> Done | None:
        """The outcome of an earlier request with the same Idempotency-Key. Raises Problem if that was refused."""
        found = self._follower.recorder.outcome(envelope.id) if envelope.id.startswith(KEYED) else None
        return _checked(envelope, Done(envelope.id, *found)) if found else None

    async def send(self, envelope: Envelope, values: list[bytes]) -> Done:
        """Send a packed command, and return once this gateway's state reflects it. Raises Problem if it is refused."""
        if not user_limits.is_bounded(actor := envelope.actor):
            return await self.send_unmetered(envelope, values)
        if done := self.recall(envelope):
            return done
        self.require_rate(actor)
        self._charge(actor.user, 1 + sum(map(len, values)) / BYTES_PER_COMMAND)
        async with self._slots.take(actor):
            done = await self.send_unmetered(envelope, values)
        self._charge(actor.user, done.facts / user_limits.FACTS_PER_COMMAND)
        return done

    def require_rate(self, actor: Actor) -> None:
        """Raise 429 if the actor may send no command now. Call it before preparing a command that is costly."""
        if user_limits.is_bounded(actor):
            self._rate.require(actor.user, self._rate_of(actor.user))

    def _charge(self, user: str, commands: float) -> None:
        self._rate.charge(user, self._rate_of(user), commands)

    def _rate_of(self, user: str) -> float:
        return limits(self._follower.recorder.state, user, "").max_command_rate

    async def send_unmetered(self, envelope: Envelope, values: list[bytes]) -> Done:
        """Like `send`, for a command that the gateway itself sends in a user's name."""
        # Do not await between this lookup and registering the request below, or its outcome could be missed.
        if done := self.recall(envelope):
            return done
        if len(self._pending) >= MAX_WAITING:
            raise Problem(
                503, "Too many commands are waiting for the scheduler; check `rota status`, and retry."
            )
        pending = _Pending()
        self._pending.setdefault(envelope.id, []).append(pending)
        try:
            with self._follower.without_batching():
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    return _checked(envelope, await self._send_until_done(pending, values))
        except TimeoutError:
            raise Problem(
                504,
                f"{self.blocked_by() or _NO_ANSWER} The command's outcome is unknown: "
                "check with `rota ls` before you send it again.",
            ) from None
        finally:
            self._pending[envelope.id].remove(pending)
            if not self._pending[envelope.id]:
                del self._pending[envelope.id]

    async def _send_until_done(self, pending: _Pending, values: list[bytes]) -> Done:
        pause_s = RESEND_SECONDS + sum(map(len, values)) / _RESEND_BYTES_PER_SECOND
        while pending.done is None:
            for value in values:
                self._producer.send(COMMANDS, value)
            await notify.changed(pending.wake, pause_s * random.uniform(0.75, 1.25))
        return pending.done

    def _on_facts(self, batch: list[Fact]) -> None:
        if not self._pending:
            return
        before = self._follower.recorder.state.position - len(batch)
        first = 0  # where the present decision's facts begin: they all have one time
        for index, fact in enumerate(batch):
            if fact.at != batch[first].at:
                first = index
            if type(fact) is CommandDone:
                for pending in self._pending.get(fact.command, ()):
                    done = Done(fact.command, before + index + 1, fact.outcome, index - first)
                    pending.done = pending.done or done
                    pending.wake.set()
                first = index

    def _resend_all(self) -> None:
        for requests in self._pending.values():
            requests[0].wake.set()


def _checked(envelope: Envelope, done: Done) -> Done:
    outcome = done.outcome
    if outcome.fingerprint and outcome.fingerprint != envelope.fingerprint:
        raise Problem(
            422, "This Idempotency-Key was used for another request; use a new key for each request."
        )
    if outcome.status != "done":
        raise Problem(_STATUSES[outcome.status], outcome.message)
    return done
