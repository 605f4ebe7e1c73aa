"""The buffer of commands and reports between the Faust app and the leader."""

import asyncio
import logging
import time
from collections import deque
from itertools import cycle, islice
from typing import Any, cast

from rota.scheduler.engine import Input
from rota.schemas.base import codec
from rota.schemas.messages.commands import Command
from rota.schemas.messages.parts import Unpacker
from rota.schemas.messages.reports import Reports, Tick
from rota.streams.health import Health
from rota.streams.kafka.topics import COMMANDS, REPORTS

log = logging.getLogger(__name__)

MAX_WAITING = 20_000
"""The most inputs buffered per topic, as during a rebuild. The oldest are dropped, and their senders resend them."""


class Inputs:
    """Decodes and buffers the leader's inputs, and tracks whether this processor has the input partitions."""

    def __init__(self, health: Health) -> None:
        self._waiting: dict[str, deque[Input]] = {
            topic: deque(maxlen=MAX_WAITING) for topic in (COMMANDS, REPORTS)
        }
        self._round_robin = cycle(self._waiting.values())
        self.assigned = False
        """Whether Faust has given this processor both input partitions."""
        self.assignments = 0
        """A count of assignment changes. Each change loses the inputs in flight, so it ends the leader's term."""
        self.changed = asyncio.Event()
        self._health = health
        # One decoder per topic. Nodes can write to the reports topic, so nothing there may decode as a command.
        self._unpackers: dict[str, Unpacker[Any]] = {
            COMMANDS: Unpacker(Command),
            REPORTS: Unpacker(cast(type[Any], Reports | Tick)),
        }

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
        self.changed.set()

    def put(self, topic: str, value: bytes, written_at: float) -> None:
        """Decode and buffer one record. It never raises, because Faust would then skip the record silently."""
        try:
            message = self._unpackers[topic].feed(value)
        except codec.Malformed as error:
            self._discard(topic, error)
            return
        if message is not None and self.assigned:
            self._health.input_lag_s = max(0.0, time.time() - written_at)
            self._waiting[topic].append(message)
            self.changed.set()

    def _discard(self, topic: str, error: Exception) -> None:
        self._health.rejected[topic] += 1
        count = self._health.rejected[topic]
        if count.bit_count() == 1:  # the 1st, 2nd, 4th and so on, so that a flood cannot fill the log
            log.warning("Discarded malformed record number %d on %s: %.200s", count, topic, error)
