"""`rota retry`: which jobs run again, and what happens to the jobs that depend on them.

Retrying a job that did not succeed also reruns its dependants, even those that succeeded, because they ran or were
skipped on a result that no longer holds. A job that succeeded is rerun only if its outputs are lost. Its result still
holds, so of its dependants only the failed and skipped ones are rerun, and the unfinished ones wait for it.
"""

from collections.abc import Iterator, Mapping

from rota.projections.live.experiment import RETRYABLE, Experiment, Group
from rota.projections.live.state import State
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.target import Target
from rota.scheduler.lifecycle import after, dependencies
from rota.scheduler.policy import admission, locks
from rota.schemas.base import indices
from rota.schemas.base.ids import LockKind, Ref
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.base.units import plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.spec.policy import Actor

STOPPING_LOCKS: tuple[LockKind, ...] = ("cancel", "pause")
"""The locks that keep an owner from running ended jobs again."""


def with_lost_outputs(target: Target, action: commands.Retry) -> list[tuple[Group, Ranges]]:
    """The target's succeeded jobs whose outputs are gone."""
    found = [
        (group, Indices.of(succeeded).among(action.lost_outputs[group.name]))
        for group, succeeded in target.jobs(("succeeded",))
        if group.name in action.lost_outputs
    ]
    return [(group, ranges) for group, ranges in found if ranges]


def forget_declines(groups: list[Group], actor: str, now: float) -> Iterator[Fact]:
    """Clear what nodes' refusals to start these groups have left behind: excluded nodes and deferrals."""
    for group in groups:
        if group.excluded or group.without_folder or (group.deferral and not group.awaits_start_time):
            yield facts.GroupResumed(now, group.experiment, group.name, actor)


def refusal(state: State, actor: Actor, target: Target, action: commands.Retry) -> Outcome | None:
    """Why the actor may not retry the target: the policy's limits, or an admin's lock on all its jobs."""
    experiment = target.experiment
    chosen, _ = _choose(actor, target, with_lost_outputs(target, action))
    if not chosen:
        return locks.refusal(actor, STOPPING_LOCKS, target.jobs((*RETRYABLE, "succeeded")))
    jobs, groups = (
        sum(map(len, chosen.values())),
        sum(not each.unfinished for each in _groups(experiment, chosen)),
    )
    return admission.refusal(state, actor, experiment.user, experiment.spec.project, jobs, groups)


def retry(state: State, caller: Actor, target: Target, action: commands.Retry, now: float) -> Decision:
    experiment, actor = target.experiment, caller.user
    yield from after.refresh(state, experiment, action.ended, now)
    lost = with_lost_outputs(target, action)
    chosen, outdated = _choose(caller, target, lost)
    groups = [group for group in experiment.groups.values() if group.name in chosen]
    left_out = locks.refusal(caller, STOPPING_LOCKS, target.jobs(RETRYABLE))
    yield from locks.unlock(
        caller, STOPPING_LOCKS, [(each, chosen[each.name].ranges()) for each in groups], now
    )
    lowered = yield from admission.readmit(state, caller, experiment, groups, now)
    yield from forget_declines(target.groups + groups, actor, now)

    lost_names = {group.name for group, _ in lost}
    for group in groups:
        fact = retried(group, chosen[group.name].ranges(), actor, action.attempts.get(group.name, {}), now)
        if group.name in lost_names:
            later = dependencies.downstream(experiment, [group])
            waiting = (each.name for each in later if each.unfinished or each.name in chosen)
            direct = set(group.dependants)
            fact.blocks = [name for name in waiting if name not in direct]
        yield fact
        if group.deferral is None and (start_at := group.spec.start_at or 0.0) > now:
            yield facts.GroupDeferred(now, experiment.id, group.name, "", until=start_at)
    yield from _outdate(state, experiment, outdated, now)
    for group in dependencies.downstream(experiment, groups):
        yield from dependencies.block(group, now)

    before = sum(group.count("skipped") for group in groups)
    yield from dependencies.resolve_dependencies(
        experiment, experiment.groups.values() if experiment.after else groups, now
    )
    skipped_again = sum(group.count("skipped") for group in groups) - before
    if not (changed := sum(map(len, chosen.values())) - skipped_again):
        return target.unchanged(f"{target.ref} is skipped again: first retry what it needs, if that failed.")
    message = f"Retrying {plural(changed, 'job')} of experiment {experiment.id}"
    if gone := sum(indices.count(ranges) for _, ranges in lost):
        message += f", including {gone:,} whose outputs are gone"
    message += f".{lowered} {left_out.message}" if left_out else f".{lowered}"
    return Outcome("done", message, experiment.id, changed)


