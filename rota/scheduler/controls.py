"""What users do to submitted work: cancel, pause, unpause, retry, reprioritise and remove."""

from collections.abc import Generator, Iterator
from difflib import get_close_matches
from typing import NamedTuple

from rota.projections import archive
from rota.projections.experiment import (
    IN_LINE,
    RETRYABLE,
    WAITING,
    Attempt,
    Ending,
    Experiment,
    Group,
    Phase,
    job_state,
)
from rota.projections.state import State
from rota.scheduler import admission, graph, lifecycle, lines
from rota.scheduler.outcomes import Decision
from rota.scheduler.policy import limits
from rota.schemas import commands, facts, indices
from rota.schemas.commands import Command, JobsAction
from rota.schemas.errands import RemoveFiles
from rota.schemas.facts import Fact, Outcome
from rota.schemas.ids import Ref
from rota.schemas.indices import Ranges
from rota.schemas.policy import Actor
from rota.schemas.units import plural


class Target(NamedTuple):
    """The jobs that a reference names."""

    ref: Ref
    experiment: Experiment
    groups: list[Group]

    def jobs(self, phases: tuple[Phase, ...]) -> list[tuple[Group, Ranges]]:
        return [(group, found) for group in self.groups if (found := group.select(phases, self.ref.cell))]

    def attempts(self, state: State) -> Iterator[Attempt]:
        for group, ranges in self.jobs(("placed",)):
            for start, stop in ranges:
                yield from (state.attempts[group.ref(index)] for index in range(start, stop))

    def signal_lines(
        self, state: State, action: lines.Action, actor: Actor, now: float
    ) -> Generator[Fact, None, int]:
        """Gives the number of jobs."""
        found = self.jobs(lines.CHANGED_BY[action])
        for group, ranges in found:
            yield from lines.signal(state, group, ranges, action, actor.user, now)
        return sum(indices.count(ranges) for _, ranges in found)

    @property
    def ended(self) -> bool:
        return not self.jobs((*WAITING, *IN_LINE, "placed"))

    def done(self, verb: str, jobs: int) -> Outcome:
        what = str(self.ref) if jobs == 1 and self.ref.group else f"{plural(jobs, 'job')} of {self.ref}"
        return Outcome("done", f"{verb} {what}.", self.experiment.id, jobs)

    def unchanged(self, message: str) -> Outcome:
        return Outcome("done", message, self.experiment.id)


def control(state: State, command: Command, action: JobsAction, now: float) -> Decision:
    actor = command.actor
    target = _find(state, actor, action)
    if isinstance(target, Outcome):
        return target
    if not actor.owns(target.experiment.user, target.experiment.spec.project):
        owner = target.experiment.user
        if actor.role == "viewer":
            return Outcome("forbidden", "A viewer's token changes nothing; ask an admin for a member's.")
        return Outcome("forbidden", f"Only {owner} or an admin may change {target.ref}; ask one of them.")
    if isinstance(action, commands.Cancel):
        return (yield from _cancel(state, actor, target, now))
    if isinstance(action, commands.Retry | commands.Remove):
        return (yield from _reopen(state, command, action, target, now))
    if target.ended:
        return Outcome(
            "conflict", f"{_has_ended(state, target)}: `rota retry {target.ref}` runs what did not succeed."
        )
    if isinstance(action, commands.SetPriority):
        return (yield from _set_priority(state, actor, target, action.priority, now))
    if isinstance(action, commands.Pause):
        return (yield from _pause(state, actor, target, now))
    return (yield from _unpause(state, actor, target, now))


