"""Which outputs have passed their `keep`, and what to say of those that have expired."""

from collections.abc import Iterator
from typing import NamedTuple

from rota.api.problems import Problem
from rota.api.queries.garbage import facts_of
from rota.api.queries.view import ClusterView, select
from rota.projections.expiry import Expiry
from rota.projections.live.experiment import Experiment
from rota.projections.live.storage import WHOLE_EXPERIMENT, covers
from rota.scheduler.policy.limits import limits
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.http.storage import Retention
from rota.schemas.journal import facts
from rota.schemas.messages.commands import ExpireOutputs
from rota.schemas.messages.file_operations import RemoveFiles, RemoveOutputs
from rota.schemas.views import timestamp

EVERY_ATTEMPT = 2**31 - 1


class Due(NamedTuple):
    """An experiment with outputs to expire."""

    experiment: int
    size: int
    """The bytes that nodes reported for those outputs."""


def all_due(view: ClusterView) -> list[Due]:
    """This reads every submission, so it runs in a worker."""
    found = []
    for fact in facts_of(view, [facts.ExperimentSubmitted]):
        if type(fact) is not facts.ExperimentSubmitted:
            continue
        default = limits(view.state, fact.user, fact.spec.project).keep
        keeps = (default if group.keep is None else group.keep for group in fact.spec.groups.values())
        if any(keep is not None and fact.at + keep <= view.now for keep in keeps) and (
            action := due(view, fact.experiment)
        ):
            expiry = Expiry.of(facts.OutputsExpired(view.now, fact.experiment, action.jobs))
            sizes = (size for job, _, size in reported_sizes(view, fact.experiment) if expiry.covers(job))
            found.append(Due(fact.experiment, sum(sizes)))
    return found


def due(view: ClusterView, number: int) -> ExpireOutputs | None:
    """The command that expires what is due of one experiment. None if nothing is."""
    pins = view.state.storage.pins.get(number, [])
    if number in view.history.removed or WHOLE_EXPERIMENT in pins:
        return None
    experiment = view.experiment(number)
    if experiment.outcome is None or (ended_at := experiment.ended_at) is None:
        return None
    earlier = _since_end(view, experiment)
    if any(each.jobs is None for each in earlier):
        return None
    default = limits(view.state, experiment.user, experiment.spec.project).keep
    spared: dict[str | None, Ranges] = {}
    for pin in (Ref.of(number, text) for text in pins):
        span = (0, experiment.groups[pin.group or ""].size) if pin.cell is None else (pin.cell, pin.cell + 1)
        spared.setdefault(pin.group, []).append(span)
    jobs, is_whole = {}, not pins
    for name, group in experiment.groups.items():
        keep = default if group.spec.keep is None else group.spec.keep
        if keep is None or view.now < ended_at + keep:
            is_whole = False
            continue
        members = Indices.of([(0, group.size)])
        members.discard(spared.get(name, []))
        for each in earlier:
            if each.jobs and name in each.jobs:
                members.discard(each.jobs[name].ranges())
        if members:
            jobs[name] = members.ranges()
    workspace, nodes = experiment.spec.workspace, list(experiment.nodes)
    about = (number, workspace.outputs, experiment.user, workspace.submitted_at)
    if is_whole:
        return ExpireOutputs(number, ended_at, pins, None, RemoveFiles(*about), nodes)
    operation = RemoveOutputs(*about, jobs=dict.fromkeys(jobs, EVERY_ATTEMPT), spare=list(pins))
    return ExpireOutputs(number, ended_at, pins, jobs, operation, nodes) if jobs else None


def expired_at(view: ClusterView, ref: Ref) -> float | None:
    """When the last of the outputs that `ref` names expired. None unless they all have."""
    if ref.experiment not in view.history.expired:
        return None
    experiment = view.experiment(ref.experiment)
    left = {group.name: Indices.of([(start, stop)]) for group, start, stop in select(experiment, ref)}
    for expiry in _since_end(view, experiment) if experiment.outcome else ():
        for name in left.keys() & (expiry.jobs or {}).keys():
            left[name].discard((expiry.jobs or {})[name].ranges())
        if expiry.jobs is None or not any(left.values()):
            return expiry.at
    return None


def retention(view: ClusterView, ref: Ref) -> Retention:
    experiment, part = view.experiment(ref.experiment), ref.job or WHOLE_EXPERIMENT
    pins = view.state.storage.pins.get(ref.experiment, [])
    related = [
        str(Ref.of(ref.experiment, pin or None)) for pin in pins if covers(pin, part) or covers(part, pin)
    ]
    default = limits(view.state, experiment.user, experiment.spec.project).keep
    keeps = (
        default if group.spec.keep is None else group.spec.keep for group, _, _ in select(experiment, ref)
    )
    keep = min((each for each in keeps if each is not None), default=None)
    if (at := expired_at(view, ref)) is not None:
        return Retention(related, keep, None, timestamp(at))
    is_exempt = ref.experiment in view.history.removed or any(covers(pin, part) for pin in pins)
    if is_exempt or keep is None or experiment.outcome is None or experiment.ended_at is None:
        return Retention(related, keep, None, None)
    return Retention(related, keep, timestamp(experiment.ended_at + keep), None)


def require_unexpired(view: ClusterView, ref: Ref, status: int = 410) -> None:
    if (at := expired_at(view, ref)) is not None:
        raise Problem(
            status,
            f"The outputs of {ref} expired at {timestamp(at)[:19]}Z, by `keep`; "
            f"`rota rerun {ref.experiment}` makes them again, under a new id.",
        )


def reported_sizes(view: ClusterView, number: int) -> Iterator[tuple[str, str, int]]:
    """Each job and node that has outputs of an experiment, with the bytes that the node last reported."""
    expiries, latest = view.history.expired.get(number, ()), {}
    for record in view.store().attempts_since_removal(number):
        for rank in record.ranks:
            if rank.outputs is not None:
                latest[f"{record.group}.{record.index}", rank.node] = (record.placed_at, rank.outputs.size)
    for (job, node), (placed_at, size) in latest.items():
        if size and not any(each.at >= placed_at and each.covers(job) for each in expiries):
            yield job, node, size


def _since_end(view: ClusterView, experiment: Experiment) -> list[Expiry]:
    """An expiry from before a retry says nothing of what the retry wrote."""
    expiries = view.history.expired.get(experiment.id, ())
    return [each for each in expiries if each.at >= (experiment.ended_at or 0.0)]
