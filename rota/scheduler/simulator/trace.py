"""Simulates a workload trace. Each job is its own experiment, which the scheduler first sees at its `submit` time."""

import math
from collections.abc import Callable
from itertools import groupby
from typing import NamedTuple

from rota.projections.live.experiment import Attempt
from rota.projections.live.state import State
from rota.scheduler.lifecycle import dependencies
from rota.scheduler.planning.packing import Packing
from rota.scheduler.simulator.changes import Changes
from rota.scheduler.simulator.clock import SimulatedRun, Simulation
from rota.scheduler.simulator.tally import Tally, actual_summary
from rota.schemas.http.simulation import Comparison, Scenario
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Seat
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.inventory import Inventory
from rota.schemas.spec.policy import project_scope, user_scope
from rota.specfile.formats.traces import TraceJob

_GROUP = "job"


class Placement(NamedTuple):
    """Where and when one attempt of a trace's job ran. `end` is None if it never ended."""

    name: str
    start: float
    end: float | None
    ranks: list[Seat]


class Trace:
    """A simulation of a trace's jobs on the given nodes.

    With `queue=False`, a job that cannot start at once is dropped.
    """

    def __init__(
        self,
        nodes: dict[str, Inventory],
        jobs: list[TraceJob],
        scenario: Scenario | None = None,
        *,
        queue: bool = True,
        packing: Packing | None = None,
    ) -> None:
        self.placements: list[Placement] = []
        """One entry for each attempt, in order of start."""
        self._jobs = sorted(jobs, key=lambda job: job.submit)
        """The jobs in order of submission. A job's experiment id is its position here, counted from 1."""
        self._queue = queue
        self._nodes = nodes
        self._state = state = State()
        self._since = state.now = self._jobs[0].submit if jobs else 0.0
        self._tally = Tally(state, self._since)
        self._simulation = Simulation(state, self, packing)
        self._open: dict[int, int] = {}
        """For each running job's experiment id, its index in `placements`."""
        self._succeeded: dict[str, bool] = {}
        self._dependants: dict[str, list[int]] = {}
        self._ended: list[int] = []
        self._released: list[int] = []
        scopes = {user_scope(job.user) for job in jobs} | {project_scope(job.project) for job in jobs}
        self._changes = Changes(scenario or Scenario(), nodes, sorted(scopes))
        for name, inventory in nodes.items():
            if name not in self._changes.removed:
                self._simulation.record([facts.NodeJoined(state.now, name, "", "", 1, inventory)])
        self._simulation.record(self._changes.facts(state, state.now))

    def play(self, progress: Callable[[float], None] = lambda _: None) -> Comparison:
        simulation = self._simulation
        # Without a queue, jobs are placed one by one in file order. With one, jobs submitted together compete.
        for _, arrivals in groupby(
            enumerate(self._jobs, 1), key=lambda each: each[1].submit if self._queue else each[0]
        ):
            for number, job in arrivals:
                if job.submit > simulation.now or not self._queue:
                    simulation.advance(job.submit, self._resolve_dependencies)
                self._submit(number, job)
                progress(number / len(self._jobs))
            self._resolve_dependencies()
            simulation.schedule()
        simulation.advance(math.inf, self._resolve_dependencies)
        until = max(self._tally.last_activity, self._jobs[-1].submit if self._jobs else 0.0)
        ends = [
            job.actual_start + (job.duration or 0.0) for job in self._jobs if job.actual_start is not None
        ]
        until = max([until, *ends])
        return Comparison(
            seconds=until - self._since,
            changes=self._changes.sentences,
            actual=actual_summary(self._jobs, self._nodes.values(), self._since, until) if ends else None,
            simulated=self._tally.summary(until),
        )

    def run(self, attempt: Attempt) -> SimulatedRun:
        duration = self._jobs[attempt.experiment - 1].duration
        return SimulatedRun(math.inf if duration is None else duration)

    def stop_seconds(self, attempt: Attempt) -> float:
        return 0.0

    def observe(self, fact: Fact) -> None:
        self._tally.observe(fact)
        if isinstance(fact, facts.AttemptPlaced):
            self._open[fact.experiment] = len(self.placements)
            self.placements.append(Placement(self._jobs[fact.experiment - 1].name, fact.at, None, fact.ranks))
        elif isinstance(fact, facts.AttemptEnded):
            at = self._open.pop(fact.experiment)
            self.placements[at] = self.placements[at]._replace(end=fact.at)
        elif isinstance(fact, facts.ExperimentEnded):
            self._succeeded[self._jobs[fact.experiment - 1].name] = fact.state == "succeeded"
            self._ended.append(fact.experiment)

    def _submit(self, number: int, job: TraceJob) -> None:
        now = self._simulation.now
        spec = ExperimentSpec(job.name, {_GROUP: job.spec}, job.project, job.deadline)
        self._simulation.record([facts.ExperimentSubmitted(now, number, job.user, spec)])
        # A trace's dependencies can span users and submission times, which one experiment's cannot. So the experiment
        # is held until its dependencies have ended.
        if job.needs:
            self._simulation.record([facts.ExperimentHeld(now, number, "it needs other jobs")])
            for need in job.needs:
                self._dependants.setdefault(need, []).append(number)
            self._check_dependencies(number)
        else:
            self._released.append(number)

    def _check_dependencies(self, number: int) -> None:
        experiment = self._state.experiments.get(number)
        if experiment is None or experiment.held is None:
            return
        outcomes = [self._succeeded.get(need) for need in self._jobs[number - 1].needs]
        if False in outcomes:
            self._drop(number)
        elif all(outcomes):
            self._simulation.record([facts.ExperimentReleased(self._simulation.now, number, "")])
            self._released.append(number)

    def _resolve_dependencies(self) -> None:
        """Release or drop the dependants of jobs that have ended.

        Without a queue, also drop jobs that cannot start now.
        """
        simulation = self._simulation
        while self._ended or self._released:
            ended, self._ended = self._ended, []
            for number in ended:
                simulation.record([facts.ExperimentArchived(simulation.now, number)])
                for dependant in self._dependants.pop(self._jobs[number - 1].name, ()):
                    self._check_dependencies(dependant)
            released, self._released = self._released, []
            if released and not self._queue:
                simulation.schedule()
                for number in released:
                    if self._state.experiments[number].started_at is None:
                        self._drop(number)

    def _drop(self, number: int) -> None:
        experiment, now = self._state.experiments[number], self._simulation.now
        self._simulation.record([facts.JobEnded(now, number, _GROUP, [(0, 1)], "cancelled")])
        self._simulation.record(
            dependencies.resolve_dependencies(experiment, experiment.groups.values(), now)
        )
