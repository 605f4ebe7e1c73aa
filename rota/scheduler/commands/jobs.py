"""Commands on submitted jobs: cancel, pause, requeue, retry, set and remove, and the record of who viewed them."""

import math
from collections.abc import Generator

from rota.projections.live import orders
from rota.projections.live.experiment import RETRYABLE, SHOWN_QUEUED, UNFINISHED, WAITING, Ending, Group
from rota.projections.live.state import State
from rota.scheduler.commands import retry
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import for_anyone
from rota.scheduler.commands.target import Target, for_owner
from rota.scheduler.lifecycle import attempts, dependencies
from rota.scheduler.policy import admission, locks
from rota.scheduler.policy.limits import limits
from rota.schemas.base import indices
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.base.units import format_duration, plural
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command, JobsAction
from rota.schemas.messages.file_operations import RemoveFiles
from rota.schemas.spec.policy import Actor
from rota.schemas.views import whole_timestamp

MAX_OWN_TIME_LIMITS = 10_000
"""The most jobs of one grid that may each have a time limit of their own."""


@for_anyone
def record_view(state: State, command: Command, action: commands.View, now: float) -> Decision:
    yield facts.JobViewed(now, action.experiment, action.job, action.project, action.what, command.actor.user)
    return Outcome("done")


def _too_late(state: State, target: Target) -> Outcome:
    """The refusal of a command that needs unfinished jobs, for a target that has none."""
    fix = f"`rota retry {target.ref}` runs what did not succeed"
    return Outcome("conflict", f"{_has_ended(state, target)}: {fix}.")


def _has_ended(state: State, target: Target) -> str:
    ref, group = target.ref, target.groups[0]
    if ref.group is None:
        return f"Experiment {ref} has already ended ({target.experiment.state})"
    if ref.cell is None and group.size > 1:
        return f"Every job of {ref} has already ended"
    return f"{ref} has already ended ({target.state_of_job(state)})"


@for_owner
def cancel(state: State, command: Command, action: commands.Cancel, target: Target, now: float) -> Decision:
    if target.ended:
        return target.unchanged(f"{_has_ended(state, target)}, so there is nothing to cancel.")
    changed = yield from cancel_jobs(state, command.actor, target, action.force, now)
    outcome = target.done("Killed" if action.force else "Cancelled", changed)
    if action.force and (old := _nodes_that_cannot_force(state, target)):
        outcome.message += (
            f" The agent of {min(old)} is too old to cut the grace short: upgrade and restart it."
        )
    return outcome