def _find(state: State, actor: Actor, action: JobsAction) -> Target | Outcome:
    ref = Ref.of(action.experiment, action.job)
    experiment = state.experiments.get(ref.experiment)
    if experiment is None and action.archive is not None:
        experiment = archive.recall(action.archive)
    if experiment is None and ref.experiment <= state.last_experiment:
        return Outcome("conflict", f"Experiment {ref.experiment} has just been archived: try again.")
    if experiment is None or not actor.sees(experiment.spec.project):
        return Outcome("not_found", f"There is no experiment {ref.experiment}: `rota ls` lists them.")
    if ref.group is None:
        return Target(ref, experiment, list(experiment.groups.values()))
    group = experiment.groups.get(ref.group)
    if group is None:
        near = get_close_matches(ref.group, list(experiment.groups)[:1000], n=1)
        fix = f"did you mean {near[0]}?" if near else f"`rota show {ref.experiment}` lists its jobs."
        return Outcome("not_found", f"Experiment {ref.experiment} has no job {ref.group}: {fix}")
    if ref.cell is not None and (not group.spec.grid or ref.cell >= group.size):
        return Outcome(
            "not_found", f"There is no job {ref}: the last of its name is {group.ref(group.size - 1)}."
        )
    return Target(ref, experiment, [group])


def _has_ended(state: State, target: Target) -> str:
    ref, group = target.ref, target.groups[0]
    if ref.group is None:
        return f"Experiment {ref} has already ended ({target.experiment.state})"
    if ref.cell is None and group.size > 1:
        return f"Every job of {ref} has already ended"
    return f"{ref} has already ended ({job_state(group, ref.cell or 0, state.attempts)})"


