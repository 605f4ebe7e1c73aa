"""A job's legal phase transitions, and the functions that make them and keep the counts and indexes in step."""

from msgspec.structs import replace

from rota.projections.live import dependants
from rota.projections.live.experiment import PREFETCHED, WAITING, Deferral, Experiment, Group, Phase, shown_as
from rota.projections.live.state import BrokenInvariant, State
from rota.projections.live.timers import GroupDeferral, JobDelay
from rota.schemas.base.ids import JOB_OUTCOMES, JobOutcome, JobState
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.spec.grid import Copies
from rota.schemas.spec.policy import user_scope

SOURCES: dict[Phase, tuple[Phase, ...]] = {
    "blocked": ("paused", "queued", "deferred", "placed", *JOB_OUTCOMES, "unsampled"),
    "unsampled": ("blocked",),
    "queued": ("blocked", "deferred", "placed", *PREFETCHED, "unsampled"),
    "deferred": ("placed", "queued"),
    "paused": ("blocked", "queued", "deferred", "placed", "unsampled"),
    "lined": ("queued", "lined_paused", "blocked"),
    "lined_paused": ("lined",),
    "lined_cancelled": ("lined", "lined_paused"),
    "succeeded": ("placed", "queued", "deferred", "paused"),
    "failed": ("placed", *WAITING),
    "cancelled": ("placed", *WAITING),
    "skipped": WAITING,
}
"""For each phase, the phases that a job may enter it from. Only the function `place` leads to `placed`."""


def place(state: State, experiment: Experiment, group: Group, index: int, source: Phase) -> None:
    """Move a queued or prefetched job to `placed`, where it counts as starting."""
    if not _shift(group.jobs, source, "placed", index, index + 1):
        raise BrokenInvariant(f"{group.ref(index)} cannot become placed")
    recount(experiment, shown_as(source), "starting")
    state.queue.update(experiment, group)


def move(state: State, experiment: Experiment, group: Group, ranges: Ranges, target: Phase) -> None:
    """Move jobs to a phase, and keep every count and index true."""
    if target == "queued" and "queued" not in group.jobs:
        group.queued_at = state.now
    for start, stop in ranges:
        while start < stop:
            start = _move_run(state, experiment, group, start, stop, target)
    state.queue.update(experiment, group)


def add_jobs(state: State, experiment: Experiment, group: Group, size: int) -> None:
    """Grow a search to `size` trials. The new ones are blocked."""
    added = size - group.size
    group.jobs.setdefault("blocked", Indices()).add(group.size, size)
    group.spec = experiment.spec.groups[group.name] = replace(group.spec, grid=[Copies(size)])
    group.size = size
    experiment.counts["blocked"] = experiment.counts.get("blocked", 0) + added
    _change_unfinished(state, experiment, group, added)


def reopen(state: State, experiment: Experiment, at: float) -> None:
    """Record that an experiment has jobs to run again, whether or not it had ended."""
    if experiment.outcome is not None:
        dependants.add(state, experiment)
    dependants.record_change(state, experiment.id)
    experiment.outcome, experiment.ended_at, experiment.cancelled = None, None, False
    experiment.revision, experiment.retried_at = state.position, at
    state.finished.pop(experiment.id, None)


def set_deferral(state: State, group: Group, deferral: Deferral | None) -> None:
    """Take a whole group out of the queue, or with None put it back."""
    key = (group.experiment, group.name)
    if group.deferral is not None and group.deferral.until is not None:
        state.timers.discard(GroupDeferral(group.deferral.until, *key))
    state.awaiting_nodes.pop(key, None)
    group.deferral = deferral
    if deferral is not None and deferral.until is not None:
        state.timers.add(GroupDeferral(deferral.until, *key))
    elif deferral is not None:
        state.awaiting_nodes[key] = group
    state.queue.update(state.experiments[group.experiment], group)


def set_outcome(experiment: Experiment, ref: str, outcome: JobOutcome | None) -> None:
    """Record the outcome of one of an experiment's `after` dependencies, or with None that it is unfinished again."""
    dependency = experiment.after[ref]
    step = (outcome is None) - (dependency.outcome is None)
    dependency.outcome = outcome
    for name in dependency.groups:
        experiment.groups[name].unfinished_after += step


def recount(experiment: Experiment, before: JobState, after: JobState, jobs: int = 1) -> None:
    counts = experiment.counts
    counts[before] -= jobs
    counts[after] = counts.get(after, 0) + jobs


def _move_run(
    state: State, experiment: Experiment, group: Group, start: int, stop: int, target: Phase
) -> int:
    """Move the jobs from `start` on that share its phase. Returns the index after them."""
    for source in SOURCES[target]:
        if moved := _shift(group.jobs, source, target, start, stop):
            break
    else:
        raise BrokenInvariant(f"{group.ref(start)} cannot become {target}")
    if source == "placed" and group.ref(start) in state.attempts:
        raise BrokenInvariant(f"{group.ref(start)} cannot become {target} while its attempt is under way")
    if source == "deferred":
        for index in range(start, start + moved):
            state.timers.remove(
                JobDelay(group.deferred_until.pop(index), group.experiment, group.name, index)
            )

    recount(experiment, shown_as(source), shown_as(target), moved)
    if target in JOB_OUTCOMES:
        _change_unfinished(state, experiment, group, -moved)
    elif source in JOB_OUTCOMES:
        _change_unfinished(state, experiment, group, moved)
    return start + moved


def _shift(jobs: dict[Phase, Indices], source: Phase, target: Phase, start: int, stop: int) -> int:
    """Move the consecutive indices from `start` on between two phases' sets. Returns how many, which may be 0."""
    members = jobs.get(source)
    if members is None or not (moved := members.take(start, stop)):
        return 0
    if not members.size:
        del jobs[source]
    if target in jobs:
        jobs[target].add(start, start + moved)
    else:
        jobs[target] = Indices([start, start + moved], moved)
    return moved


def _change_unfinished(state: State, experiment: Experiment, group: Group, change: int) -> None:
    was_unfinished = group.unfinished > 0
    group.unfinished += change
    account = state.accounts[user_scope(experiment.user)]
    account.unfinished_jobs += change
    if step := (group.unfinished > 0) - was_unfinished:
        experiment.unfinished += step
        account.unfinished_groups += step
        for name in group.dependants:
            experiment.groups[name].unfinished_needs += step
