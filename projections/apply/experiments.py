"""The effects of facts about experiments, and about jobs that have no attempt under way."""

from msgspec.structs import replace

from rota.projections.apply import searches
from rota.projections.apply.table import effect
from rota.projections.live import archive, dependants, orders
from rota.projections.live.account import Account, scopes
from rota.projections.live.experiment import PREFETCHED, Experiment, Group, Phase
from rota.projections.live.state import REMEMBERED_SHAPES, BrokenInvariant, State
from rota.projections.live.timers import JobDelay
from rota.projections.live.transitions import move, reopen, set_deferral, set_outcome
from rota.schemas.base.indices import Indices
from rota.schemas.journal import facts
from rota.schemas.spec.archive import Lock
from rota.schemas.spec.policy import user_scope


def set_hold(state: State, experiment: Experiment, reason: str | None) -> None:
    """Keep an experiment's jobs out of the queue until an admin releases it, or with None put them back."""
    experiment.held = reason
    for group in experiment.groups.values():
        state.queue.update(experiment, group)


@effect
def submitted(state: State, fact: facts.ExperimentSubmitted) -> None:
    if fact.experiment <= state.last_experiment:
        raise BrokenInvariant(f"experiment {fact.experiment} was submitted twice")
    experiment = archive.submitted(fact.experiment, fact.user, fact.spec, fact.at)
    state.last_experiment = experiment.id
    state.experiments[experiment.id] = experiment
    for scope in scopes(fact.user, fact.spec.project):
        if scope not in state.accounts:
            state.accounts[scope] = Account()
    account = state.accounts[user_scope(fact.user)]
    account.unfinished_jobs += sum(experiment.counts.values())
    account.unfinished_groups += experiment.unfinished
    dependants.add(state, experiment)
    shapes = state.shapes
    for group in experiment.groups.values():
        state.queue.update(experiment, group)
        shapes[group.spec.shape] = shapes.pop(group.spec.shape, 0) + group.size
        if len(shapes) > REMEMBERED_SHAPES:
            del shapes[next(iter(shapes))]


@effect
def cancelled(state: State, fact: facts.ExperimentCancelled) -> None:
    state.experiments[fact.experiment].cancelled = True


@effect
def held(state: State, fact: facts.ExperimentHeld) -> None:
    set_hold(state, state.experiments[fact.experiment], fact.reason)


@effect
def released(state: State, fact: facts.ExperimentReleased) -> None:
    set_hold(state, state.experiments[fact.experiment], None)


@effect
def ended(state: State, fact: facts.ExperimentEnded) -> None:
    experiment = state.experiments[fact.experiment]
    if experiment.unfinished or experiment.outcome is not None:
        raise BrokenInvariant(f"experiment {experiment.id} ended twice, or before its jobs")
    experiment.outcome, experiment.ended_at, experiment.held = fact.state, fact.at, None
    state.finished[experiment.id] = fact.at
    state.schedules_changed |= experiment.spec.schedule is not None
    dependants.remove(state, experiment)
    dependants.record_change(state, experiment.id)


@effect
def archived(state: State, fact: facts.ExperimentArchived) -> None:
    del state.finished[fact.experiment]
    del state.experiments[fact.experiment]


@effect
def recalled(state: State, fact: facts.ExperimentRecalled) -> None:
    if fact.experiment in state.experiments:
        raise BrokenInvariant(f"experiment {fact.experiment} was recalled while it was live")
    state.experiments[fact.experiment] = archive.recall(fact.archive)
    state.finished[fact.experiment] = state.recalled[fact.experiment] = fact.at


@effect
def removed(state: State, fact: facts.ExperimentRemoved) -> None:
    """The file operations that follow delete the files."""
    state.storage.pins.pop(fact.experiment, None)


@effect
def viewed(state: State, fact: facts.JobViewed) -> None:
    """No effect on the live state. The fact exists for the access log."""


@effect
def priority_set(state: State, fact: facts.PrioritySet) -> None:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    state.queue.remove(group)
    group.priority = fact.priority
    state.queue.update(experiment, group)


@effect
def time_limit_set(state: State, fact: facts.TimeLimitSet) -> None:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    state.queue.remove(group)
    if fact.index is None:
        launch = replace(group.spec.launch, time_limit=fact.time_limit)
        group.spec = experiment.spec.groups[group.name] = replace(group.spec, launch=launch)
        group.time_limits = {}
    else:
        group.time_limits[fact.index] = fact.time_limit
    state.queue.update(experiment, group)
    orders.issue_time_limit(state, group, fact.index)


