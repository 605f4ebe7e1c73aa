"""One term as leader: inputs in, facts to the journal, and only then orders out.

One batch is in flight at a time. On an idle cluster an input is decided and written at once; under load,
all that arrives during a write goes into the next batch.
"""

import asyncio
import contextlib
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple

from rota.projections.live.state import State
from rota.scheduler.engine import Engine, Input, PassFailed
from rota.scheduler.nodes.liveness import Timeouts
from rota.schemas.journal.facts import ExperimentFact, Fact
from rota.schemas.messages.reports import TICK_SECONDS, Reports, Tick
from rota.streams.health import Health
from rota.streams.journal.writer import Deliveries, JournalWriter
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaProblem
from rota.streams.kafka.topics import COMMANDS, JOURNAL, REPORTS
from rota.streams.leadership import dispatch
from rota.streams.leadership.dispatch import Dispatcher
from rota.streams.leadership.inputs import Inputs
from rota.streams.leadership.poison import Poison

SLICE_SECONDS = 0.01
"""How long taking inputs, or placing, may go on before the other gets its turn."""
FULL_BATCH_FACTS = 1000
"""Then reports wait for the next. A large batch is slow to write, which would make the next larger still."""
FETCH_TURNS = 12
"""About how many turns of the loop lie between one fetch of Faust's and the next."""
JOURNAL_CHECK_SECONDS = 5.0


class LeaderContext(NamedTuple):
    """What outlasts a term."""

    inputs: Inputs
    dispatcher: Dispatcher
    poison: Poison
    health: Health
    admin: Admin
    timeouts: Timeouts
    on_accepted: Callable[[State, list[Fact]], None]


class Leader:
    def __init__(self, context: LeaderContext, state: State, writer: JournalWriter, assignment: int) -> None:
        self._context = context
        self._inputs = context.inputs
        self._state = state
        self._writer = writer
        self._assignment = assignment
        self._engine = Engine(state, writer.epoch, timeouts=context.timeouts)
        self._journal_end = 0
        self._suspect: Input | None = None

    async def run(self) -> None:
        """Lead until the partitions go. The state is then all accepted; after an exception, drop it."""
        chores = [asyncio.create_task(self._send_ticks()), asyncio.create_task(self._watch_journal())]
        try:
            if not self._state.timeline:
                self._engine.start_timeline(uuid.uuid4().hex[:16], time.time())
            self._context.poison.remedy(self._engine, time.time())
            await self._commit()
            while self._inputs.assignments == self._assignment:
                await self._step()
            await self._commit(last=True)
        finally:
            for chore in chores:
                chore.cancel()
            self._state.issued = None  # a standby issues no orders

    async def _step(self) -> None:
        self._inputs.changed.clear()
        if self._journal_end > self._writer.offset:
            await self._commit(last=True)
            await self._writer.read_back()
        if self._context.poison.careful:
            await self._take_singly()
        else:
            self._take_inputs()
        started = time.perf_counter()
        more = self._schedule(started + SLICE_SECONDS)
        wrote = await self._commit(started)
        if more or len(self._inputs):
            await _give_way()
        elif not wrote:
            await self._wait_for_work()

    async def _commit(self, started: float | None = None, last: bool = False) -> bool:
        """Write what is decided, and dispatch it. True after a write, during which inputs may be taken."""
        facts, dispatches = self._engine.drain()
        health, position = self._context.health, self._state.position
        deliveries = self._send(facts) if facts else None
        parcels = dispatch.pack(dispatches)
        if deliveries is not None:
            sent = time.perf_counter()
            health.decision_seconds.observe(sent - (started or sent))
            if not (last or self._context.poison.careful):
                await self._take_inputs_until(deliveries)
            await self._writer.confirm(deliveries)
        self._context.dispatcher.send(parcels)
        if deliveries is not None:
            health.write_seconds.observe(time.perf_counter() - sent)
            health.position = position
            self._context.on_accepted(self._state, facts)
        return deliveries is not None

    def _send(self, facts: list[Fact]) -> Deliveries:
        try:
            return self._writer.send(facts)
        except Exception as error:
            poison = self._context.poison
            if self._suspect is not None:
                poison.blame_input(self._suspect, error)
            elif poison.careful:
                placed = (fact.experiment for fact in facts if isinstance(fact, ExperimentFact))
                poison.blame_experiment(next(placed, None), error)
            poison.blame_nothing()
            raise

    async def _take_inputs_until(self, deliveries: Deliveries) -> None:
        changed = self._inputs.changed
        deliveries.add_done_callback(lambda _: changed.set())
        while not deliveries.done():
            changed.clear()
            await (_give_way() if self._take_inputs() else changed.wait())

    def _take_inputs(self) -> bool:
        """True if its time ran out."""
        deadline = time.perf_counter() + SLICE_SECONDS
        while time.perf_counter() < deadline:
            full = self._engine.undrained_facts >= FULL_BATCH_FACTS
            if (message := self._inputs.take_command() if full else self._inputs.take()) is None:
                return False
            self._take(message)
        return True

    async def _take_singly(self) -> None:
        """A batch for each input, so that one whose facts cannot be written is known."""
        for message in list(iter(self._inputs.take, None)):
            self._suspect = message
            self._take(message)
            await self._commit(last=True)
        self._suspect = None

    def _take(self, message: Input) -> None:
        if isinstance(message, Tick):
            self._context.health.unheard_ticks = 0
            if message.epoch == self._writer.epoch:
                self._context.dispatcher.last_handled_tick = message.number
        elif self._context.poison.bars(message):
            self._context.health.rejected[REPORTS if isinstance(message, Reports) else COMMANDS] += 1
            return
        try:
            self._engine.take(message, time.time())
        except Exception as error:
            self._context.poison.blame_input(message, error)
            raise

    def _schedule(self, deadline: float) -> bool:
        try:
            while more := self._engine.schedule(time.time()):
                if time.perf_counter() > deadline:
                    break
        except PassFailed as failure:
            self._context.poison.blame_experiment(failure.experiment, failure)
            raise
        return more

    async def _wait_for_work(self) -> None:
        changed, due_at = self._inputs.changed, self._engine.due_at
        wait_s = TICK_SECONDS if due_at is None else due_at - time.time()
        if wait_s >= TICK_SECONDS:  # a tick comes sooner
            await changed.wait()
            return
        timer = asyncio.get_running_loop().call_later(max(wait_s, 0.001), changed.set)
        await changed.wait()
        timer.cancel()

    async def _send_ticks(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self._context.dispatcher.tick(self._writer.epoch)

    async def _watch_journal(self) -> None:
        """A leader with nothing to write would otherwise never learn of a foreign claim."""
        while True:
            await asyncio.sleep(JOURNAL_CHECK_SECONDS)
            with contextlib.suppress(KafkaProblem):
                self._journal_end = (await asyncio.to_thread(self._context.admin.end_offsets, JOURNAL))[0]
                self._inputs.changed.set()


async def _give_way() -> None:
    """With a slice in each of those turns, a command would wait in Kafka for all of them."""
    for _ in range(FETCH_TURNS):
        await asyncio.sleep(0)
