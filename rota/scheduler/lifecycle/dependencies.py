"""Dependencies between jobs: which blocked jobs are queued, which are skipped, and when an experiment has ended."""

from collections.abc import Iterable, Iterator

from rota.projections.live.experiment import SHOWN_QUEUED, Experiment, Group
from rota.schemas.base.ids import ExperimentOutcome
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact
from rota.schemas.spec.experiment import GroupSpec


def resolve_dependencies(experiment: Experiment, changed: Iterable[Group], now: float) -> Iterator[Fact]:
    """Queue or skip the blocked jobs in and downstream of the changed groups, and end the experiment if it is done.

    Skipping a group finishes it, so its own dependants are resolved in turn.
    """
    pending = list(changed)
    pending.reverse()
    while pending:
        group = pending.pop()
        if "blocked" in group.jobs and not group.awaits_dependencies:
            yield _queue_or_skip(experiment, group, now)
        if not group.unfinished:
            for name in reversed(group.dependants):
                dependant = experiment.groups[name]
                if not dependant.unfinished_needs and "blocked" in dependant.jobs:
                    pending.append(dependant)
    if not experiment.unfinished and experiment.outcome is None:
        yield facts.ExperimentEnded(now, experiment.id, _outcome(experiment))


def block(group: Group, now: float) -> Iterator[Fact]:
    """Take the group's jobs out of the queue, if something that it depends on is being run again."""
    if group.awaits_dependencies and (waiting := group.select(SHOWN_QUEUED)):
        yield facts.JobBlocked(now, group.experiment, group.name, waiting)


def are_met(experiment: Experiment, group: Group) -> bool:
    """Whether all that the group depends on has ended, and in such a way that it runs."""
    return not group.awaits_dependencies and _why_skipped(experiment, group) is None


def would_run(experiment: Experiment, group: Group) -> bool:
    """Whether a retried job of this group may run, rather than be skipped at once."""
    return group.awaits_dependencies or _why_skipped(experiment, group) is None


def follows_failure(experiment: Experiment, group: Group) -> bool:
    """Whether a dependency of the group failed, or was skipped because of a failure further upstream."""
    pending, seen = [group], {group.name}
    while pending:
        current = pending.pop()
        if any(experiment.after[ref].outcome == "failed" for ref in _judged_by_when(current.spec)):
            return True
        for need in map(experiment.groups.__getitem__, current.spec.needs):
            if "failed" in need.outcomes:
                return True
            if "skipped" in need.outcomes and need.spec.when == "success" and need.name not in seen:
                seen.add(need.name)
                pending.append(need)
    return False


def downstream(experiment: Experiment, groups: Iterable[Group]) -> list[Group]:
    """Every group that needs one of these, directly or not."""
    found: dict[str, Group] = {}
    pending = list(groups)
    while pending:
        for name in pending.pop().dependants:
            if name not in found:
                found[name] = experiment.groups[name]
                pending.append(found[name])
    return list(found.values())


def unmet_condition(experiment: Experiment, spec: GroupSpec) -> str | None:
    """Why an `after` reference that has ended rules the group out, by a condition of its own."""
    for ref, condition in spec.after_conditions.items():
        succeeded = experiment.after[ref].outcome == "succeeded"
        if condition == "success" and not succeeded:
            return f"it comes after {ref}, which did not succeed"
        if condition == "unsuccessful" and succeeded:
            return f"it runs only if {ref} does not succeed, and that did"
    return None


def _judged_by_when(spec: GroupSpec) -> list[str]:
    return [ref for ref in spec.awaited if ref not in spec.after_conditions]


def _queue_or_skip(experiment: Experiment, group: Group, now: float) -> Fact:
    blocked = group.jobs["blocked"].ranges()
    if why := _why_skipped(experiment, group):
        return facts.JobEnded(now, experiment.id, group.name, blocked, "skipped", why)
    return facts.JobQueued(now, experiment.id, group.name, blocked)


def _why_skipped(experiment: Experiment, group: Group) -> str | None:
    spec, awaited = group.spec, _judged_by_when(group.spec)
    if why := unmet_condition(experiment, spec):
        return why
    if spec.when == "success":
        for ref in awaited:
            if experiment.after[ref].outcome != "succeeded":
                return f"it comes after {ref}, which did not succeed"
        for need in map(experiment.groups.__getitem__, spec.needs + group.indirect_needs):
            if not need.has_succeeded:
                return f"it needs {need.name}, which did not succeed"
    if spec.when == "failure" and (spec.needs or awaited) and not follows_failure(experiment, group):
        return "it runs only after a failure, and nothing that it needs failed"
    return None


def _outcome(experiment: Experiment) -> ExperimentOutcome:
    if experiment.cancelled:
        return "cancelled"
    outcomes = {phase for group in experiment.groups.values() for phase in group.outcomes}
    return "failed" if "failed" in outcomes else "cancelled" if "cancelled" in outcomes else "succeeded"
