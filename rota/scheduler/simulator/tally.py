"""Wait times and utilisation, computed from facts, so that real and simulated runs are measured in the same way."""

import math
import statistics
from array import array
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rota.projections.live.experiment import WAITING, Experiment
from rota.projections.live.state import State
from rota.schemas.http.simulation import Point, Summary, Utilisation, Waits
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import Inventory
from rota.specfile.formats.traces import TraceJob

MAX_POINTS = 200
_LEVELS = _QUEUED, _RUNNING, _CPUS_USED, _CPUS, _GPUS_USED, _GPUS = range(6)


class Tally:
    """Accumulates a run's statistics from its facts."""

    def __init__(self, state: State, since: float) -> None:
        """Start measuring at `since`. `state` must be the state at that time."""
        self.last_activity = since
        self._state = state
        self._since = since
        self._levels = [0.0] * len(_LEVELS)
        self._steps = array("d")
        """The history of `_levels`, flattened: for each interval, its end time and then the six values."""
        self._changed_at = since
        self._queued: dict[int, int] = {}
        self._capacities: dict[str, tuple[float, float]] = {}
        self._ready_at: dict[int, dict[str, float]] = {}
        self._waits: dict[str, list[float]] = {}
        self._deadlines: dict[int, tuple[float, float]] = {}
        """For each experiment with a deadline: the deadline, and when the experiment ended."""
        self._jobs = self._preemptions = 0
        for experiment in state.experiments.values():
            if experiment.outcome is None:
                self._admit(experiment)
        for attempt in state.attempts.values():
            self._levels[_RUNNING] += 1
            for rank in attempt.ranks:
                if not rank.ended:
                    self._use(attempt.shape.cpu_millis, attempt.shape.gpu_millis * len(rank.gpus))
        for name in state.nodes:
            self._update_capacity(name)

    def observe(self, fact: Fact) -> None:
        """Count a fact. Call this after the fact has been applied to the state."""
        if isinstance(fact, facts.TaskStarted | facts.TaskEnded | facts.NodeReported):
            return
        if fact.at > self._changed_at:
            self._steps.extend((fact.at, *self._levels))
            self._changed_at = fact.at
        if isinstance(fact, facts.NodeFact):
            self._update_capacity(fact.node)
        elif isinstance(fact, facts.ExperimentArchived):
            self._ready_at.pop(fact.experiment, None)
            self._queued.pop(fact.experiment, None)
        elif isinstance(fact, facts.ExperimentFact) and (
            found := self._state.experiments.get(fact.experiment)
        ):
            self._observe_experiment(fact, found)

    def summary(self, until: float) -> Summary:
        series = _series(self._steps, self._levels, self._since, until)
        return replace(
            _summary(self._jobs, self._waits, series, self.last_activity - self._since),
            deadlines=len(self._deadlines),
            missed_deadlines=sum(min(end, until) > due for due, end in self._deadlines.values()),
            preemptions=self._preemptions,
        )

    def _observe_experiment(self, fact: facts.ExperimentFact, experiment: Experiment) -> None:
        if isinstance(fact, facts.AttemptPlaced):
            self._placed(fact, experiment)
        elif isinstance(fact, facts.RankEnded):
            self._use(-fact.cpu_millis, -fact.gpu_millis)
        elif isinstance(fact, facts.AttemptEnded):
            self._levels[_RUNNING] -= 1
            self._preemptions += fact.reason == "preempted"
            self.last_activity = fact.at
        elif isinstance(fact, facts.ExperimentSubmitted):
            self._admit(experiment)
        elif isinstance(fact, facts.SearchExtended):
            self._jobs += fact.trials - fact.indices[0][0]
        elif (
            isinstance(fact, facts.JobQueued)
            and fact.indices[0][0] not in experiment.groups[fact.group].tried
        ):
            ready = self._ready_at.setdefault(experiment.id, {})
            if experiment.groups[fact.group].queued_at == fact.at:
                ready[fact.group] = fact.at
        elif isinstance(fact, facts.ExperimentReleased):
            self._ready_at[experiment.id] = dict.fromkeys(experiment.groups, fact.at)
        elif isinstance(fact, facts.ExperimentEnded) and experiment.id in self._deadlines:
            self._deadlines[experiment.id] = self._deadlines[experiment.id][0], fact.at
        self._count_queued(experiment)

    def _admit(self, experiment: Experiment) -> None:
        for group in experiment.groups.values():
            self._jobs += sum(group.count(phase) for phase in WAITING)
            self._jobs -= sum(group.phase(index) in WAITING for index in group.tried)
        self._ready_at[experiment.id] = {name: group.queued_at for name, group in experiment.groups.items()}
        if experiment.spec.deadline is not None:
            self._deadlines[experiment.id] = experiment.submitted_at + experiment.spec.deadline, math.inf
        self._count_queued(experiment)

    def _placed(self, fact: facts.AttemptPlaced, experiment: Experiment) -> None:
        shape = experiment.groups[fact.group].spec.shape
        self._levels[_RUNNING] += 1
        for seat in fact.ranks:
            self._use(shape.cpu_millis, shape.gpu_millis * len(seat.gpus))
        if (
            fact.attempt == 1
            and (ready_at := self._ready_at.get(experiment.id, {}).get(fact.group)) is not None
        ):
            # A prefetched successor was never queued: it started as its dependency ended.
            group = experiment.groups[fact.group]
            is_successor = fact.behind and group.spec.needs and group.queued_at == experiment.submitted_at
            self._waits.setdefault(experiment.user, []).append(0.0 if is_successor else fact.at - ready_at)
        self.last_activity = fact.at

    def _count_queued(self, experiment: Experiment) -> None:
        queued = 0 if experiment.held else experiment.counts.get("queued", 0)
        self._levels[_QUEUED] += queued - self._queued.get(experiment.id, 0)
        self._queued[experiment.id] = queued

    def _use(self, cpu_millis: int, gpu_millis: int) -> None:
        self._levels[_CPUS_USED] += cpu_millis
        self._levels[_GPUS_USED] += gpu_millis

    def _update_capacity(self, name: str) -> None:
        node = self._state.nodes.get(name)
        cpus, gpus = self._capacities.get(name, (0, 0))
        serves = node is not None and node.state not in ("lost", "drained")
        offered = (node.inventory.cpu_millis, WHOLE * len(node.inventory.gpus)) if node and serves else (0, 0)
        self._capacities[name] = offered
        self._levels[_CPUS] += offered[0] - cpus
        self._levels[_GPUS] += offered[1] - gpus


