"""The leader's decisions, with no I/O: commands, reports and ticks go in, and facts and orders to nodes come out."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from rota.projections.apply import apply
from rota.projections.live.state import State
from rota.scheduler.commands import dispatch
from rota.scheduler.commands.scheduled_runs import ScheduleClock
from rota.scheduler.lifecycle import maintenance, overstays, timers
from rota.scheduler.nodes.liveness import Liveness, Timeouts
from rota.scheduler.nodes.sessions import Sessions
from rota.scheduler.planning.planner import Planner
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages.commands import Command
from rota.schemas.messages.orders import Order, Orders, Refused
from rota.schemas.messages.reports import Reports, Tick

Input = Command | Reports | Tick

MAX_ERROR_CHARACTERS = 500


class DecidedBatch(NamedTuple):
    """What the engine has decided since it was last drained."""

    facts: list[Fact]
    """To be written to the journal as one batch."""
    dispatches: list[tuple[str, Orders | Refused]]
    """Records for nodes, by node name. Send them only once the journal has accepted this batch and all before it."""


class InputFailed(Exception):
    """Deciding an input raised an exception, and may have left the state half changed.

    Rebuild the state from the journal, and pass `input` to the new engine's `reject`.
    """

    def __init__(self, input: Input, cause: Exception) -> None:
        super().__init__(_describe(cause))
        self.input = input


class PassFailed(Exception):
    """A scheduling pass raised an exception, and may have left the state half changed.

    Rebuild the state from the journal, and pass `experiment`, which was being placed, to the new engine's `hold`.
    """

    def __init__(self, experiment: int | None, cause: Exception) -> None:
        super().__init__(_describe(cause))
        self.experiment = experiment


class Engine:
    """The scheduler for one term of a leader.

    It applies each fact as it decides it, so its state runs ahead of the journal and must be dropped with the term.
    """

    def __init__(self, state: State, epoch: int, timeouts: Timeouts | None = None) -> None:
        self.state = state
        self._epoch = epoch
        self._facts: list[Fact] = []
        self._issued: list[tuple[str, Order]] = []
        state.issued = self._issued
        self._liveness = Liveness(state, timeouts or Timeouts())
        self._sessions = Sessions(state, self._liveness)
        self._planner = Planner(state)
        self._overstays_due_at = 0.0
        self._schedules = ScheduleClock(state)

    def start_timeline(self, timeline: str, now: float) -> None:
        self._record([facts.TimelineStarted(self._clock(now), timeline)])

    def handle(self, message: Input, now: float) -> None:
        """Decide one command, record of reports, or tick. Raises `InputFailed`."""
        own_time, now = now, self._clock(now)
        try:
            if isinstance(message, Reports):
                self._record(self._sessions.handle(message, now))
            elif isinstance(message, Command):
                self._record(dispatch.command(self.state, message, now))
            elif message.epoch == self._epoch:
                self._record(self._liveness.tick(now, own_time))
                self._sessions.answer_heartbeats()
                self._record(maintenance.follow_all_windows(self.state, now))
                if now >= self._overstays_due_at:
                    self._overstays_due_at = now + overstays.CHECK_SECONDS
                    self._record(overstays.stop_overstays(self.state, now))
        except Exception as error:
            raise InputFailed(self._failed_part(message), error) from error

    def schedule(self, now: float) -> bool:
        """Run the timers and one bounded step of placement. True when there is more to do."""
        now = self._clock(now)
        try:
            self._record(timers.run_due(self.state, now))
            if not self._liveness.awaiting_first_contact:
                self._record(self._schedules.run_due(now))
                self._record(self._planner.step(now))
                if not self._planner.more:
                    self._fill_prefetch_queues(now)
        except Exception as error:
            raise PassFailed(self._planner.placing, error) from error
        due_at = self.due_at
        return self._planner.more or (due_at is not None and due_at <= now)

    @property
    def due_at(self) -> float | None:
        """When the next timer is due, at which time `schedule` must be called even if no input comes."""
        return min(filter(None, (self.state.timers.next_due_at, self._schedules.due_at)), default=None)

    @property
    def undrained_facts(self) -> int:
        return len(self._facts)

    def drain(self) -> DecidedBatch:
        output = DecidedBatch(self._facts, self._sessions.dispatches(self._issued))
        self._facts = []
        self._issued.clear()
        return output

    def reject(self, message: Input, error: str, now: float) -> None:
        """Journal an input that made an earlier engine fail, so that it is never decided again."""
        if isinstance(message, Command) and message.id not in self.state.commands:
            outcome = Outcome(
                "failed", f"The scheduler failed on this and changed nothing: please report {error}."
            )
            self._record([dispatch.done(message, outcome, self._clock(now))])
        elif isinstance(message, Reports) and message.reports:
            self._sessions.reject_last_report(message, error)
            self.handle(message, now)

    def hold(self, experiment: int, reason: str, now: float) -> None:
        """Hold an experiment that made a scheduling pass fail: none of it is placed until an admin unpauses it."""
        if experiment in self.state.experiments:
            self._record([facts.ExperimentHeld(self._clock(now), experiment, reason)])

    def _fill_prefetch_queues(self, now: float) -> None:
        for name, requests in self._sessions.prefetch_requests.items():
            if requests and (node := self.state.nodes.get(name)):
                self._record(self._planner.prefetcher.fill(node, requests, now))
        self._sessions.prefetch_requests.clear()

    def _record(self, decided: Iterable[Fact]) -> None:
        state, keep = self.state, self._facts.append
        for fact in decided:
            apply(state, fact)
            keep(fact)

    def _clock(self, now: float) -> float:
        """Journal time never goes back, whatever the clocks of successive leaders say."""
        return max(round(now, 6), self.state.now)

    def _failed_part(self, message: Input) -> Input:
        """The input to reject. A record of reports is cut after the report that was being processed."""
        if not isinstance(message, Reports):
            return message
        current_report = self._sessions.current_report
        return replace(
            message,
            reports=[] if current_report is None else message.reports[: current_report - message.first + 1],
        )


def _describe(error: Exception) -> str:
    return ascii(error)[:MAX_ERROR_CHARACTERS]