def rerun_dependants(
    state: State, actor: str, experiment: Experiment, group: Group, action: commands.RerunsJobs, now: float
) -> Iterator[Fact]:
    """Queue the jobs that a group has just gained, and have all that depends on it run again afterwards."""
    yield from after.refresh(state, experiment, action.ended, now)
    later = dependencies.downstream(experiment, [group])
    for each in later:
        if ended := each.select(("succeeded", "failed", "skipped")):
            yield retried(each, ended, actor, action.attempts.get(each.name, {}), now)
    yield from _outdate(state, experiment, later, now)
    for each in later:
        yield from dependencies.block(each, now)
    yield from dependencies.resolve_dependencies(experiment, experiment.groups.values(), now)


def _outdate(state: State, experiment: Experiment, groups: list[Group], now: float) -> Iterator[Fact]:
    for attempt in Target(Ref(experiment.id), experiment, groups).attempts(state):
        if not attempt.outdated:
            yield facts.AttemptOutdated(now, experiment.id, attempt.job, attempt.number)


def retried(
    group: Group, ranges: Ranges, actor: str, known: Mapping[int, Ranges], now: float
) -> facts.JobRetried:
    """The `JobRetried` fact for these jobs, with the number of the last attempt of each that had succeeded.

    `known` has attempt numbers from the gateway's history, for jobs whose numbers the live state no longer has.
    """
    fact = facts.JobRetried(now, group.experiment, group.name, ranges, actor)
    left = Indices.of(group.jobs["succeeded"].among(ranges) if "succeeded" in group.jobs else [])
    live = [(number, members.ranges()) for number, members in group.past_attempts.items()]
    for number, members in sorted([*live, *known.items(), (1, ranges)], reverse=True):
        if found := left.among(members):
            left.discard(found)
            fact.attempts[number] = sorted(fact.attempts.get(number, []) + found)
    return fact


def _choose(
    actor: Actor, target: Target, lost: list[tuple[Group, Ranges]]
) -> tuple[dict[str, Indices], list[Group]]:
    """The ended jobs to rerun, by group; and the groups whose running attempts the retry makes outdated."""
    experiment = target.experiment
    chosen: dict[str, Indices] = {}

    def choose(group: Group, ranges: Ranges) -> None:
        if ranges := locks.open_to(actor, group, STOPPING_LOCKS, ranges):
            members = chosen.setdefault(group.name, Indices())
            members.discard(ranges)
            for span in ranges:
                members.add(*span)

    for group, ranges in target.jobs(RETRYABLE):
        choose(group, ranges)
    rerunning = [group for group in _groups(experiment, chosen) if dependencies.would_run(experiment, group)]
    for group in dependencies.downstream(experiment, _groups(experiment, chosen)):
        choose(group, group.select(("skipped",)))
    for group in dependencies.downstream(experiment, (group for group, _ in lost)):
        choose(group, group.select(("failed", "skipped")))
        if "failed" in group.jobs:
            rerunning.append(group)
    for group, ranges in lost:
        choose(group, ranges)
    outdated = dependencies.downstream(experiment, rerunning)
    for group in outdated:
        choose(group, group.select(("succeeded", "failed", "skipped")))
    return chosen, outdated


def _groups(experiment: Experiment, chosen: Mapping[str, Indices]) -> list[Group]:
    return [experiment.groups[name] for name in chosen]
