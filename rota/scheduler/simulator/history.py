"""Replays the cluster's own history under a what-if scenario.

The journal is read twice. The first pass measures the real run and learns how long each attempt ran. The second feeds
the simulation the external inputs (submissions, commands and node changes) at their real times.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile

from rota.projections.apply import apply
from rota.projections.live import snapshot
from rota.projections.live.experiment import Attempt
from rota.projections.live.state import State
from rota.scheduler.simulator.changes import Changes, PolicyChanges, read_nodes
from rota.scheduler.simulator.clock import SimulatedRun, Simulation
from rota.scheduler.simulator.external_inputs import ExternalInputs
from rota.scheduler.simulator.tally import Tally
from rota.schemas.http.simulation import Comparison, Scenario
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.inventory import Inventory
from rota.schemas.views import timestamp

Journal = Callable[[], Iterable[Fact]]
"""A function that reads the journal from its start, and gives the same facts each time."""

_FIRST_PASS_SHARE = 0.25
"""The fraction of the progress bar that the first pass over the journal fills."""
_PROGRESS_FACTS = 2000


class _History:
    """What really happened from `since` on. It is the simulation's workload."""

    def __init__(self, journal: Iterator[Fact], since: float | None, now: float) -> None:
        self.nodes: dict[str, Inventory] = {}
        self.scopes: set[str] = set()
        self.observers: list[Callable[[Fact], None]] = []
        self._runs: dict[str, list[SimulatedRun]] = {}
        self._used: dict[str, int] = {}
        self._stops: dict[str, float] = {}
        self._totals: dict[tuple[int, str], tuple[int, float]] = {}
        self._state = state = State()
        self.skipped = 0
        """How many facts come before the simulated period."""
        first = next(dropwhile(lambda fact: self._skip(fact, since), journal), None)
        busy = any(each.outcome is None for each in state.experiments.values())
        self.since = since if since is not None and busy else now if first is None else first.at
        self.start = snapshot.load(snapshot.dump(state))
        self.start.now = self.since = max(self.since, state.now)
        self.tally = Tally(state, self.since)
        self.nodes |= {name: node.inventory for name, node in state.nodes.items()}
        for fact in [first] if first else []:
            self._read(fact)
        for fact in journal:
            self._read(fact)
        self.unfinished = any(each.outcome is None for each in state.experiments.values())
        self.scopes = set(state.accounts)
        self.until = max(now, state.now)
        for job in state.attempts:
            self._runs.setdefault(job, []).append(SimulatedRun(math.inf))

    def run(self, attempt: Attempt) -> SimulatedRun:
        """The job's next real run.

        A job that never ran takes its group's mean, else its estimate, else it never ends.
        """
        if runs := self._runs.get(attempt.job):
            return runs[min(self._used.get(attempt.job, 0), len(runs) - 1)]
        if total := self._totals.get((attempt.experiment, attempt.group)):
            return SimulatedRun(total[1] / total[0])
        estimate = self.start.group_of(attempt).spec.estimate
        return SimulatedRun(math.inf if estimate is None else estimate)

    def stop_seconds(self, attempt: Attempt) -> float:
        return self._stops.get(attempt.job, 0.0)

    def observe(self, fact: Fact) -> None:
        if isinstance(fact, facts.AttemptEnded) and _is_job_outcome(fact):
            self._used[fact.job] = self._used.get(fact.job, 0) + 1
            if self._used[fact.job] > len(self._runs.get(fact.job, ())) and fact.reason == "timeout":
                # End the job at its next attempt, or `on_timeout: requeue` would requeue it for ever.
                self._runs[fact.job] = [SimulatedRun(0.0)]
        for observer in self.observers:
            observer(fact)

    def _skip(self, fact: Fact, since: float | None) -> bool:
        """Apply a fact and return True if it precedes the first work from `since` on.

        Leading idle time is not measured.
        """
        if since is None or fact.at >= since:
            brings_work = isinstance(fact, facts.ExperimentSubmitted | facts.JobRetried)
            if brings_work or len(self._state.experiments) > len(self._state.finished):
                return False
        apply(self._state, fact)
        self.skipped += 1
        return True

    def _read(self, fact: Fact) -> None:
        if isinstance(fact, facts.AttemptStopping):
            self._stops[fact.job] = -fact.at
        elif isinstance(fact, facts.AttemptEnded):
            self._learn(self._state.attempts[fact.job], fact)
        elif isinstance(fact, facts.RankAmended) and fact.final:
            self._runs.setdefault(fact.job, []).append(
                SimulatedRun(fact.elapsed, fact.reason, fact.exit_code)
            )
        elif isinstance(fact, facts.NodeJoined):
            self.nodes[fact.node] = fact.inventory
        apply(self._state, fact)
        self.tally.observe(fact)

    def _learn(self, attempt: Attempt, fact: facts.AttemptEnded) -> None:
        if self._stops.get(fact.job, 0.0) < 0:
            self._stops[fact.job] += fact.at
        if not _is_job_outcome(fact):
            return
        allocated = fact.at - attempt.placed_at
        group = self._state.group_of(attempt)
        limit, score = (
            group.time_limit(attempt.index),
            group.trials.scores.get(attempt.index) if group.trials else None,
        )
        counted = min(fact.elapsed, allocated, math.inf if limit is None else limit * (1 - 1e-9))
        self._runs.setdefault(fact.job, []).append(
            SimulatedRun(allocated, fact.reason, fact.exit_code, allocated - counted, score)
        )
        if fact.reason != "cancelled":
            runs, seconds = self._totals.get((attempt.experiment, attempt.group), (0, 0.0))
            self._totals[attempt.experiment, attempt.group] = runs + 1, seconds + allocated