def cancel_jobs(
    state: State, actor: Actor, target: Target, force: bool, now: float
) -> Generator[Fact, None, int]:
    """Cancel the target's unfinished jobs, and return how many there were."""
    experiment, changed = target.experiment, 0
    yield from locks.lock(actor, experiment, "cancel", target.jobs(UNFINISHED), now)
    if target.ref.group is None and not experiment.cancelled:
        yield facts.ExperimentCancelled(now, experiment.id, actor.user)
    for group, ranges in target.jobs(WAITING):
        yield facts.JobEnded(now, experiment.id, group.name, ranges, "cancelled", actor=actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_prefetched(state, "cancel", actor, now)
    for attempt in target.attempts(state):
        ending = Ending("cancelled", None, f"{'killed' if force else 'cancelled'} by {actor.user}")
        yield from attempts.stop(state, attempt, ending, now, actor.user, force=force)
        changed += 1
    yield from dependencies.resolve_dependencies(experiment, target.groups, now)
    return changed


def _nodes_that_cannot_force(state: State, target: Target) -> set[str]:
    nodes = {rank.node for attempt in target.attempts(state) for rank in attempt.ranks if not rank.ended}
    return {name for name in nodes if state.nodes[name].inventory.lacks_hooks}


@for_owner
def pause(state: State, command: Command, action: commands.Pause, target: Target, now: float) -> Decision:
    if target.ended:
        return _too_late(state, target)
    actor, changed = command.actor, 0
    yield from locks.lock(actor, target.experiment, "pause", target.jobs(UNFINISHED), now)
    for group, ranges in target.jobs(("blocked", *SHOWN_QUEUED)):
        yield facts.JobPaused(now, group.experiment, group.name, ranges, actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_prefetched(state, "pause", actor, now)
    for attempt in target.attempts(state):
        if attempt.paused_at is None:
            yield facts.AttemptPaused(now, attempt.experiment, attempt.job, attempt.number, actor.user)
            changed += 1
    return target.done("Paused", changed) if changed else target.unchanged(f"{target.ref} is already paused.")


@for_owner
def unpause(state: State, command: Command, action: commands.Unpause, target: Target, now: float) -> Decision:
    if target.ended:
        return _too_late(state, target)
    actor, experiment, changed = command.actor, target.experiment, 0
    held = experiment.held is not None
    if held and (actor.role != "admin" or target.ref.group is not None):
        fix = f"an admin can release it with `rota unpause {experiment.id}`"
        return Outcome("forbidden", f"Experiment {experiment.id} is held because {experiment.held}: {fix}.")
    if refusal := locks.refusal(actor, ("pause",), target.jobs(UNFINISHED)):
        return refusal
    yield from locks.unlock(actor, ("pause",), target.jobs((*UNFINISHED, *RETRYABLE)), now)
    if held:
        yield facts.ExperimentReleased(now, experiment.id, actor.user)
    for group, ranges in target.jobs(("paused",)):
        yield facts.JobUnpaused(now, experiment.id, group.name, ranges, actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_prefetched(state, "unpause", actor, now)
    for attempt in target.attempts(state):
        if attempt.paused_at is not None:
            yield facts.AttemptUnpaused(now, experiment.id, attempt.job, attempt.number, actor.user)
            changed += 1
    yield from dependencies.resolve_dependencies(experiment, target.groups, now)
    if held:
        return Outcome("done", f"Released experiment {experiment.id}.", experiment.id, max(changed, 1))
    return target.done("Unpaused", changed) if changed else target.unchanged(f"{target.ref} is not paused.")


@for_owner
def requeue(state: State, command: Command, action: commands.Requeue, target: Target, now: float) -> Decision:
    if target.ended:
        return _too_late(state, target)
    if refusal := locks.refusal(command.actor, ("pause",), target.jobs(("placed",))):
        return refusal  # a stop resumes a paused job for its grace period
    user = command.actor.user
    running = [
        attempt
        for attempt in target.attempts(state)
        if not (attempt.requeued or (attempt.stopping and attempt.stopping.reason == "cancelled"))
    ]
    for attempt in running:
        if state.group_of(attempt).spec.launch.is_interactive:
            return Outcome(
                "conflict", f"{attempt.job} is interactive, and its input cannot be replayed: cancel it."
            )
    for attempt in running:
        ending = Ending("preempted", None, f"requeued by {user}")
        yield from attempts.stop(state, attempt, ending, now, user, requeue=True)
    if not running:
        return target.unchanged(f"Nothing in {target.ref} is running, so nothing is requeued.")
    return target.done("Requeued", len(running))


@for_owner
def set_priority(
    state: State, command: Command, action: commands.SetPriority, target: Target, now: float
) -> Decision:
    if target.ended:
        return _too_late(state, target)
    return (yield from _set_priority(state, command.actor, target, action.priority, now))


def _set_priority(state: State, actor: Actor, target: Target, priority: int, now: float) -> Decision:
    ref, experiment = target.ref, target.experiment
    if ref.cell is not None and target.groups[0].size > 1:
        return Outcome(
            "invalid", f"The jobs of a grid share one priority: set it on {ref.experiment}/{ref.group}."
        )
    allowed = limits(state, experiment.user, experiment.spec.project)
    jobs = target.jobs(UNFINISHED)
    if refusal := admission.priority_refusal(actor, allowed, priority) or locks.refusal(
        actor, ("priority",), _whole_groups(jobs)
    ):
        return refusal
    yield from locks.lock(actor, experiment, "priority", _whole_groups(jobs), now)
    groups = [group for group in target.groups if group.unfinished]
    for group in groups:
        yield facts.PrioritySet(now, experiment.id, group.name, priority, actor.user)
    return target.done(f"Set priority {priority} for", sum(group.unfinished for group in groups))


def _whole_groups(jobs: list[tuple[Group, Ranges]]) -> list[tuple[Group, Ranges]]:
    return [(group, [(0, group.size)]) for group, _ in jobs]


@for_owner
def set_time_limit(
    state: State, command: Command, action: commands.SetTimeLimit, target: Target, now: float
) -> Decision:
    if target.ended:
        return _too_late(state, target)
    actor, experiment, seconds = command.actor, target.experiment, action.time_limit
    groups = [group for group in target.groups if group.unfinished]
    index = target.ref.cell if groups[0].size > 1 else None
    max_time_limit = limits(state, experiment.user, experiment.spec.project).max_time_limit
    if max_time_limit is not None and (seconds is None or seconds > max_time_limit):
        fix = "lower it, or ask an admin to change the policy"
        return Outcome(
            "forbidden", f"That is above the max_time_limit of {format_duration(max_time_limit)}: {fix}."
        )
    jobs = target.jobs(UNFINISHED) if index is not None else _whole_groups(target.jobs(UNFINISHED))
    if refusal := locks.refusal(actor, ("time_limit",), jobs):
        return refusal
    for group in groups:
        if refusal := _time_limit_refusal(state, group, index, seconds):
            return refusal
    overrun = next(filter(None, (_overrun(state, group, index, seconds, now) for group in groups)), "")
    if overrun and actor.role != "admin":
        return Outcome("conflict", f"{overrun}: give a shorter limit, or ask an admin to set this one.")
    what = f"time limit {format_duration(seconds)}" if seconds else "no time limit"
    if action.priority is not None:
        outcome = yield from _set_priority(state, actor, target, action.priority, now)
        if outcome.status != "done":
            return outcome
        what = f"priority {action.priority} and {what}"
    yield from locks.lock(actor, experiment, "time_limit", jobs, now)
    for group in groups:
        yield facts.TimeLimitSet(now, experiment.id, group.name, seconds, actor.user, index)
    done = target.done(f"Set {what} for", sum(group.unfinished for group in groups) if index is None else 1)
    if overrun:
        done.message += f" {overrun}."
    return done


def _overrun(state: State, group: Group, index: int | None, seconds: float | None, now: float) -> str | None:
    """Says so if the new limit would let a job that is on a node run further into maintenance that does not evict."""
    for node, job, *_, cell in orders.ranks_sent(state, group, index):
        if node.windows and (seconds or math.inf) > (group.time_limit(cell) or math.inf):
            ran = state.attempts[job].run_seconds(now) if job in state.attempts else 0.0
            starts_at = node.windows[0].starts_at
            if node.meets_maintenance(now + (seconds or math.inf) - ran) and node.evicts_at > starts_at:
                return f"{job} could then run into the maintenance of {node.name}, from {whole_timestamp(starts_at)}"
    return None


def _time_limit_refusal(
    state: State, group: Group, index: int | None, seconds: float | None
) -> Outcome | None:
    name, warn_before = f"{group.experiment}/{group.name}", group.spec.launch.warn_before or 0
    if seconds is not None and seconds <= warn_before:
        least = f"the warn_before of {name}, {format_duration(warn_before)}" if warn_before else "zero"
        return Outcome("invalid", f"The time limit must be longer than {least}.")
    if index is not None and index not in group.time_limits and len(group.time_limits) >= MAX_OWN_TIME_LIMITS:
        message = (
            f"{MAX_OWN_TIME_LIMITS:,} jobs of {name} have their own time limit: set it for the whole grid."
        )
        return Outcome("conflict", message)
    for node, job, *_ in orders.ranks_sent(state, group, index):
        if not node.inventory.streams_files:
            cause = f"{job} is on {node.name}, whose agent is too old to change a time limit"
            return Outcome("conflict", f"{cause}: upgrade and restart it, which leaves its jobs running.")
    return None


@for_owner
def retry_jobs(
    state: State, command: Command, action: commands.Retry, target: Target, now: float
) -> Decision:
    ref, user = target.ref, command.actor.user
    if not target.jobs(RETRYABLE) and not retry.with_lost_outputs(target, action):
        unfinished = [group for group in target.groups if group.unfinished]
        if resumed := list(retry.forget_declines(unfinished, user, now)):
            yield from resumed
            return Outcome("done", f"{ref} may be placed on any node again.", ref.experiment, len(resumed))
        return target.unchanged(
            f"Nothing in {ref} failed, was cancelled or was skipped, so nothing is retried."
        )
    if refusal := retry.refusal(state, command.actor, target, action):
        return refusal
    if isinstance(live := (yield from recall(state, command, action, target, now)), Outcome):
        return live
    return (yield from retry.retry(state, command.actor, live, action, now))


def recall(
    state: State, command: Command, action: JobsAction, target: Target, now: float
) -> Generator[Fact, None, Target | Outcome]:
    """Bring the target's experiment back into the live state if it is archived, before it is changed."""
    ref = target.ref
    if isinstance(action, commands.RerunsJobs):
        for text, dependency in target.experiment.after.items():
            number = Ref.parse(text).experiment
            if number not in state.experiments and text not in action.ended and dependency.outcome is None:
                return Outcome("conflict", f"Experiment {number} has just been archived: try again.")
    if ref.experiment in state.experiments or action.archive is None:
        return target
    if command.seen < state.recalled.get(ref.experiment, 0.0):
        return Outcome("conflict", f"Experiment {ref.experiment} has just changed: try again.")
    yield facts.ExperimentRecalled(now, ref.experiment, action.archive)
    experiment = state.experiments[ref.experiment]
    return Target(ref, experiment, [experiment.groups[group.name] for group in target.groups])


@for_owner
def remove(state: State, command: Command, action: commands.Remove, target: Target, now: float) -> Decision:
    ref, user, experiment = target.ref, command.actor.user, target.experiment
    if ref.group is not None:
        return Outcome(
            "invalid", f"Files are removed for a whole experiment: use `rota rm {ref.experiment}`."
        )
    if not target.ended:
        return Outcome("conflict", f"Experiment {ref} has not ended: wait for it, or `rota cancel {ref}`.")
    if isinstance(refusal := (yield from recall(state, command, action, target, now)), Outcome):
        return refusal
    yield facts.ExperimentRemoved(now, experiment.id, user)
    nodes = [name for name in experiment.nodes if name in state.nodes]
    workspace = experiment.spec.workspace
    operation = RemoveFiles(experiment.id, workspace.outputs, experiment.user, workspace.submitted_at)
    for name in nodes:
        yield facts.FileOperationSent(now, name, command.id, operation, user)
    message = f"Removing the files of experiment {experiment.id} from {plural(len(nodes), 'node')}."
    return Outcome("done", message, experiment.id, len(nodes), nodes)