def actual_summary(
    jobs: Sequence[TraceJob], nodes: Iterable[Inventory], since: float, until: float
) -> Summary:
    """The statistics of a run that another scheduler logged, from the jobs that have an `actual_start`."""
    levels = [0.0] * len(_LEVELS)
    for node in nodes:
        levels[_CPUS] += node.cpu_millis
        levels[_GPUS] += WHOLE * len(node.gpus)
    changes: list[tuple[float, int, float]] = []
    waits: dict[str, list[float]] = {}
    for job in jobs:
        if (start := job.actual_start) is None:
            continue
        shape, end = job.spec.shape, start + (job.duration or 0.0)
        waits.setdefault(job.user, []).append(start - job.submit)
        changes += [(job.submit, _QUEUED, 1), (start, _QUEUED, -1)]
        used = {
            _RUNNING: 1,
            _CPUS_USED: shape.ranks * shape.cpu_millis,
            _GPUS_USED: shape.ranks * shape.gpus * WHOLE,
        }
        changes += (
            change
            for level, amount in used.items()
            for change in ((start, level, amount), (end, level, -amount))
        )
    steps, last = array("d"), since
    for at, level, amount in sorted(changes):
        if at > last:
            steps.extend((last := at, *levels))
        levels[level] += amount
    return _summary(sum(map(len, waits.values())), waits, _series(steps, levels, since, until), last - since)


def _summary(jobs: int, by_user: dict[str, list[float]], series: list[Point], makespan: float) -> Summary:
    waits = [wait for each in by_user.values() for wait in each]
    return Summary(
        jobs=jobs,
        never_started=jobs - len(waits),
        waits=_describe(waits),
        users={user: _describe(by_user[user]) for user in sorted(by_user)},
        utilisation=Utilisation(
            _share([(point.cpus_used, point.cpus) for point in series]),
            _share([(point.gpus_used, point.gpus) for point in series]),
        ),
        deadlines=0,
        missed_deadlines=0,
        preemptions=0,
        makespan=makespan,
        series=series,
    )


def _series(past: "array[float]", levels: list[float], since: float, until: float) -> list[Point]:
    """Average the levels over equal slices of time. `past` has each interval's end and levels, and `levels` follow."""
    width = (until - since) / MAX_POINTS
    if width <= 0:
        return [_point(0.0, levels)]
    sums = [[0.0] * len(_LEVELS) for _ in range(MAX_POINTS)]
    steps, stride = past + array("d", (math.inf, *levels)), len(_LEVELS) + 1
    begin = 0.0
    for at in range(0, len(steps), stride):
        end = min(MAX_POINTS, (steps[at] - since) / width)
        for number in range(int(begin), math.ceil(end)):
            part = min(end, number + 1) - max(begin, number)
            sums[number] = [total + part * steps[at + 1 + n] for n, total in enumerate(sums[number])]
        begin = end
    return [_point(number * width, each) for number, each in enumerate(sums)]


def _point(time: float, levels: Sequence[float]) -> Point:
    queued, running, *millis = levels
    return Point(time, round(queued, 4), round(running, 4), *(round(each / WHOLE, 4) for each in millis))


def _share(pairs: list[tuple[float, float]]) -> float | None:
    offered = sum(whole for _, whole in pairs)
    return round(sum(used for used, _ in pairs) / offered, 6) if offered else None


def _describe(waits: list[float]) -> Waits:
    if not waits:
        return Waits(0, None, None, None, None)
    ordered = sorted(waits)
    p95 = ordered[math.ceil(0.95 * len(ordered)) - 1]
    figures = statistics.fmean(ordered), statistics.median(ordered), p95, ordered[-1]
    return Waits(len(ordered), *(round(figure, 6) for figure in figures))
