"""Whether a record of logs or readings comes from the node that ran the rank which it speaks of."""

import asyncio
from collections import OrderedDict

from rota.api.ingest.journal import JournalFollower
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import AttemptPlaced, Fact
from rota.streams.kafka import signatures
from rota.streams.kafka.tail import Record

RECENT_ATTEMPTS = 10_000
RETRY_SECONDS = 1.0
_MAX_INDEX = 1 << 40


class Origins:
    """Verifies the records of one topic against the gateway's state.

    A record may be read before the facts that justify it. So one that fails is tried again after `catch_up`.
    """

    def __init__(self, follower: JournalFollower, topic: str) -> None:
        self._follower = follower
        self._recorder = follower.recorder
        self._topic = topic
        self._is_caught_up = False
        self._recent: OrderedDict[tuple[str, int], list[str]] = OrderedDict()
        """The nodes of the latest attempts, by job and number. It spares the database when jobs are short."""
        follower.listeners.append(self._remember)

    def begin_batch(self) -> None:
        self._is_caught_up = False

    async def catch_up(self) -> bool:
        """Read the journal to its end. False if that was done for this batch already, so that nothing has changed."""
        if self._is_caught_up:
            return False
        while not await self._follower.sync():
            await asyncio.sleep(RETRY_SECONDS)
        self._is_caught_up = True
        return True

    def sender(self, record: Record) -> str | None:
        """The node that signed the record, or None if it is unsigned. Raises `Forged`."""
        credentials = self._recorder.state.credentials
        return signatures.sender(credentials, self._topic, record.value, record.signature, record.time)

    def speaks_for(self, sender: str | None, node: str, record: Record) -> bool:
        return signatures.speaks_for(self._recorder.state.credentials, sender, node, record.time)

    def is_of_own_rank(self, sender: str | None, record: Record, job: str, attempt: int, rank: int) -> bool:
        state = self._recorder.state
        if sender is None and state.credentials.are_all_shared:
            return True
        if nodes := self._placed_on(job, attempt):
            return 0 <= rank < len(nodes) and self.speaks_for(sender, nodes[rank], record)
        # A prefetched job starts before the journal has its placement.
        for node in state.nodes.values() if sender is None else filter(None, [state.nodes.get(sender)]):
            if any((each.job, each.attempt, 0) == (job, attempt, rank) for each in node.prefetched_jobs()):
                return self.speaks_for(sender, node.name, record)
        nodes = self._ran_on(job, attempt)
        return 0 <= rank < len(nodes) and self.speaks_for(sender, nodes[rank], record)

    def _placed_on(self, job: str, attempt: int) -> list[str] | None:
        running = self._recorder.history.open.get(job)
        if running and running.number == attempt:
            return [rank.node for rank in running.ranks]
        return self._recent.get((job, attempt))

    def _ran_on(self, job: str, attempt: int) -> list[str]:
        try:
            ref = Ref.parse(job)
        except ValueError:
            return []
        if (index := ref.cell or 0) > _MAX_INDEX:
            return []
        store, position = self._recorder.store(), self._recorder.state.position
        for ended in store.attempts(ref.experiment, ref.group or "", index, index + 1, position):
            if ended.number == attempt:
                return self._keep(job, attempt, [rank.node for rank in ended.ranks])
        return []

    def _remember(self, batch: list[Fact]) -> None:
        if self._follower.caught_up:
            for fact in batch:
                if type(fact) is AttemptPlaced:
                    self._keep(fact.job, fact.attempt, [seat.node for seat in fact.ranks])

    def _keep(self, job: str, attempt: int, nodes: list[str]) -> list[str]:
        self._recent[job, attempt] = nodes
        if len(self._recent) > RECENT_ATTEMPTS:
            self._recent.popitem(last=False)
        return nodes
