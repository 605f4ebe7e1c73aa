"""One term as leader: read inputs, write their facts to the journal, and only then send orders.

One batch is in flight at a time. On an idle cluster an input is decided and written at once. Under load, everything
that arrives during a write goes into the next batch.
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
"""The time slice for handling inputs, and for scheduling, so that neither starves the other."""
FULL_BATCH_FACTS = 1000
"""Once a batch has this many facts, reports wait for the next. Large batches write slowly, and so grow ever larger."""
LOOP_ITERATIONS_PER_FETCH = 12
"""About how many iterations of the event loop Faust needs to get from one fetch to the next."""
JOURNAL_CHECK_SECONDS = 5.0


class LeaderContext(NamedTuple):
    """Dependencies shared by all of this processor's terms as leader."""

    inputs: Inputs
    dispatcher: Dispatcher
    poison: Poison
    health: Health
    admin: Admin
    timeouts: Timeouts
    on_accepted: Callable[[State, list[Fact]], None]


class Leader:
    """Drives the engine for one epoch. Its state runs ahead of the journal by the facts that are not yet accepted."""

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
        """Lead until the partition assignment changes.

        On return, the journal has accepted every fact in the state. After an exception it may not have, so the caller
        must discard the state.
        """
        tasks = [asyncio.create_task(self._send_ticks()), asyncio.create_task(self._watch_journal())]
        try:
            if not self._state.timeline:
                self._engine.start_timeline(uuid.uuid4().hex[:16], time.time())
            self._context.poison.record_failure(self._engine, time.time())
            await self._commit()
            while self._inputs.assignments == self._assignment:
                await self._step()
            await self._commit(last=True)
        finally:
            for task in tasks:
                task.cancel()
            self._state.issued = None  # a standby issues no orders

    async def _step(self) -> None:
        self._inputs.changed.clear()
        if self._journal_end > self._writer.offset:
            await self._commit(last=True)
            await self._writer.read_back()
        if self._context.poison.isolating:
            await self._handle_one_per_batch()
        else:
            self._handle_inputs()
        started = time.perf_counter()
        more = self._schedule(started + SLICE_SECONDS)
        wrote = await self._commit(started)
        if more or len(self._inputs):
            await _yield_to_fetcher()
        elif not wrote:
            await self._wait_for_work()

    async def _commit(self, started: float | None = None, last: bool = False) -> bool:
        """Write the pending facts, and send their orders once the journal accepts them. True if anything was written.

        Unless `last` is set, further inputs are handled while the write is in flight.
        """
        facts, dispatches = self._engine.drain()
        health, position = self._context.health, self._state.position
        deliveries = self._send(facts) if facts else None
        records = dispatch.pack(dispatches, self._state.credentials)
        if deliveries is not None:
            sent = time.perf_counter()
            health.decision_seconds.observe(sent - (started or sent))
            if not (last or self._context.poison.isolating):
                await self._handle_inputs_until(deliveries)
            await self._writer.confirm(deliveries)
        self._context.dispatcher.send(records)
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
            elif poison.isolating:
                placed = (fact.experiment for fact in facts if isinstance(fact, ExperimentFact))
                poison.blame_experiment(next(placed, None), error)
            poison.start_isolating()
            raise

    async def _handle_inputs_until(self, deliveries: Deliveries) -> None:
        changed = self._inputs.changed
        deliveries.add_done_callback(lambda _: changed.set())
        while not deliveries.done():
            changed.clear()
            await (_yield_to_fetcher() if self._handle_inputs() else changed.wait())

    def _handle_inputs(self) -> bool:
        """Handle buffered inputs for one time slice. True if the slice ran out."""
        deadline = time.perf_counter() + SLICE_SECONDS
        while time.perf_counter() < deadline:
            full = self._engine.undrained_facts >= FULL_BATCH_FACTS
            if (message := self._inputs.take_command() if full else self._inputs.take()) is None:
                return False
            self._handle(message)
        return True

    async def _handle_one_per_batch(self) -> None:
        """Commit each input in its own batch, to identify one whose facts cannot be written."""
        for message in list(iter(self._inputs.take, None)):
            self._suspect = message
            self._handle(message)
            await self._commit(last=True)
        self._suspect = None

    def _handle(self, message: Input) -> None:
        if isinstance(message, Tick):
            self._context.health.unheard_ticks = 0
            if message.epoch == self._writer.epoch:
                self._context.dispatcher.last_handled_tick = message.number
        elif self._context.poison.blocks(message):
            self._context.health.rejected[REPORTS if isinstance(message, Reports) else COMMANDS] += 1
            return
        try:
            self._engine.handle(message, time.time())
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
        """Poll the journal's end offset. An idle leader would otherwise never notice another processor's claim."""
        while True:
            await asyncio.sleep(JOURNAL_CHECK_SECONDS)
            with contextlib.suppress(KafkaProblem):
                self._journal_end = (await asyncio.to_thread(self._context.admin.end_offsets, JOURNAL))[0]
                self._inputs.changed.set()


async def _yield_to_fetcher() -> None:
    """Let the event loop run long enough for Faust to fetch.

    Yielding only once would put a time slice between each of a fetch's steps, and commands would wait for them all.
    """
    for _ in range(LOOP_ITERATIONS_PER_FETCH):
        await asyncio.sleep(0)
