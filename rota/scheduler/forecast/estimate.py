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
"""A deadline that needs more counts as one that cannot be met."""
SAMPLED_PRECISION = 0.03
"""Where a sample stands for the experiment, counts of nodes are tried only this far apart."""
FRESH_SIZE = 2000
"""With more groups and attempts than this, answers are reused for a time in proportion to their cost."""
REUSE_SECONDS_EACH = 2e-4


class _Need(NamedTuple):
    for_deadline: int | None
    share: float
    """Its part of the cluster's count. Small experiments share a node."""


@dataclass
class ForecastCache:
    """One look at the cluster, and the answers found from it so far.

    Making one costs as much as the state is large. A caller that asks about many experiments while the state
    moves on passes the same one each time.
    """

    position: int
    expires_at: float
    capacity_model: CapacityModel
    finishes: dict[int, float] = field(default_factory=dict)
    needs: dict[int, _Need] = field(default_factory=dict)
    stages: dict[int, list[Stage]] = field(default_factory=dict)


_surveys: WeakKeyDictionary[State, ForecastCache] = WeakKeyDictionary()


def forecast(
    state: State, experiment: Experiment, now: float, survey: ForecastCache | None = None
) -> views.Forecast:
    deadline = _deadline(experiment)
    if experiment.ended_at is not None:
        late = None if deadline is None else experiment.ended_at > deadline
        return views.Forecast(views.timestamp(experiment.ended_at), None, late)
    survey = survey or forecast_cache_of(state, now)
    if experiment.id not in survey.finishes:
        survey.finishes[experiment.id] = _finish(state, survey, experiment)
    finish = survey.finishes[experiment.id]
    known = finish < now + MAX_SECONDS
    answer = views.Forecast(views.timestamp(max(finish, now)) if known else None)
    if deadline is not None:
        answer.nodes_needed = _need(state, survey, experiment).for_deadline
        answer.late = max(finish, now) > deadline if known else (now > deadline or None)
    return answer


def nodes_needed(state: State, now: float) -> int | None:
    """For an autoscaler: enough for every deadline, beside what other experiments are using."""
    live = (each for each in state.experiments.values() if each.outcome is None)
    survey = forecast_cache_of(state, now)
    return whole_nodes(sum(node_share(state, each, survey) for each in live))


def node_share(state: State, experiment: Experiment, survey: ForecastCache) -> float:
    """Its part of `nodes_needed`, for a caller that must give way between experiments."""
    return _need(state, survey, experiment).share


def whole_nodes(shares: float) -> int:
    return min(MAX_NODES, math.ceil(shares - 1e-9))


def start_of(state: State, experiment: Experiment, group: Group, place: int, now: float) -> float | None:
    """When the group's waiting job with `place` others before it should start."""
    if experiment.held is not None or _awaits_outside(state, experiment):
        return None
    capacity_model = forecast_cache_of(state, now).capacity_model
    stages, numbers = stages_of(state, capacity_model, experiment, apart=group)
    stage = stages[numbers[group.name]]
    stage.waiting = min(stage.waiting, place + 1)
    size = _sizer(state, capacity_model, experiment)
    playback = Playback(stages, size, partial(capacity_model.releases, state), capacity_model.now)
    playback.finish()
    own = size(stage.shape)
    before = place * own.part * stage.seconds if place and own.slots else 0.0
    start = playback.last_start[numbers[group.name]]
    start += capacity_model.rival_seconds(experiment, own.pool, stage.priority, before)
    return max(now, start) if start < now + MAX_SECONDS else None


def forecast_cache_of(state: State, now: float) -> ForecastCache:
    survey = _surveys.get(state)
    if survey is not None and survey.position <= state.position:
        unchanged = survey.position == state.position and survey.capacity_model.now == now
        if unchanged or survey.capacity_model.now <= now < survey.expires_at:
            return survey
    size = len(state.attempts) + sum(each.unfinished for each in state.experiments.values())
    expires_at = now + size * REUSE_SECONDS_EACH if size > FRESH_SIZE else now
    survey = _surveys[state] = ForecastCache(state.position, expires_at, CapacityModel(state, now))
    return survey


def _deadline(experiment: Experiment) -> float | None:
    return None if experiment.spec.deadline is None else experiment.submitted_at + experiment.spec.deadline