def _cancel(state: State, actor: Actor, target: Target, now: float) -> Decision:
    if target.ended:
        return target.unchanged(f"{_has_ended(state, target)}, so there is nothing to cancel.")
    experiment, changed = target.experiment, 0
    if target.ref.group is None and not experiment.cancelled:
        yield facts.ExperimentCancelled(now, experiment.id, actor.user)
    for group, ranges in target.jobs(WAITING):
        yield facts.JobEnded(now, experiment.id, group.name, ranges, "cancelled", actor=actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_lines(state, "cancel", actor, now)
    for attempt in target.attempts(state):
        ending = Ending("cancelled", None, f"cancelled by {actor.user}")
        yield from lifecycle.stop(state, attempt, ending, now, actor.user)
        changed += 1
    yield from graph.settle(experiment, target.groups, now)
    return target.done("Cancelled", changed)


def _pause(state: State, actor: Actor, target: Target, now: float) -> Decision:
    changed = 0
    for group, ranges in target.jobs(("blocked", "queued", "deferred")):
        yield facts.JobPaused(now, group.experiment, group.name, ranges, actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_lines(state, "pause", actor, now)
    for attempt in target.attempts(state):
        if attempt.paused_at is None:
            yield facts.AttemptPaused(now, attempt.experiment, attempt.job, attempt.number, actor.user)
            changed += 1
    return target.done("Paused", changed) if changed else target.unchanged(f"{target.ref} is already paused.")


def _unpause(state: State, actor: Actor, target: Target, now: float) -> Decision:
    experiment, changed = target.experiment, 0
    held = experiment.held is not None
    if held and (actor.role != "admin" or target.ref.group is not None):
        fix = f"an admin can release it with `rota unpause {experiment.id}`"
        return Outcome("forbidden", f"Experiment {experiment.id} is held because {experiment.held}: {fix}.")
    if held:
        yield facts.ExperimentReleased(now, experiment.id, actor.user)
    for group, ranges in target.jobs(("paused",)):
        yield facts.JobUnpaused(now, experiment.id, group.name, ranges, actor.user)
        changed += indices.count(ranges)
    changed += yield from target.signal_lines(state, "unpause", actor, now)
    for attempt in target.attempts(state):
        if attempt.paused_at is not None:
            yield facts.AttemptUnpaused(now, experiment.id, attempt.job, attempt.number, actor.user)
            changed += 1
    yield from graph.settle(experiment, target.groups, now)
    if held:
        return Outcome("done", f"Released experiment {experiment.id}.", experiment.id, max(changed, 1))
    return target.done("Unpaused", changed) if changed else target.unchanged(f"{target.ref} is not paused.")


def _set_priority(state: State, actor: Actor, target: Target, priority: int, now: float) -> Decision:
    ref, experiment = target.ref, target.experiment
    if ref.cell is not None and target.groups[0].size > 1:
        return Outcome(
            "invalid", f"The jobs of a grid share one priority: set it on {ref.experiment}/{ref.group}."
        )
    allowed = limits(state, experiment.user, experiment.spec.project)
    if refusal := admission.priority_refusal(actor, allowed, priority):
        return refusal
    groups = [group for group in target.groups if group.unfinished]
    for group in groups:
        yield facts.PrioritySet(now, experiment.id, group.name, priority, actor.user)
    return target.done(f"Set priority {priority} for", sum(group.unfinished for group in groups))


def _reopen(state: State, command: Command, action: JobsAction, target: Target, now: float) -> Decision:
    """Retry and remove act on ended work, which may first have to come back from the archive."""
    ref, retry = target.ref, isinstance(action, commands.Retry)
    if retry and not target.jobs(RETRYABLE):
        if declined := [group for group in target.groups if group.unfinished and _is_declined(group)]:
            yield from (facts.GroupResumed(now, ref.experiment, g.name, command.actor.user) for g in declined)
            return Outcome("done", f"{ref} may be placed on any node again.", ref.experiment, len(declined))
        return target.unchanged(
            f"Nothing in {ref} failed, was cancelled or was skipped, so nothing is retried."
        )
    if not retry and ref.group is not None:
        return Outcome(
            "invalid", f"Files are removed for a whole experiment: use `rota rm {ref.experiment}`."
        )
    if not retry and not target.ended:
        return Outcome("conflict", f"Experiment {ref} has not ended: wait for it, or `rota cancel {ref}`.")
    if ref.experiment not in state.experiments and action.archive is not None:
        if command.seen < state.recalled.get(ref.experiment, 0.0):
            return Outcome("conflict", f"Experiment {ref.experiment} has just changed: try again.")
        yield facts.ExperimentRecalled(now, ref.experiment, action.archive)
        experiment = state.experiments[ref.experiment]
        target = Target(ref, experiment, [experiment.groups[group.name] for group in target.groups])
    if retry:
        return (yield from _retry(command.actor, target, now))
    return (yield from _remove(state, command, target.experiment, now))


def _retry(actor: Actor, target: Target, now: float) -> Decision:
    experiment = target.experiment
    chosen = target.jobs(RETRYABLE)
    if target.ref.group is not None:
        after = graph.downstream(experiment, target.groups[0])
        chosen += [(group, group.select(("skipped",))) for group in after if "skipped" in group.jobs]
    for group in {group.name: group for group in target.groups + [group for group, _ in chosen]}.values():
        if _is_declined(group):
            yield facts.GroupResumed(now, experiment.id, group.name, actor.user)
    for group, ranges in chosen:
        yield facts.JobRetried(now, experiment.id, group.name, ranges, actor.user)
    groups = [group for group, _ in chosen]
    before = sum(group.count("skipped") for group in groups)
    yield from graph.settle(experiment, groups, now)
    skipped_again = sum(group.count("skipped") for group in groups) - before
    changed = sum(indices.count(ranges) for _, ranges in chosen) - skipped_again
    if not changed:
        return target.unchanged(f"{target.ref} is skipped again: first retry what it needs, if that failed.")
    return Outcome(
        "done", f"Retrying {plural(changed, 'job')} of experiment {experiment.id}.", experiment.id, changed
    )


def _is_declined(group: Group) -> bool:
    return bool(group.excluded) or group.without_folder or group.deferral is not None


def _remove(state: State, command: Command, experiment: Experiment, now: float) -> Decision:
    user = command.actor.user
    yield facts.ExperimentRemoved(now, experiment.id, user)
    nodes = [name for name in experiment.nodes if name in state.nodes]
    workspace = experiment.spec.workspace
    errand = RemoveFiles(experiment.id, workspace.outputs, experiment.user, workspace.submitted_at)
    for name in nodes:
        yield facts.ErrandSent(now, name, command.id, errand, user)
    message = f"Removing the files of experiment {experiment.id} from {plural(len(nodes), 'node')}."
    return Outcome("done", message, experiment.id, len(nodes), nodes)