def _is_job_outcome(fact: facts.AttemptEnded) -> bool:
    """Whether the job itself caused this end.

    Preemptions, declines and node losses depend on placement, so are not replayed.
    """
    return fact.reason not in ("preempted", "node_lost", "declined")


def replay(
    journal: Journal,
    length: int,
    scenario: Scenario,
    since: float | None,
    now: float,
    progress: Callable[[float], None] = lambda _: None,
) -> Comparison:
    """Compare the real history with its simulation under `scenario`. Raises ValueError for an invalid scenario."""
    # Parse the scenario first, so that a typing error is refused before the long read of the journal.
    read_nodes(scenario.add_nodes)
    PolicyChanges(scenario.policy)
    history = _History(
        _with_progress(journal(), length, lambda part: progress(part * _FIRST_PASS_SHARE)), since, now
    )
    changes = Changes(scenario, history.nodes, history.scopes)
    simulation = Simulation(history.start, history)
    tally = Tally(history.start, history.since)
    inputs = ExternalInputs(simulation, changes)
    history.observers += [tally.observe, inputs.observe]
    simulation.adopt_running()
    inputs.begin()

    second = _with_progress(
        journal(), length, lambda part: progress(_FIRST_PASS_SHARE + part * (1 - _FIRST_PASS_SHARE))
    )
    for position, fact in enumerate(second):
        if position >= history.skipped and inputs.concerns(fact):
            if fact.at > simulation.now:
                inputs.resolve_dependencies()
                simulation.schedule()
                simulation.advance(fact.at, inputs.resolve_dependencies)
            inputs.handle(fact)
    inputs.resolve_dependencies()
    simulation.schedule()
    # The run times of unfinished jobs are unknown, so if there are any, both runs are cut off at the present.
    simulation.advance(history.until if history.unfinished else math.inf, inputs.resolve_dependencies)
    simulation.schedule()
    until = history.until if history.unfinished else max(history.tally.last_activity, tally.last_activity)

    return Comparison(
        since=timestamp(history.since),
        seconds=max(0.0, until - history.since),
        changes=changes.sentences,
        actual=history.tally.summary(until),
        simulated=tally.summary(until),
    )


def _with_progress(journal: Iterable[Fact], length: int, progress: Callable[[float], None]) -> Iterator[Fact]:
    for position, fact in zip(range(length), journal, strict=False):
        if not position % _PROGRESS_FACTS:
            progress(position / length)
        yield fact
