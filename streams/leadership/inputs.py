"""Commands and reports, between Faust and the leader."""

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
"""While the leader is rebuilding. The oldest are dropped, and their senders send them again."""


class Inputs:
    def __init__(self, health: Health) -> None:
        self._waiting: dict[str, deque[Input]] = {
            topic: deque(maxlen=MAX_WAITING) for topic in (COMMANDS, REPORTS)
        }
        self._turns = cycle(self._waiting.values())
        self.assigned = False
        """Whether Faust has given this processor both input partitions."""
        self.assignments = 0
        """How often that has changed. Inputs in flight are lost each time, so a term does not outlast it."""
        self.changed = asyncio.Event()
        self._health = health
        # Nodes may write reports, so what arrives there must never be taken for a command.
        self._unpackers: dict[str, Unpacker[Any]] = {
            COMMANDS: Unpacker(Command),
            REPORTS: Unpacker(cast(type[Any], Reports | Tick)),
        }

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def take(self) -> Input | None:
        """The topics take turns, so a user waits for no backlog of reports, and no flood of commands mutes nodes."""
        for waiting in islice(self._turns, len(self._waiting)):
            if waiting:
                return waiting.popleft()
        return None

    def take_command(self) -> Input | None:
        commands = self._waiting[COMMANDS]
        return commands.popleft() if commands else None

    def assign(self, assigned: bool | None) -> None:
        """None stands for a rebalance in progress."""
        self.assigned = bool(assigned)
        self._health.assigned = assigned
        self.assignments += 1
        for waiting in self._waiting.values():
            waiting.clear()
        self.changed.set()

    def put(self, topic: str, value: bytes, written_at: float) -> None:
        """Never raises, because Faust would skip the record in silence."""
        try:
            message = self._unpackers[topic].feed(value)
        except codec.Malformed as error:
            self._set_aside(topic, error)
            return
        if message is not None and self.assigned:
            self._health.input_lag_s = max(0.0, time.time() - written_at)
            self._waiting[topic].append(message)
            self.changed.set()

    def _set_aside(self, topic: str, error: Exception) -> None:
        self._health.rejected[topic] += 1
        count = self._health.rejected[topic]
        if count.bit_count() == 1:  # the 1st, 2nd, 4th and so on, so that a flood cannot fill the log
            log.warning("Set aside malformed record number %d on %s: %.200s", count, topic, error)
