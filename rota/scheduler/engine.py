"""All that a leader decides, with no I/O: messages go in, and facts and dispatches come out."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from rota.projections.apply import apply
from rota.projections.live.state import State
from rota.scheduler.commands import dispatch
from rota.scheduler.lifecycle import prefetch, timers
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
    facts: list[Fact]
    """To be written as one batch."""
    dispatches: list[tuple[str, Orders | Refused]]
    """Each with its node. To be sent only when this batch and all before it are accepted."""


class InputFailed(Exception):
    """The state is now unsound. Rebuild it, and pass `input` to the new engine's `reject`."""

    def __init__(self, input: Input, cause: Exception) -> None:
        super().__init__(_describe(cause))
        self.input = input


class PassFailed(Exception):
    """The state is now unsound. Rebuild it, and pass `experiment` to the new engine's `hold`."""

    def __init__(self, experiment: int | None, cause: Exception) -> None:
        super().__init__(_describe(cause))
        self.experiment = experiment


class Engine:
    """It applies facts as it decides them, so its state runs ahead of the journal, and dies with it."""

    def __init__(self, state: State, epoch: int, timeouts: Timeouts | None = None) -> None:
        self.state = state
        self._epoch = epoch
        self._facts: list[Fact] = []
        self._issued: list[tuple[str, Order]] = []
        state.issued = self._issued
        self._liveness = Liveness(state, timeouts or Timeouts())
        self._sessions = Sessions(state, self._liveness)
        self._planner = Planner(state)

    def start_timeline(self, timeline: str, now: float) -> None:
        self._record([facts.TimelineStarted(self._clock(now), timeline)])

    def take(self, message: Input, now: float) -> None:
        now = self._clock(now)
        try:
            if isinstance(message, Reports):
                self._record(self._sessions.take(message, now))
            elif isinstance(message, Command):
                self._record(dispatch.command(self.state, message, now))
            elif message.epoch == self._epoch:
                self._record(self._liveness.tick(now))
                self._sessions.answer_heartbeats()
        except Exception as error:
            raise InputFailed(self._culprit(message), error) from error

    def schedule(self, now: float) -> bool:
        """Run the timers and one bounded step of placement. True when there is more to do."""
        now = self._clock(now)
        try:
            self._record(timers.run_due(self.state, now))
            if not self._liveness.calling_roll:
                self._record(self._planner.step(now))
                if not self._planner.more:
                    self._fill_lines(now)
        except Exception as error:
            raise PassFailed(self._planner.placing, error) from error
        due_at = self.due_at
        return self._planner.more or (due_at is not None and due_at <= now)

    @property
    def due_at(self) -> float | None:
        """When `schedule` has work even if no input comes."""
        return self.state.timers.next_due_at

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
            self._sessions.poison(message, error)
            self.take(message, now)

    def hold(self, experiment: int, reason: str, now: float) -> None:
        """Keep an experiment that made a pass fail out of the queue, until an admin unpauses it."""
        if experiment in self.state.experiments:
            self._record([facts.ExperimentHeld(self._clock(now), experiment, reason)])

    def _fill_lines(self, now: float) -> None:
        for name, length in self._sessions.prefetch_depths.items():
            if length and (node := self.state.nodes.get(name)):
                self._record(prefetch.fill(self.state, node, length, now))
        self._sessions.prefetch_depths.clear()

    def _record(self, decided: Iterable[Fact]) -> None:
        state, keep = self.state, self._facts.append
        for fact in decided:
            apply(state, fact)
            keep(fact)

    def _clock(self, now: float) -> float:
        """Journal time never goes back, whatever the clocks of successive leaders say."""
        return max(round(now, 6), self.state.now)

    def _culprit(self, message: Input) -> Input:
        if not isinstance(message, Reports):
            return message
        taking = self._sessions.taking
        return replace(
            message, reports=[] if taking is None else message.reports[: taking - message.first + 1]
        )


def _describe(error: Exception) -> str:
    return ascii(error)[:MAX_ERROR_CHARACTERS]
