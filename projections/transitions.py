"""The legal moves of a job, and the one function that makes them."""

from rota.projections.experiment import IN_LINE, Experiment, Group, Phase, shown_as
from rota.projections.state import BrokenInvariant, State
from rota.schemas.ids import JOB_OUTCOMES, JobState
from rota.schemas.indices import Indices, Ranges

SOURCES: dict[Phase, tuple[Phase, ...]] = {
    "blocked": ("paused", "failed", "cancelled", "skipped"),
    "queued": ("blocked", "deferred", "placed", *IN_LINE),
    "deferred": ("placed",),
    "paused": ("blocked", "queued", "deferred", "placed"),
    "lined": ("queued", "lined_paused"),
    "lined_paused": ("lined",),
    "lined_cancelled": ("lined", "lined_paused"),
    "placed": ("queued", *IN_LINE),
    "succeeded": ("placed",),
    "failed": ("placed",),
    "cancelled": ("placed", "blocked", "queued", "deferred", "paused"),
    "skipped": ("blocked", "queued", "deferred", "paused"),
}
"""For each phase, those that a job may come from."""


def move(state: State, experiment: Experiment, group: Group, ranges: Ranges, target: Phase) -> None:
    """Move jobs to a phase, and keep every count and index true."""
    if target == "queued" and "queued" not in group.jobs:
        group.queued_at = state.now
    for start, stop in ranges:
        while start < stop:
            start = _move_run(state, experiment, group, start, stop, target)
    state.queue.update(experiment, group)


def recount(experiment: Experiment, before: JobState, after: JobState, jobs: int = 1) -> None:
    counts = experiment.counts
    counts[before] -= jobs
    counts[after] = counts.get(after, 0) + jobs


def _move_run(
    state: State, experiment: Experiment, group: Group, start: int, stop: int, target: Phase
) -> int:
    """Move the jobs from `start` on that share its phase. Returns the index after them."""
    jobs = group.jobs
    for source in SOURCES[target]:
        members = jobs.get(source)
        if members is not None and start in members:
            break
    else:
        raise BrokenInvariant(f"{group.ref(start)} cannot become {target}")
    if stop - start > 1:
        stop = min(stop, members.run_end(start))
    if source == "placed" and group.ref(start) in state.attempts:
        raise BrokenInvariant(f"{group.ref(start)} cannot become {target} while its attempt is under way")
    if source == "deferred":
        for index in range(start, stop):
            state.timers.remove((group.deferred_until.pop(index), group.experiment, group.name, index))

    members.remove(start, stop)
    if not members.size:
        del jobs[source]
    if target not in jobs:
        jobs[target] = Indices()
    jobs[target].add(start, stop)

    recount(experiment, shown_as(source), shown_as(target), stop - start)
    if target in JOB_OUTCOMES:
        _change_unfinished(experiment, group, start - stop)
    elif source in JOB_OUTCOMES:
        _change_unfinished(experiment, group, stop - start)
    return stop


def _change_unfinished(experiment: Experiment, group: Group, change: int) -> None:
    was_unfinished = group.unfinished > 0
    group.unfinished += change
    if step := (group.unfinished > 0) - was_unfinished:
        experiment.unfinished += step
        for name in group.dependants:
            experiment.groups[name].unfinished_needs += step
