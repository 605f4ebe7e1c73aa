"""Locks: an owner cannot undo an admin's pause, cancel, priority or time limit. Only an admin can."""

from collections.abc import Iterable, Iterator

from rota.projections.live.experiment import Experiment, Group
from rota.schemas.base.ids import LockKind
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.spec.policy import Actor

Selection = Iterable[tuple[Group, Ranges]]

_DONE: dict[LockKind, str] = {
    "pause": "paused",
    "cancel": "cancelled",
    "priority": "set the priority of",
    "time_limit": "set the time limit of",
}


def locked(group: Group, kind: LockKind, ranges: Ranges) -> Ranges:
    """Those of these jobs that have a lock of this kind."""
    return Indices.of(group.locks[kind].jobs).among(ranges) if kind in group.locks else []


def open_to(actor: Actor, group: Group, kinds: tuple[LockKind, ...], ranges: Ranges) -> Ranges:
    """Those of these jobs that no lock of these kinds keeps from the actor."""
    if actor.role == "admin" or not group.locks:
        return ranges
    members = Indices.of(ranges)
    for kind in kinds:
        members.discard(locked(group, kind, ranges))
    return members.ranges()


def refusal(actor: Actor, kinds: tuple[LockKind, ...], jobs: Selection) -> Outcome | None:
    """Refuse a command that would undo an admin's change to any of these jobs."""
    for group, ranges in () if actor.role == "admin" else jobs:
        for kind in kinds:
            if found := locked(group, kind, ranges):
                admin, job = group.locks[kind].actor, group.ref(found[0][0])
                return Outcome(
                    "forbidden", f"The admin {admin} {_DONE[kind]} {job}: only an admin can undo that."
                )
    return None


def lock(actor: Actor, experiment: Experiment, kind: LockKind, jobs: Selection, now: float) -> Iterator[Fact]:
    """Lock a change, if an admin makes it to another user's jobs."""
    for group, ranges in jobs if actor.user != experiment.user else ():
        if locked(group, kind, ranges) != Indices.of(ranges).ranges():
            yield facts.JobLocked(now, experiment.id, group.name, ranges, kind, actor.user)


def unlock(actor: Actor, kinds: tuple[LockKind, ...], jobs: Selection, now: float) -> Iterator[Fact]:
    for group, ranges in jobs if actor.role == "admin" else ():
        for kind in kinds:
            if found := locked(group, kind, ranges):
                yield facts.JobUnlocked(now, group.experiment, group.name, found, kind, actor.user)
