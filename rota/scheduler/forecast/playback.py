"""A coarse discrete-event simulation of an experiment's remaining jobs. Similar jobs start and end in batches."""

import heapq
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.forecast.capacity_model import (
    MAX_RELEASES,
    SAMPLED_GROUPS,
    CapacityModel,
    Pool,
    Release,
    Size,
    deviation,
    overlap,
)
from rota.scheduler.forecast.outages import Outage
from rota.scheduler.forecast.sampling import bands, sample
from rota.schemas.spec.experiment import Shape

MAX_SEPARATE_GROUPS = 256
"""In a larger experiment, groups of the same size with the same neighbours in the graph form one stage."""
MIN_BAND_SAMPLE = 16
"""The approximate minimum sample of groups from each band, which is a range of depths in the dependency graph."""
MAX_COUPLED_POOLS = 16
"""With more pools than this, as when many jobs are pinned to nodes, overlaps between pools are ignored."""
MAX_BATCHES = 64
"""Once many batches are running, a new one waits until it can fill at least 1/MAX_BATCHES of its stage's slots."""
_ROUNDING = 1e-6
_NEARLY_ALL = 1 - _ROUNDING


@dataclass(eq=False, slots=True)
class Stage:
    """One group, or several similar ones, simulated as interchangeable jobs."""

    shape: Shape
    priority: int
    max_parallel: float
    deviation: float
    waiting: float = 0
    """How many jobs have yet to start. It can be fractional when it is scaled up from a sample."""
    seconds: float = 0.0
    """The mean run time of the waiting jobs. Infinite when unknown."""
    running: list[tuple[float, int]] = field(default_factory=list)
    """The running jobs, as pairs of an expected end and how many jobs end then."""
    dependants: list[int] = field(default_factory=list)
    needs: int = 0
    time_limit: float = math.inf

    @property
    def is_endless(self) -> bool:
        return self.seconds == math.inf or any(end == math.inf for end, _ in self.running)


def stages_of(
    state: State, capacity_model: CapacityModel, experiment: Experiment, separate: Group | None = None
) -> tuple[list[Stage], dict[str, int]]:
    """The unfinished groups as stages, and each included group's stage number.

    `separate` is never merged with others.
    """
    make = _sampled if experiment.unfinished > SAMPLED_GROUPS else _whole
    stages, numbers = make(state, capacity_model, experiment, separate)
    for stage in stages:
        for dependant in stage.dependants:
            stages[dependant].needs += 1
        stage.seconds /= stage.waiting or 1
        if len(stage.running) > MAX_RELEASES:
            stage.running = _batched(sorted(stage.running))
    return stages, numbers


def _whole(
    state: State, capacity_model: CapacityModel, experiment: Experiment, separate: Group | None
) -> tuple[list[Stage], dict[str, int]]:
    stages: list[Stage] = []
    keys: dict[object, int] = {}
    numbers: dict[str, int] = {}
    merge = experiment.unfinished > MAX_SEPARATE_GROUPS
    for group in [group for group in experiment.groups.values() if group.unfinished]:
        key: object = group.name
        if merge and _may_merge(group, separate):
            size, density = capacity_model.size(group.shape), capacity_model.density(group.shape)
            key = size, density, group.priority, tuple(group.spec.needs), tuple(group.dependants)
        number = numbers[group.name] = keys.setdefault(key, len(stages))
        if number == len(stages):
            stages.append(_empty(group, 1))
        _add(stages[number], state, capacity_model, experiment, group, 1)
    for name, number in numbers.items():
        if not stages[number].dependants:
            later = experiment.groups[name].dependants
            stages[number].dependants = sorted({numbers[each] for each in later if each in numbers})
    return stages, numbers


