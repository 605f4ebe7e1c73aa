"""The real planner on a virtual clock. Only nodes are simulated: they report what the `Workload` says attempts do."""

import heapq
import math
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple, Protocol

from rota.projections.apply import apply
from rota.projections.live.experiment import Attempt, Experiment
from rota.projections.live.state import State
from rota.scheduler.lifecycle import after, attempts, timers
from rota.scheduler.planning.packing import Packing
from rota.scheduler.planning.planner import Planner
from rota.schemas.base.ids import Reason
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.messages import reports

NO_OUTPUTS = reports.OutputSize(0, 0)


class SimulatedRun(NamedTuple):
    """How an attempt runs and ends if the scheduler does not stop it."""

    seconds: float
    """The time from the attempt's placement to its end."""
    reason: Reason = "exit"
    exit_code: int | None = 0
    idle_seconds: float = 0.0
    """The part of `seconds` that does not count towards the time limit: starting up, and being paused."""
    score: float | None = 0.0
    """For a trial, the value that it reports for the objective, if any."""


class Workload(Protocol):
    """The true run times and outcomes of jobs. Only the simulated nodes read them; the planner never does."""

    def run(self, attempt: Attempt) -> SimulatedRun: ...

    def stop_seconds(self, attempt: Attempt) -> float: ...

    def observe(self, fact: Fact) -> None:
        """Called after each fact is applied."""


class _End(NamedTuple):
    at: float
    serial: int
    attempt: Attempt
    run: SimulatedRun


