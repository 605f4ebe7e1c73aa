"""Health check for the leading scheduler, based on the tick that it writes to Kafka each second.

The journal cannot show whether the leader is alive: an idle leader writes nothing, and a dead one's leadership claim
stays there.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from rota.api.health import LAG, NO_LEADER
from rota.api.health.clocks import Offset
from rota.api.ingest.journal import JournalFollower
from rota.config.kafka import KafkaSettings
from rota.schemas.base import codec
from rota.schemas.base.units import format_duration
from rota.schemas.messages.reports import Tick
from rota.schemas.views import ClusterProblem
from rota.streams.kafka import signatures
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import REPORTS

log = logging.getLogger(__name__)

MAX_SILENCE_SECONDS = 6
MAX_LAG_SECONDS = 5
MAX_UNEXPORTED_FACTS = 100_000
RETRY_SECONDS = 5.0

_TICK_START = b'{"type":"tick.'


class LeaderWatch:
    """Tracks whether the leader is alive and keeps up, and whether this gateway keeps up with it.

    Time is counted in calls of `second_passed`, so a pause of the gateway itself is not blamed on the leader.
    """

    def __init__(self, follower: JournalFollower) -> None:
        self._follower = follower
        self._silent_seconds = 0
        self.tick: Tick | None = None
        self.leader_clock, self.own_clock = Offset(), Offset()
        self._positions: deque[int] = deque(maxlen=MAX_LAG_SECONDS + 1)
        """The leader's journal position in each of the last few seconds."""
        follower.claimed.append(self._reset_silence)
        follower.listeners.append(lambda _: self._reset_silence())

    @property
    def alive(self) -> bool:
        return self._silent_seconds <= MAX_SILENCE_SECONDS

    def second_passed(self) -> None:
        self._silent_seconds += 1
        self._positions.append(self.tick.position if self.tick else 0)

    def record_tick(self, tick: Tick, stamped_at: float) -> None:
        self.own_clock.record_read(time.time(), stamped_at)
        if tick.epoch >= self._follower.recorder.acceptor.epoch:  # a deposed leader may still be ticking
            if self.tick and self.tick.epoch != tick.epoch:
                self.leader_clock = Offset()
            if tick.time is not None:
                self.leader_clock.record_sent(tick.time, stamped_at)
            self.tick, self._silent_seconds = tick, 0

    def problems(self) -> Iterator[ClusterProblem]:
        recorder = self._follower.recorder
        if not self.alive:
            last = f" (the last leader was {claim.leader})" if (claim := recorder.acceptor.claim) else ""
            yield ClusterProblem(
                NO_LEADER,
                f"No scheduler is running{last}, so no job starts and no command is answered. "
                "Start `rota processor`, or read its log.",
            )
        elif self.tick and self.tick.backlog_seconds > MAX_LAG_SECONDS:
            yield ClusterProblem(
                LAG,
                f"The scheduler is {format_duration(self.tick.backlog_seconds)} behind its inputs; "
                "check the processor's CPU, and Kafka.",
            )
        if self.alive and self.tick and self.tick.unexported > MAX_UNEXPORTED_FACTS:
            yield ClusterProblem(
                LAG,
                f"The public events are {self.tick.unexported:,} facts behind; read the processor's log.",
            )
        if len(self._positions) > MAX_LAG_SECONDS and self._positions[0] > recorder.state.position:
            yield ClusterProblem(
                LAG,
                f"This gateway is {self._positions[-1] - recorder.state.position:,} facts behind the journal, "
                "so its answers are old; check its CPU and its disk.",
            )

    async def follow_ticks(self, kafka: KafkaSettings) -> None:
        while True:
            try:
                await self._read(await asyncio.to_thread(Tail, kafka, REPORTS, "end", lossy=True, lazy=True))
            except KafkaProblem as problem:
                log.warning("The leader's ticks cannot be read. %s", problem)
            await asyncio.sleep(RETRY_SECONDS)

    async def _read(self, tail: Tail) -> None:
        try:
            async for batch in tail.batches():
                for record in batch:
                    claim = self._follower.recorder.acceptor.claim
                    if record.value.startswith(_TICK_START) and signatures.is_leaders(
                        claim, record.value, record.signature
                    ):
                        with suppress(codec.Malformed):
                            self.record_tick(codec.decode(record.value, Tick), record.time)
        finally:
            await asyncio.to_thread(tail.close)

    def _reset_silence(self) -> None:
        self._silent_seconds = 0