def _sampled(
    state: State, capacity_model: CapacityModel, experiment: Experiment, separate: Group | None
) -> tuple[list[Stage], dict[str, int]]:
    """Stages for a very large experiment, from a sample of its groups.

    The dependency graph is simplified to bands of depths, each depending on the whole band before it. Within a band,
    groups whose job sizes are within a factor of 2 merge.
    """
    stages: list[Stage] = []
    numbers: dict[str, int] = {}
    before: list[Stage] = []
    for band in bands(experiment, separate):
        others = (
            band.groups if separate is None else [group for group in band.groups if group is not separate]
        )
        about = max(MIN_BAND_SAMPLE, SAMPLED_GROUPS * len(others) // experiment.unfinished // 2)
        chosen = sample(others, about)
        if separate is not None and len(others) < len(band.groups):
            chosen.append((separate, 1.0))
        first = len(stages)
        keys: dict[object, int] = {}
        for group, weight in chosen:
            key: object = group.name
            density = capacity_model.density(group.shape)
            if density and _may_merge(group, separate):
                key = capacity_model.size(group.shape).pool, round(math.log2(density)), group.priority
            number = numbers[group.name] = keys.setdefault(key, len(stages))
            if number == len(stages):
                stages.append(_empty(group, weight))
            # A job that is a fifth larger than the stage's counts as 1.2 of them.
            scale = capacity_model.density(stages[number].shape) / density if density else 1.0
            _add(stages[number], state, capacity_model, experiment, group, weight * scale)
        if band.depths > 1 and any(stage.waiting for stage in stages[first:]):
            stages.append(_chain_from(stages[first:], band.depths))
        for stage in before:
            stage.dependants = list(range(first, len(stages)))
        before = stages[first:]
    return stages, numbers


def _chain_from(stages: list[Stage], length: int) -> Stage:
    """Move `length` jobs into a serial stage, which models a band's critical path: no number of nodes shortens it."""
    jobs = sum(stage.waiting for stage in stages)
    seconds = length * sum(stage.seconds for stage in stages) / jobs
    left = max(jobs - length, 1) / jobs
    for stage in stages:
        stage.waiting *= left
        stage.seconds *= left
    priority = max(stage.priority for stage in stages) + 1
    return Stage(
        stages[0].shape,
        priority,
        max_parallel=1,
        deviation=0.0,
        waiting=1,
        seconds=seconds,
        time_limit=stages[0].time_limit,
    )


def _may_merge(group: Group, separate: Group | None) -> bool:
    return group is not separate and group.spec.max_parallel is None and group.spec.when != "failure"


def _empty(group: Group, weight: float) -> Stage:
    most = group.spec.max_parallel
    parallel = math.inf if most is None else max(1, round(most * weight))
    return Stage(
        group.shape,
        group.priority,
        parallel,
        deviation(group),
        time_limit=group.longest_time_limit or math.inf,
    )


def _add(
    stage: Stage,
    state: State,
    capacity_model: CapacityModel,
    experiment: Experiment,
    group: Group,
    weight: float,
) -> None:
    placed = group.jobs.get("placed")
    if placed is not None:
        jobs = max(1, round(weight))
        stage.running += [
            (capacity_model.finish(experiment, state.attempts[group.ref(i)]), jobs) for i in placed
        ]
    if group.spec.when == "failure" and group.unfinished_needs and not experiment.counts.get("failed"):
        return  # expected to be skipped
    if waiting := group.unfinished - group.count("placed"):
        seconds = math.inf if "paused" in group.jobs else capacity_model.duration(experiment, group)
        stage.waiting += waiting * weight
        stage.seconds += waiting * weight * seconds


def _batched(ends: list[tuple[float, int]]) -> list[tuple[float, int]]:
    step = len(ends) // MAX_RELEASES + 1
    runs = (ends[at : at + step] for at in range(0, len(ends), step))
    return [(run[-1][0], sum(jobs for _, jobs in run)) for run in runs]


class Playback:
    """Simulates the stages, starting jobs by priority as capacity and dependencies allow.

    `releases` must account for all capacity that is allocated now, including that of the stages' own running jobs.
    """

    def __init__(
        self,
        stages: list[Stage],
        size: Callable[[Shape], Size],
        releases: Callable[[Pool], list[Release]],
        now: float,
        outages: Callable[[Pool], list[Outage]] = lambda _: [],
    ) -> None:
        self.last_start = [math.inf] * len(stages)
        self._stages = stages
        self._sizes = [size(stage.shape) for stage in stages]
        self._waiting = [math.ceil(stage.waiting) for stage in stages]
        self._running = [0] * len(stages)
        self._needs = [stage.needs for stage in stages]
        self._unfinished = len(stages)
        self._free = {each.pool: float(len(each.pool.nodes)) for each in self._sizes}
        self._lasting = dict(self._free)
        """Each pool's capacity, less that of running jobs with no expected end."""
        self._reach = {
            pool: [(other, overlap(pool, other)) for other in self._free]
            if len(self._free) <= MAX_COUPLED_POOLS
            else [(pool, 1.0)]
            for pool in self._free
        }
        self._in_use: dict[Size, int] = {}
        self._ready: dict[Size, list[tuple[int, int]]] = {}
        self._events: list[tuple[float, int, int, int, Pool, float]] = []
        self._serial = count()
        self._now = now
        self._outages = {pool: outages(pool) for pool in self._free}
        for pool in self._free:
            for at in {end for outage in self._outages[pool] for end in outage.ends() if end > now}:
                self._push_event(at, -1, 0, pool, 0.0)
            for at, part in releases(pool):
                self._free[pool] -= part
                self._lasting[pool] -= part if at == math.inf else 0.0
                self._push_event(at, -1, 0, pool, part)
        for number, stage in enumerate(stages):
            for end, jobs in stage.running:
                self._occupy(number, jobs, end, 0.0)
            if not stage.needs:
                self._open(number)

    def finish(self) -> float:
        """When the last job ends; infinite if some job never starts or its run time is unknown."""
        events = self._events
        while self._unfinished:
            if not events or events[0][0] > self._now:
                self._start_all()
            if not events or events[0][0] == math.inf:
                return math.inf
            self._now, _, number, jobs, pool, part = heapq.heappop(events)
            if number < 0:
                self._free[pool] += part
            else:
                self._allocate(pool, -part)
                self._ended(number, jobs)
        return self._now

    def _open(self, number: int) -> None:
        stage = self._stages[number]
        if self._waiting[number]:
            heapq.heappush(self._ready.setdefault(self._sizes[number], []), (-stage.priority, number))
        elif not self._running[number]:
            self._occupy(number, 0, self._now, 0.0)

    def _start_all(self) -> None:
        free = self._free
        fitting = [each for each in self._ready.items() if free[each[0].pool] >= each[0].part * _NEARLY_ALL]
        for size, ready in sorted(fitting, key=lambda item: item[1][0]):
            limited = []
            while ready:
                number = ready[0][1]
                self._start(number)
                if not self._waiting[number]:
                    heapq.heappop(ready)
                elif self._running[number] >= self._stages[number].max_parallel or self._is_kept_out(number):
                    limited.append(heapq.heappop(ready))
                else:
                    break
            for entry in limited:
                heapq.heappush(ready, entry)
            if not ready:
                del self._ready[size]

    def _is_kept_out(self, number: int) -> bool:
        """Whether only maintenance keeps the stage from free capacity, which a stage with a shorter limit may use."""
        size = self._sizes[number]
        return bool(self._outages[size.pool]) and self._free[size.pool] >= size.part * _NEARLY_ALL

    def _start(self, number: int) -> None:
        stage, size, waiting = self._stages[number], self._sizes[number], self._waiting[number]
        if not size.slots:
            return
        free, outages = self._free[size.pool], self._outages[size.pool]
        if outages:
            free -= sum(outage.withheld(self._now, stage.time_limit) for outage in outages)
        fitting = int(free / size.part + _ROUNDING)
        slots = size.slots - self._in_use.get(size, 0)
        jobs = int(min(waiting, fitting, slots, stage.max_parallel - self._running[number]))
        if jobs <= 0:
            return
        width = max(1.0, min(size.slots, stage.max_parallel, self._lasting[size.pool] / size.part))
        crowded = len(self._events) > 2 * MAX_BATCHES and self._events[0][0] < math.inf
        if crowded and jobs < min(waiting, width // MAX_BATCHES):
            return  # Wait for more capacity: ever smaller batches would take ever more events.
        # Each slot of a batch runs several jobs in a row, so that a million jobs take a few dozen events.
        rounds = max(1, int(waiting // (2 * max(width, jobs)))) if stage.seconds < math.inf else 1
        if outages and rounds > 1 and stage.seconds:
            change = min(outage.next_change(self._now, stage.time_limit) for outage in outages)
            rounds = max(1, int(min(rounds, (change - self._now) / stage.seconds)))
        self._waiting[number] -= jobs * rounds
        self._allocate(size.pool, jobs * size.part)
        if not self._waiting[number]:
            self.last_start[number] = self._now
        self._occupy(number, jobs, self._now + rounds * stage.seconds, jobs * size.part)

    def _allocate(self, pool: Pool, part: float) -> None:
        for other, share in self._reach[pool]:
            self._free[other] -= part * share

    def _occupy(self, number: int, jobs: int, until: float, part: float) -> None:
        size = self._sizes[number]
        self._running[number] += jobs
        self._in_use[size] = self._in_use.get(size, 0) + jobs
        self._push_event(until, number, jobs, size.pool, part)

    def _push_event(self, at: float, number: int, jobs: int, pool: Pool, part: float) -> None:
        heapq.heappush(self._events, (at, next(self._serial), number, jobs, pool, part))

    def _ended(self, number: int, jobs: int) -> None:
        stage = self._stages[number]
        self._running[number] -= jobs
        self._in_use[self._sizes[number]] -= jobs
        if self._running[number] or self._waiting[number]:
            return
        if jobs and (late := self._straggler_seconds(number)):
            self._occupy(number, 0, self._now + late, 0.0)
            return
        self._unfinished -= 1
        for dependant in stage.dependants:
            self._needs[dependant] -= 1
            if not self._needs[dependant]:
                self._open(dependant)

    def _straggler_seconds(self, number: int) -> float:
        """How much later than the mean the slowest of a stage's last jobs is expected to end."""
        stage = self._stages[number]
        parallel = min(stage.waiting, self._sizes[number].slots, stage.max_parallel)
        return stage.deviation * math.sqrt(math.log(parallel)) / 2 if parallel > 1 else 0.0
