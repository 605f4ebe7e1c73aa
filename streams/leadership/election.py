"""Leader election: follow the journal as a standby, and claim it and lead when assigned the input partitions."""

import asyncio
import contextlib
import gc
import logging
import time

from rota.config.kafka import KafkaSettings
from rota.projections.journal import DamagedJournal
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.journal.records import Claim
from rota.streams.journal.reader import JournalReader, StaleBookmark
from rota.streams.journal.replica import Replica
from rota.streams.journal.snapshots import Snapshots
from rota.streams.journal.writer import Deposed, JournalWriter
from rota.streams.kafka.errors import KafkaProblem, KafkaRefused
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.topics import JOURNAL, ORDERS, SNAPSHOTS, ensure_topics
from rota.streams.leadership.leader import Leader, LeaderContext

log = logging.getLogger(__name__)

MIN_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 3.0
BACKOFF_RESET_SECONDS = 10.0
"""After this long without a failure, the backoff before a rebuild returns to its minimum."""


class LeaderElection:
    """Moves a processor between standby and leader. After any failure it rebuilds the state from the journal."""

    def __init__(
        self, kafka: KafkaSettings, producer: Producer, context: LeaderContext, name: str, metrics_url: str
    ) -> None:
        self._kafka = kafka
        self._producer = producer
        self._context = context
        self._inputs = context.inputs
        self._health = context.health
        self._name = name
        self._metrics_url = metrics_url
        self._retiring = False
        self._followed_claim: Claim | None = None
        self.leading_state: State | None = None
        self.state: State | None = None
        """The state that this processor follows or leads. None while it replays the journal."""

    @property
    def other_leader(self) -> Claim | None:
        """The claim of the processor that this one stands by for."""
        claim = self._followed_claim
        return claim if claim and claim.leader != self._name and not self._inputs.assigned else None

    async def run(self) -> None:
        """Run until `retire`. Raises only errors that a rebuild cannot fix: DamagedJournal and KafkaRefused."""
        backoff_s = MIN_BACKOFF_SECONDS
        while not self._retiring:
            began = time.monotonic()
            try:
                await self._serve()
                return
            except (DamagedJournal, KafkaRefused):
                raise
            except (Deposed, StaleBookmark, KafkaProblem) as error:
                log.warning("Rebuilding the state from the journal. %s", error)
            except Exception:
                log.exception("The scheduler failed; rebuilding its state from the journal")
            self._health.rebuilds += 1
            backoff_s = (
                MIN_BACKOFF_SECONDS
                if time.monotonic() - began > BACKOFF_RESET_SECONDS
                else min(backoff_s * 2, MAX_BACKOFF_SECONDS)
            )
            await asyncio.sleep(backoff_s)
            gc.collect()

    def retire(self) -> None:
        """Step down for shutdown. A leader first commits and dispatches what it has decided, and then `run` returns."""
        self._retiring = True
        self._inputs.assign(None)

    async def _serve(self) -> None:
        replica = await asyncio.to_thread(self._restore)
        try:
            await self._follow_to(replica, await asyncio.to_thread(replica.reader.end_offset))
            self.state, self._inputs.credentials = replica.state, replica.state.credentials
            while not self._retiring:
                self._health.caught_up = True
                if not self._inputs.assigned:
                    await self._follow(replica)
                elif writer := await self._lead(replica):
                    # The journal has accepted every fact in the state, so follow on from here with no replay.
                    replica.reader = await asyncio.to_thread(JournalReader, self._kafka, writer.bookmark())
        finally:
            self._health.caught_up, self.state = False, None
            _close_soon(replica.reader)

    def _restore(self) -> Replica:
        if self._kafka.topic(SNAPSHOTS) not in self._context.admin.metadata().topics:
            ensure_topics(self._kafka)
        snapshots = Snapshots(self._kafka)
        replica = Replica.restore(self._kafka, snapshots)
        self._health.rejected[SNAPSHOTS] += snapshots.rejected
        return replica

    async def _lead(self, replica: Replica) -> JournalWriter | None:
        """Claim the journal and lead for one term.

        Returns the term's writer, or None if it never began or on shutdown.
        """
        assignment = self._inputs.assignments
        partitions = await asyncio.to_thread(self._context.admin.partitions, ORDERS)
        if self._inputs.assignments != assignment:
            return None  # the partitions have moved: a claim now would depose the new leader
        claim = Claim(self._name, time.time(), self._metrics_url, self._context.dispatcher.tick_key)
        epoch = await self._producer.deliver(JOURNAL, codec.encode(claim))
        await self._follow_to(replica, epoch + 1)
        if replica.reader.acceptor.epoch != epoch:
            return None
        _close_soon(replica.reader)
        writer = JournalWriter(self._kafka, self._producer, replica.reader.bookmark())
        log.info("Leading from position %d, in epoch %d", replica.state.position, epoch)
        self._context.dispatcher.announce(epoch, partitions)
        self._health.claims += 1
        self._set_leading(replica.state)
        try:
            await Leader(self._context, replica.state, writer, assignment).run()
        finally:
            self._set_leading(None)
        return None if self._retiring else writer

    def _set_leading(self, state: State | None) -> None:
        self.leading_state = state
        self._health.leading = state is not None
        self._health.unheard_ticks = 0

    async def _follow_to(self, replica: Replica, offset: int) -> None:
        while replica.reader.acceptor.offset < offset:
            await self._follow(replica)

    async def _follow(self, replica: Replica) -> None:
        ignored = replica.reader.acceptor.ignored
        for fact in await asyncio.to_thread(replica.reader.read):
            replica.apply(fact)
        self._followed_claim = replica.reader.acceptor.claim
        self._health.position = replica.state.position
        self._health.rejected[JOURNAL] += replica.reader.acceptor.ignored - ignored


def _close_soon(reader: JournalReader) -> None:
    """Close a reader on another thread. Closing waits for the broker, and must not block the event loop."""
    with contextlib.suppress(RuntimeError):  # the loop is shutting down
        asyncio.get_running_loop().run_in_executor(None, reader.close)