@effect
def group_limited(state: State, fact: facts.GroupLimited) -> None:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    state.queue.remove(group)

    def bounded(limit: float | None) -> float | None:
        return min(filter(None, (limit, fact.time_limit)), default=None)

    # A sync would pass a new limit on to the jobs that are on nodes, so each of those keeps the one it has.
    on_nodes = {index: group.time_limit(index) for index in Indices.of(group.select(("placed", *PREFETCHED)))}
    group.time_limits = {index: bounded(limit) for index, limit in group.time_limits.items()} | on_nodes
    launch = replace(group.spec.launch, time_limit=bounded(group.spec.launch.time_limit), grace=fact.grace)
    group.spec = experiment.spec.groups[group.name] = replace(group.spec, launch=launch)
    state.queue.update(experiment, group)


@effect
def job_locked(state: State, fact: facts.JobLocked) -> None:
    group = state.experiments[fact.experiment].groups[fact.group]
    members = _other_locked_jobs(group, fact)
    for span in fact.indices:
        members.add(*span)
    group.locks[fact.kind] = Lock(fact.actor, members.ranges())


@effect
def job_unlocked(state: State, fact: facts.JobUnlocked) -> None:
    group = state.experiments[fact.experiment].groups[fact.group]
    if members := _other_locked_jobs(group, fact):
        group.locks[fact.kind] = Lock(group.locks[fact.kind].actor, members.ranges())
    else:
        del group.locks[fact.kind]


def _other_locked_jobs(group: Group, fact: facts.JobLocked | facts.JobUnlocked) -> Indices:
    members = Indices.of(group.locks[fact.kind].jobs if fact.kind in group.locks else [])
    members.discard(fact.indices)
    return members


@effect
def dependency_changed(state: State, fact: facts.DependencyChanged) -> None:
    experiment = state.experiments[fact.experiment]
    if experiment.after[fact.after].outcome is not None:
        experiment.revision = state.position
    set_outcome(experiment, fact.after, fact.state)


@effect
def job_blocked(state: State, fact: facts.JobBlocked) -> None:
    _move(state, fact, "blocked")


@effect
def job_queued(state: State, fact: facts.JobQueued) -> None:
    group = state.experiments[fact.experiment].groups[fact.group]
    if group.awaits_dependencies and group.phase(fact.indices[0][0]) == "blocked":
        raise BrokenInvariant(f"{fact.experiment}/{fact.group} was queued before its needs had ended")
    if group.spec.search is None:
        _move(state, fact, "queued")
        return
    for index in Indices.of(fact.indices):
        phase: Phase = "queued" if group.params(index) else "unsampled"
        move(state, state.experiments[fact.experiment], group, [(index, index + 1)], phase)


@effect
def job_deferred(state: State, fact: facts.JobDeferred) -> None:
    group = _move(state, fact, "deferred")
    for start, stop in fact.indices:
        for index in range(start, stop):
            group.deferred_until[index] = fact.until
            state.timers.add(JobDelay(fact.until, fact.experiment, fact.group, index))


@effect
def job_paused(state: State, fact: facts.JobPaused) -> None:
    _move(state, fact, "paused")


@effect
def job_unpaused(state: State, fact: facts.JobUnpaused) -> None:
    _move(state, fact, "blocked")


@effect
def job_retried(state: State, fact: facts.JobRetried) -> None:
    group = _move(state, fact, "blocked")
    for index, tries in group.tried.items():
        if index in group.jobs["blocked"]:
            tries.failures = tries.losses = tries.brief = 0
    for attempts, ranges in fact.attempts.items():
        for members in group.past_attempts.values():
            members.discard(ranges)
        for span in ranges:
            group.past_attempts.setdefault(attempts, Indices()).add(*span)
    experiment = state.experiments[fact.experiment]
    for later in map(experiment.groups.__getitem__, fact.blocks):
        group.dependants.append(later.name)
        later.indirect_needs.append(group.name)
        later.unfinished_needs += 1
    if group.trials:
        searches.forget_scores(group, group.trials, fact.indices)
    reopen(state, experiment, fact.at)


@effect
def job_ended(state: State, fact: facts.JobEnded) -> None:
    group = _move(state, fact, fact.state)
    if fact.state == "succeeded":
        for start, _ in fact.indices:  # a success always names a single job
            if (attempts := group.tried.pop(start).attempts) > 1:
                group.past_attempts.setdefault(attempts, Indices()).add(start, start + 1)
            if group.trials:
                searches.record_success(group, group.trials, start)
    if state.dependants:
        dependants.record_ended_jobs(state, group, fact.indices)
    if group.deferral is not None and not group.unfinished:
        set_deferral(state, group, None)


def _move(state: State, fact: facts.JobsFact, target: Phase) -> Group:
    experiment = state.experiments[fact.experiment]
    group = experiment.groups[fact.group]
    move(state, experiment, group, fact.indices, target)
    return group
