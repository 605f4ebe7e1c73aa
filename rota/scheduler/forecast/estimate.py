"""When an experiment will finish, and how many nodes would meet its deadline."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rota.projections.live.experiment import Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.forecast.capacity_model import SAMPLED_GROUPS, CapacityModel, Pool, Release, Size
from rota.scheduler.forecast.playback import Playback, Stage, stages_of
from rota.scheduler.policy.quota import quota
from rota.schemas import views
from rota.schemas.base.bounds import MAX_SECONDS
from rota.schemas.spec.experiment import Shape
from rota.schemas.spec.policy import project_scope, user_scope

MAX_NODES = 10_000
"""A deadline that needs more nodes than this is reported as impossible."""
SAMPLED_PRECISION = 0.03
"""For an experiment so large that it is sampled, the node counts tried differ by this fraction."""
MAX_UNCACHED_SIZE = 2000
"""With more groups and attempts than this, forecasts are cached, for longer the more there are."""
CACHE_SECONDS_PER_ITEM = 2e-4


class _Need(NamedTuple):
    for_deadline: int | None
    share: float
    """The experiment's part of the cluster's `nodes_needed`. It is fractional, as small experiments share a node."""


@dataclass
class ForecastCache:
    """A capacity model of the cluster at one journal position, and the forecasts computed from it so far.

    Building one takes time in proportion to the state's size. A caller that forecasts many experiments while the
    state keeps changing should pass the same cache to each call.
    """

    position: int
    expires_at: float
    capacity_model: CapacityModel
    finishes: dict[int, float] = field(default_factory=dict)
    needs: dict[int, _Need] = field(default_factory=dict)
    stages: dict[int, list[Stage]] = field(default_factory=dict)


_caches: WeakKeyDictionary[State, ForecastCache] = WeakKeyDictionary()


def forecast(
    state: State, experiment: Experiment, now: float, cache: ForecastCache | None = None
) -> views.Forecast:
    """The experiment's expected finish and, given a deadline, whether it will be late and how many nodes it needs."""
    deadline = _deadline(experiment)
    if experiment.ended_at is not None:
        late = None if deadline is None else experiment.ended_at > deadline
        return views.Forecast(views.timestamp(experiment.ended_at), None, late)
    cache = cache or forecast_cache_of(state, now)
    if experiment.id not in cache.finishes:
        cache.finishes[experiment.id] = _finish(state, cache, experiment)
    finish = cache.finishes[experiment.id]
    known = finish < now + MAX_SECONDS
    answer = views.Forecast(views.timestamp(max(finish, now)) if known else None)
    if deadline is not None:
        answer.nodes_needed = _need(state, cache, experiment).for_deadline
        answer.late = max(finish, now) > deadline if known else (now > deadline or None)
    return answer


def nodes_needed(state: State, now: float) -> int | None:
    """The node count for an autoscaler: enough to meet every deadline, plus what other experiments are using."""
    live = (each for each in state.experiments.values() if each.outcome is None)
    cache = forecast_cache_of(state, now)
    return whole_nodes(sum(node_share(state, each, cache) for each in live))


def node_share(state: State, experiment: Experiment, cache: ForecastCache) -> float:
    """One experiment's part of `nodes_needed`, for a caller that yields to the event loop between experiments."""
    return _need(state, cache, experiment).share


def whole_nodes(shares: float) -> int:
    return min(MAX_NODES, math.ceil(shares - 1e-9))


def start_of(state: State, experiment: Experiment, group: Group, position: int, now: float) -> float | None:
    """The expected start of a waiting job that has `position` jobs of its group ahead of it. None if unknown."""
    if experiment.held is not None or _has_external_wait(state, experiment):
        return None
    capacity_model = forecast_cache_of(state, now).capacity_model
    stages, numbers = stages_of(state, capacity_model, experiment, separate=group)
    stage = stages[numbers[group.name]]
    stage.waiting = min(stage.waiting, position + 1)
    size = _sizer(state, capacity_model, experiment)
    playback = _on_present_nodes(state, capacity_model, stages, size)
    playback.finish()
    own = size(stage.shape)
    before = position * own.part * stage.seconds if position and own.slots else 0.0
    start = playback.last_start[numbers[group.name]]
    start += capacity_model.queue_delay_seconds(experiment, own.pool, stage.priority, before)
    return max(now, start) if start < now + MAX_SECONDS else None


def forecast_cache_of(state: State, now: float) -> ForecastCache:
    """The state's cached forecasts if they are still fresh, or else a new cache."""
    cache = _caches.get(state)
    if cache is not None and cache.position <= state.position:
        unchanged = cache.position == state.position and cache.capacity_model.now == now
        if unchanged or cache.capacity_model.now <= now < cache.expires_at:
            return cache
    size = len(state.attempts) + sum(each.unfinished for each in state.experiments.values())
    expires_at = now + size * CACHE_SECONDS_PER_ITEM if size > MAX_UNCACHED_SIZE else now
    cache = _caches[state] = ForecastCache(state.position, expires_at, CapacityModel(state, now))
    return cache


def _deadline(experiment: Experiment) -> float | None:
    return None if experiment.spec.deadline is None else experiment.submitted_at + experiment.spec.deadline