class Simulation:
    """A discrete-event simulation that applies the planner's facts to `state` and reports in place of the nodes."""

    def __init__(self, state: State, workload: Workload, packing: Packing | None = None) -> None:
        self.state = state
        self.now = state.now
        self._workload = workload
        self._planner = Planner(state, packing)
        self._ends: list[_End] = []
        self._serial = count()
        self._pending_orders: list[Fact] = []
        self._review_at = math.inf

    def adopt_running(self) -> None:
        """Schedule the ends of the attempts that were already running in the initial state."""
        for experiment in self.state.experiments.values():
            self._sample_trials(experiment)
        for attempt in list(self.state.attempts.values()):
            self._start(attempt)
            if attempt.stopping is not None:
                self._stop(attempt)

    def record(self, decided: Iterable[Fact]) -> None:
        for fact in decided:
            apply(self.state, fact)
            self._workload.observe(fact)
            if isinstance(fact, facts.AttemptPlaced | facts.AttemptStopping):
                self._pending_orders.append(fact)
            elif isinstance(fact, facts.TimeLimitSet):
                self._replan_ends(fact.experiment, fact.group)
            elif isinstance(fact, facts.ExperimentSubmitted | facts.SearchExtended):
                self._sample_trials(self.state.experiments[fact.experiment])

    def _sample_trials(self, experiment: Experiment) -> None:
        """Give every trial parameters at once. Their values do not matter, since the workload decides each run."""
        for group in experiment.groups.values() if experiment.has_objective else ():
            if search := group.spec.search:
                params = dict.fromkeys(search.space, "")
                for index in range(group.size):
                    if not group.params(index):
                        self.record(
                            [facts.TrialSuggested(self.now, experiment.id, group.name, index, params)]
                        )

    def advance(self, to: float, after_ends: Callable[[], None] = lambda: None) -> None:
        """Simulate up to time `to`.

        Attempts due exactly then are ended, but the caller must `schedule` to replace them.
        """
        while (at := self._next_event()) <= to and at < math.inf:
            self.now = max(self.now, at)
            self._end_due()
            after_ends()
            if at == to:
                break
            self.schedule()
        if to < math.inf:
            self.now = max(self.now, to)

    def schedule(self) -> None:
        reviews = self.now >= self._planner.review_at
        while True:
            if self.state.changed_dependencies:
                self.record(after.follow_changes(self.state, self.now))
            self.record(self._planner.step(self.now))
            self._execute_orders()
            if not self._planner.more:
                break
        # If this pass came too early for the planner's periodic review, schedule one, as the live leader's tick does.
        self._review_at = math.inf if reviews or not self.state.queue.job_classes else self._planner.review_at

    def _next_event(self) -> float:
        due_at = self.state.timers.next_due_at
        return min(
            self._ends[0].at if self._ends else math.inf,
            math.inf if due_at is None else due_at,
            self._review_at,
        )

    def _end_due(self) -> None:
        state = self.state
        if self._review_at <= self.now:
            self._review_at = math.inf
        while self._ends and self._ends[0].at <= self.now:
            _, _, attempt, run = heapq.heappop(self._ends)
            for number, rank in enumerate(attempt.ranks):
                if not rank.ended:
                    elapsed = max(0.0, self.now - attempt.placed_at - run.idle_seconds)
                    about = (attempt.job, attempt.number, number)
                    ended = reports.RankEnded(
                        *about, run.reason, run.exit_code, elapsed=elapsed, outputs=NO_OUTPUTS
                    )
                    if (objective := state.group_of(attempt).spec.objective) and run.score is not None:
                        ended.metrics = {objective.metric: run.score}
                    self._report(attempt, ended)
            self._execute_orders()
        while (timer := state.timers.first_due(self.now)) is not None:
            self.record(timers.expire(state, timer, self.now))
            self._execute_orders()

    def _execute_orders(self) -> None:
        """Carry out the pending start and stop orders, as the nodes would."""
        pending, self._pending_orders = self._pending_orders, []
        for fact in pending:
            if isinstance(fact, facts.AttemptFact) and (attempt := self.state.attempts.get(fact.job)):
                (self._start if isinstance(fact, facts.AttemptPlaced) else self._stop)(attempt)

    def _start(self, attempt: Attempt) -> None:
        if len(attempt.ranks) > 1:
            self._report(
                attempt, reports.PortsChosen(attempt.job, attempt.number, 0, {reports.MASTER_PORT: 1})
            )
        for number in range(len(attempt.ranks)):
            self._report(attempt, reports.TaskStarted(attempt.job, attempt.number, number, 0))
        self._plan_end(attempt)

    def _plan_end(self, attempt: Attempt) -> None:
        run = self._workload.run(attempt)
        limit = self.state.group_of(attempt).time_limit(attempt.index)
        if limit is not None and run.reason != "timeout" and run.seconds - run.idle_seconds > limit:
            run = SimulatedRun(limit + run.idle_seconds, "timeout", None, run.idle_seconds)
        self._push_end(attempt, attempt.placed_at + run.seconds, run)

    def _replan_ends(self, experiment: int, group: str) -> None:
        """Reschedule the ends of a group's running attempts after its time limit has changed."""
        changed = {
            job: each
            for job, each in self.state.attempts.items()
            if (each.experiment, each.group) == (experiment, group) and each.started_at and not each.stopping
        }
        self._ends = [end for end in self._ends if changed.get(end.attempt.job) is not end.attempt]
        heapq.heapify(self._ends)
        for attempt in changed.values():
            self._plan_end(attempt)

    def _stop(self, attempt: Attempt) -> None:
        if attempt.stopping is not None:
            run = SimulatedRun(0.0, attempt.stopping.reason, attempt.stopping.exit_code)
            self._push_end(attempt, self.now + self._workload.stop_seconds(attempt), run)

    def _push_end(self, attempt: Attempt, at: float, run: SimulatedRun) -> None:
        heapq.heappush(self._ends, _End(round(at, 6), next(self._serial), attempt, run))

    def _report(self, attempt: Attempt, report: reports.RankReport) -> None:
        if node := self.state.nodes.get(attempt.ranks[report.rank].node):
            self.record(attempts.handle_rank_report(self.state, node, report, self.now))
