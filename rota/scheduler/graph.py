"""Dependencies: which blocked jobs may go, which are skipped, and when an experiment has ended."""

from collections.abc import Iterable, Iterator

from rota.projections.experiment import Experiment, Group
from rota.schemas import facts
from rota.schemas.facts import Fact
from rota.schemas.ids import ExperimentOutcome


def settle(experiment: Experiment, changed: Iterable[Group], now: float) -> Iterator[Fact]:
    """Draw every consequence of a change to these groups. A skip cascades."""
    pending = list(changed)
    pending.reverse()
    while pending:
        group = pending.pop()
        if "blocked" in group.jobs and not group.unfinished_needs:
            yield _judge(experiment, group, now)
        if not group.unfinished:
            for name in reversed(group.dependants):
                dependant = experiment.groups[name]
                if not dependant.unfinished_needs and "blocked" in dependant.jobs:
                    pending.append(dependant)
    if not experiment.unfinished and experiment.outcome is None:
        yield facts.ExperimentEnded(now, experiment.id, _outcome(experiment))


def downstream(experiment: Experiment, group: Group) -> list[Group]:
    """Every group that needs this one, directly or not."""
    found: dict[str, Group] = {}
    pending = [group]
    while pending:
        for name in pending.pop().dependants:
            if name not in found:
                found[name] = experiment.groups[name]
                pending.append(found[name])
    return list(found.values())


def _judge(experiment: Experiment, group: Group, now: float) -> Fact:
    blocked = group.jobs["blocked"].ranges()
    if why := _why_skipped(experiment, group):
        return facts.JobEnded(now, experiment.id, group.name, blocked, "skipped", why)
    return facts.JobQueued(now, experiment.id, group.name, blocked)


def _why_skipped(experiment: Experiment, group: Group) -> str | None:
    needs = [experiment.groups[name] for name in group.spec.needs]
    if group.spec.when == "success":
        for need in needs:
            if need.count("succeeded") < need.size:
                return f"it needs {need.name}, which did not succeed"
    if group.spec.when == "failure" and needs and not any("failed" in need.jobs for need in needs):
        return "it runs only after a failure, and nothing that it needs failed"
    return None


def _outcome(experiment: Experiment) -> ExperimentOutcome:
    if experiment.cancelled:
        return "cancelled"
    if experiment.counts.get("failed"):
        return "failed"
    return "cancelled" if experiment.counts.get("cancelled") else "succeeded"