def _sizer(
    state: State, capacity_model: CapacityModel, experiment: Experiment, hypothetical: Pool | None = None
) -> Callable[[Shape], Size]:
    """A function from shape to size, on the ready nodes or a hypothetical pool, within the experiment's quotas."""
    limit = quota(state, user_scope(experiment.user))
    limit = limit.within(quota(state, project_scope(experiment.spec.project)))
    known: dict[Shape, Size] = {}

    def size(shape: Shape) -> Size:
        if shape not in known:
            whole = (
                capacity_model.size(shape)
                if hypothetical is None
                else capacity_model.size_in(hypothetical, shape)
            )
            known[shape] = whole._replace(slots=min(whole.slots, limit.ranks(shape) // shape.ranks))
        return known[shape]

    return size


def _on_present_nodes(
    state: State, capacity_model: CapacityModel, stages: list[Stage], size: Callable[[Shape], Size]
) -> Playback:
    releases, outages = partial(capacity_model.releases, state), partial(capacity_model.outages, state)
    return Playback(stages, size, releases, capacity_model.now, outages)


def _stages(state: State, cache: ForecastCache, experiment: Experiment) -> list[Stage]:
    if experiment.id not in cache.stages:
        cache.stages[experiment.id], _ = stages_of(state, cache.capacity_model, experiment)
    return cache.stages[experiment.id]


def _has_external_wait(state: State, experiment: Experiment) -> bool:
    """Whether the experiment waits for another experiment, or for inputs on a node that is away."""
    pending = (each.groups for each in experiment.after.values() if each.outcome is None)
    if any(experiment.groups[name].unfinished for names in pending for name in names):
        return True
    return bool(state.awaiting_nodes) and any(number == experiment.id for number, _ in state.awaiting_nodes)


def _is_suspended(state: State, experiment: Experiment) -> bool:
    paused = experiment.held is not None or bool(experiment.counts.get("paused"))
    return paused or _has_external_wait(state, experiment)


def _finish(state: State, cache: ForecastCache, experiment: Experiment) -> float:
    if _is_suspended(state, experiment):
        return math.inf
    capacity_model, stages = cache.capacity_model, _stages(state, cache, experiment)
    size = _sizer(state, capacity_model, experiment)
    alone = _on_present_nodes(state, capacity_model, stages, size).finish()
    if alone == math.inf:
        return alone
    waiting: dict[Pool, list[Stage]] = {}
    for stage in stages:
        if stage.waiting:
            waiting.setdefault(size(stage.shape).pool, []).append(stage)
    delay = 0.0
    for pool, each in waiting.items():
        work = sum(stage.waiting * stage.seconds * size(stage.shape).part for stage in each)
        delay = max(
            delay,
            capacity_model.queue_delay_seconds(experiment, pool, min(stage.priority for stage in each), work),
        )
    return alone + delay


def _need(state: State, cache: ForecastCache, experiment: Experiment) -> _Need:
    if experiment.id not in cache.needs:
        cache.needs[experiment.id] = _find_need(state, cache, experiment)
    return cache.needs[experiment.id]


def _find_need(state: State, cache: ForecastCache, experiment: Experiment) -> _Need:
    capacity_model, stages = cache.capacity_model, _stages(state, cache, experiment)
    least, in_use, most = _node_counts(capacity_model, stages)
    if not state.nodes:
        # Ask for one node in all, since a node's size is unknown until one has joined.
        return _Need(None, 1 / len(state.experiments))
    deadline = _deadline(experiment)
    if deadline is None or _is_suspended(state, experiment) or any(stage.is_endless for stage in stages):
        return _Need(None, max(least, in_use))

    def in_time(nodes: int) -> bool:
        size = _sizer(state, capacity_model, experiment, Pool(frozenset(map(str, range(nodes))), gpus=False))
        releases = [
            Release(end, jobs * size(stage.shape).part) for stage in stages for end, jobs in stage.running
        ]
        return Playback(stages, size, lambda _: releases, capacity_model.now).finish() <= deadline

    counts = range(max(1, math.ceil(least)), min(MAX_NODES, max(1, math.ceil(most))) + 1)
    if not counts or not in_time(counts[-1]):
        return _Need(None, most)
    # Start the search at the node count that perfect packing would need. The answer is seldom far above it.
    work = sum(
        stage.waiting * stage.seconds / (capacity_model.density(stage.shape) or math.inf) for stage in stages
    )
    fewest = min(counts[-1], max(counts[0], int(work / max(1.0, deadline - capacity_model.now))))
    precision = SAMPLED_PRECISION if experiment.unfinished > SAMPLED_GROUPS else 0.0
    nodes = _first([*range(fewest, counts[-1], 1 + int(fewest * precision)), counts[-1]], in_time)
    return _Need(nodes, min(nodes, most))


def _first(counts: list[int], enough: Callable[[int], bool]) -> int:
    """The smallest count that is enough, given that the last is.

    A galloping search, as it is usually near the start.
    """
    low, high = 0, 0
    while high < len(counts) - 1 and not enough(counts[high]):
        low, high = high + 1, min(2 * high + 1, len(counts) - 1)
    return counts[bisect_left(counts, True, low, high, key=enough)]


def _node_counts(capacity_model: CapacityModel, stages: list[Stage]) -> tuple[float, float, float]:
    """The nodes that an experiment needs for its largest job, for its running jobs, and to run all jobs at once."""
    least = in_use = most = 0.0
    for stage in stages:
        if density := capacity_model.density(stage.shape):
            running = sum(jobs for _, jobs in stage.running)
            least = max(least, 1 / density)
            in_use += running / density
            most += min(stage.waiting + running, stage.max_parallel) / density
    return least, in_use, most