def _sizer(
    state: State, capacity_model: CapacityModel, experiment: Experiment, imagined: Pool | None = None
) -> Callable[[Shape], Size]:
    """Sizes on the ready nodes, or in an imagined pool, within the experiment's quotas."""
    limit = quota(state, user_scope(experiment.user))
    limit = limit.within(quota(state, project_scope(experiment.spec.project)))
    known: dict[Shape, Size] = {}

    def size(shape: Shape) -> Size:
        if shape not in known:
            whole = (
                capacity_model.size(shape) if imagined is None else capacity_model.size_in(imagined, shape)
            )
            known[shape] = whole._replace(slots=min(whole.slots, limit.ranks(shape) // shape.ranks))
        return known[shape]

    return size


def _stages(state: State, survey: ForecastCache, experiment: Experiment) -> list[Stage]:
    if experiment.id not in survey.stages:
        survey.stages[experiment.id], _ = stages_of(state, survey.capacity_model, experiment)
    return survey.stages[experiment.id]


def _awaits_outside(state: State, experiment: Experiment) -> bool:
    """Whether it waits for another experiment, or for a node that is away."""
    pending = (each.groups for each in experiment.after.values() if each.outcome is None)
    if any(experiment.groups[name].unfinished for names in pending for name in names):
        return True
    return bool(state.awaiting_nodes) and any(number == experiment.id for number, _ in state.awaiting_nodes)


def _is_suspended(state: State, experiment: Experiment) -> bool:
    paused = experiment.held is not None or bool(experiment.counts.get("paused"))
    return paused or _awaits_outside(state, experiment)


def _finish(state: State, survey: ForecastCache, experiment: Experiment) -> float:
    if _is_suspended(state, experiment):
        return math.inf
    capacity_model, stages = survey.capacity_model, _stages(state, survey, experiment)
    size = _sizer(state, capacity_model, experiment)
    alone = Playback(stages, size, partial(capacity_model.releases, state), capacity_model.now).finish()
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
            delay, capacity_model.rival_seconds(experiment, pool, min(stage.priority for stage in each), work)
        )
    return alone + delay


def _need(state: State, survey: ForecastCache, experiment: Experiment) -> _Need:
    if experiment.id not in survey.needs:
        survey.needs[experiment.id] = _find_need(state, survey, experiment)
    return survey.needs[experiment.id]


def _find_need(state: State, survey: ForecastCache, experiment: Experiment) -> _Need:
    capacity_model, stages = survey.capacity_model, _stages(state, survey, experiment)
    least, in_use, most = _widths(capacity_model, stages)
    if not state.nodes:
        return _Need(None, 1 / len(state.experiments))  # one node, to learn what a node holds
    deadline = _deadline(experiment)
    if deadline is None or _is_suspended(state, experiment) or any(stage.is_endless for stage in stages):
        return _Need(None, max(least, in_use))

    def in_time(nodes: int) -> bool:
        size = _sizer(state, capacity_model, experiment, Pool(frozenset(map(str, range(nodes))), gpus=False))
        held = [
            Release(end, jobs * size(stage.shape).part) for stage in stages for end, jobs in stage.running
        ]
        return Playback(stages, size, lambda _: held, capacity_model.now).finish() <= deadline

    counts = range(max(1, math.ceil(least)), min(MAX_NODES, max(1, math.ceil(most))) + 1)
    if not counts or not in_time(counts[-1]):
        return _Need(None, most)
    # The answer is seldom far above the count that would do if no room were ever idle.
    work = sum(
        stage.waiting * stage.seconds / (capacity_model.density(stage.shape) or math.inf) for stage in stages
    )
    fewest = min(counts[-1], max(counts[0], int(work / max(1.0, deadline - capacity_model.now))))
    precision = SAMPLED_PRECISION if experiment.unfinished > SAMPLED_GROUPS else 0.0
    nodes = _first([*range(fewest, counts[-1], 1 + int(fewest * precision)), counts[-1]], in_time)
    return _Need(nodes, min(nodes, most))


def _first(counts: list[int], enough: Callable[[int], bool]) -> int:
    """The first that is enough, given that the last is. It looks near the start first."""
    low, high = 0, 0
    while high < len(counts) - 1 and not enough(counts[high]):
        low, high = high + 1, min(2 * high + 1, len(counts) - 1)
    return counts[bisect_left(counts, True, low, high, key=enough)]


def _widths(capacity_model: CapacityModel, stages: list[Stage]) -> tuple[float, float, float]:
    """In nodes: its largest job, what it is running, and all that it could run at once."""
    least = in_use = most = 0.0
    for stage in stages:
        if density := capacity_model.density(stage.shape):
            running = sum(jobs for _, jobs in stage.running)
            least = max(least, 1 / density)
            in_use += running / density
            most += min(stage.waiting + running, stage.max_parallel) / density
    return least, in_use, most
