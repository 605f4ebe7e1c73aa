"""The buffer of commands and reports between the Faust app and the leader."""

import asyncio
import logging
import time
from collections import deque
from itertools import cycle, islice

from rota.projections.live.credentials import Credentials
from rota.scheduler.engine import Input
from rota.schemas.base import codec
from rota.schemas.messages.commands import Command
from rota.schemas.messages.parts import Unpacker
from rota.schemas.messages.reports import Reports, Tick
from rota.streams.health import Health
from rota.streams.kafka import signatures
from rota.streams.kafka.signatures import Forged
from rota.streams.kafka.topics import COMMANDS, REPORTS

log = logging.getLogger(__name__)

MAX_WAITING = 20_000
"""The most inputs buffered per topic, as during a rebuild. The oldest are dropped, and their senders resend them."""
_PART_START = b'{"type":"part.'


class Inputs:
    """Verifies, decodes and buffers the leader's inputs, and tracks whether this processor has the input partitions."""

    def __init__(self, health: Health, tick_key: str) -> None:
        self._waiting: dict[str, deque[Input]] = {
            topic: deque(maxlen=MAX_WAITING) for topic in (COMMANDS, REPORTS)
        }
        self._round_robin = cycle(self._waiting.values())
        self.assigned = False
        """Whether Faust has given this processor both input partitions."""
        self.assignments = 0
        """A count of assignment changes. Each change loses the inputs in flight, so it ends the leader's term."""
        self.changed = asyncio.Event()
        self.credentials: Credentials | None = None
        """What verifies nodes' records. Until the journal has been read they are dropped, and nodes resend them."""
        self._health = health
        self._tick_key = tick_key
        self._commands = Unpacker(Command)
        self._parts: dict[str, Unpacker[Reports]] = {}
        """By credential, so that no node can add a part to another's message."""

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def take(self) -> Input | None:
        """The next input, or None. The topics alternate, so that neither commands nor reports can starve the other."""
        for waiting in islice(self._round_robin, len(self._waiting)):
            if waiting:
                return waiting.popleft()
        return None

    def take_command(self) -> Input | None:
        commands = self._waiting[COMMANDS]
        return commands.popleft() if commands else None

    def assign(self, assigned: bool | None) -> None:
        """Record a change of assignment, and drop the buffered inputs. None means that a rebalance is in progress."""
        self.assigned = bool(assigned)
        self._health.assigned = assigned
        self.assignments += 1
        for waiting in self._waiting.values():
            waiting.clear()
        self._parts.clear()
        self.changed.set()

    def put(self, topic: str, value: bytes, written_at: float, signature: bytes | None = None) -> None:
        """Decode and buffer one record. It never raises, because Faust would then skip the record silently."""
        try:
            message = self._commands.feed(value) if topic == COMMANDS else self._read_report(value, signature)
        except (codec.Malformed, Forged) as error:
            self._discard(topic, error)
            return
        if message is not None and self.assigned:
            self._health.input_lag_s = max(0.0, time.time() - written_at)
            self._waiting[topic].append(message)
            self.changed.set()

    def _read_report(self, value: bytes, signature: bytes | None) -> Reports | Tick | None:
        """Establish who signed a record. Whether that credential speaks for the node is for the engine to decide."""
        if signature and signature.startswith(signatures.LEADER.encode()):
            if not signatures.is_tick_of(self._tick_key, value, signature):
                raise Forged("it is not a tick of this processor")
            return codec.decode(value, Tick)
        if self.credentials is None:
            return None
        signer = None if signature is None else signatures.signer(self.credentials, REPORTS, value, signature)
        credential = signer.id if signer else ""
        if not value.startswith(_PART_START):
            record = codec.decode(value, Reports)
        elif whole := self._parts.setdefault(credential, Unpacker(Reports)).feed(value):
            record = whole
        else:
            return None
        if signer and signer.node != record.node:
            raise Forged(f"{signer.node} reported as {record.node}")
        standing = self.credentials.standing.get(record.node)
        if (
            standing and standing.id != credential and record.hello is None
        ):  # a hello is told why it is refused
            raise Forged(f"it lacks the signature of {record.node}")
        record.credential = credential
        return record

    def _discard(self, topic: str, error: Exception) -> None:
        self._health.rejected[topic] += 1
        count = self._health.rejected[topic]
        if count.bit_count() == 1:  # the 1st, 2nd, 4th and so on, so that a flood cannot fill the log
            log.warning("Discarded malformed or forged record number %d on %s: %.200s", count, topic, error)
