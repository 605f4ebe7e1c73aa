"""The list of jobs across experiments."""

from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice
from typing import NamedTuple

import msgspec

from rota.api.queries.experiments import MAX_PAGE_BYTES, matches, render
from rota.api.queries.paging import Paged
from rota.api.queries.view import ClusterView
from rota.api.stores.history import Filter
from rota.projections.live.experiment import Experiment, Group, Phase
from rota.projections.views import optional_timestamp, timestamp
from rota.schemas import views
from rota.schemas.base.ids import JOB_OUTCOMES
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.spec.policy import Actor

Place = tuple[int, int]
"""An experiment's id, and the position of a job among all of that experiment's."""


class Selection(NamedTuple):
    """Which jobs to list. The filter's times apply to when a job waited or ran, not to its submission."""

    wanted: Filter
    experiments: Sequence[int]
    unfinished: bool


def rows(
    view: ClusterView, actor: Actor, selection: Selection, limit: int, start: Place
) -> Paged[views.JobRow]:
    """A page of rows, from the newest experiment to the oldest.

    Jobs that ended before `since` count towards the limit, so that no page takes long. A page may thus be short.
    """
    every = (
        row
        for experiment in _experiments(view, selection, start[0])
        for row in _rows(view, actor, experiment, selection, start[1] if experiment.id == start[0] else 0)
    )
    found: list[views.JobRow] = []
    since, size = optional_timestamp(selection.wanted.since) or "", 0
    for row in islice(every, limit + 1):
        found.append(row)
        if size > MAX_PAGE_BYTES:
            limit = len(found) - 1
            break
        size += len(msgspec.msgpack.encode((row.job.env, row.job.command)))
    kept = [row for row in found[:limit] if row.ended_at is None or row.ended_at >= since]
    if len(found) <= limit:
        return Paged(kept)
    return Paged(kept, f"{found[-1].experiment}.{found[-1].offset + found[-1].indices[0][0]}")


def _experiments(view: ClusterView, selection: Selection, at_most: int) -> Iterator[Experiment]:
    state, since, wanted = view.state, selection.wanted.since, selection.wanted._replace(since=None)
    numbers: Iterator[int] = iter(sorted(set(selection.experiments or state.experiments), reverse=True))
    if not (selection.experiments or selection.unfinished):
        # An experiment is archived after its end, so one that was archived before `since` cannot match.
        first = view.store().position_at(since) if since else 0
        stored = (each.id for each in view.store().summaries(wanted, at_most, state.position, first))
        numbers = merge(
            numbers, (number for number in stored if number not in state.experiments), reverse=True
        )
    for number in numbers:
        if 0 < number <= min(at_most, state.last_experiment):
            experiment = view.experiment(number)
            is_over = experiment.ended_at is not None and (
                selection.unfinished or experiment.ended_at < (since or 0)
            )
            if not is_over and matches(experiment, wanted):
                yield experiment


def _rows(
    view: ClusterView, actor: Actor, experiment: Experiment, selection: Selection, first: int
) -> Iterator[views.JobRow]:
    offset = 0
    for group in experiment.groups.values():
        for ranges, phase in merge(
            *(_folded(group, phase, first - offset) for phase in _phases(group, selection))
        ):
            job = next(render(view, actor, experiment, [(group, ranges[0][0], ranges[0][0] + 1)]))
            ended_at = job.attempts[-1].ended_at if job.attempts else optional_timestamp(experiment.ended_at)
            spec = group.spec
            yield views.JobRow(
                job=job,
                indices=ranges,
                experiment=experiment.id,
                name=experiment.spec.name,
                user=experiment.user,
                project=experiment.spec.project,
                submitted_at=timestamp(experiment.submitted_at),
                tags=experiment.spec.tags,
                ended_at=ended_at if phase in JOB_OUTCOMES else None,
                offset=offset,
                is_only_job=len(experiment.groups) == 1 and not spec.grid,
                max_parallel=spec.max_parallel,
                start_at=optional_timestamp(spec.start_at),
                after={
                    ref: spec.after_conditions.get(ref, spec.when)
                    for ref in spec.awaited
                    if experiment.after[ref].outcome is None
                },
                waits_for=_waits_for(experiment, group, phase),
            )
        offset += group.size


def _phases(group: Group, selection: Selection) -> list[Phase]:
    return [phase for phase in group.jobs if not (selection.unfinished and phase in JOB_OUTCOMES)]


def _folded(group: Group, phase: Phase, first: int) -> Iterator[tuple[Ranges, Phase]]:
    """One phase's rows from the index `first` on. A job that has run, or has its own time limit, is a row."""
    members = group.jobs[phase]
    if phase in ("placed", "succeeded"):
        spans = members.within(max(first, 0), group.size)
        return (([(index, index + 1)], phase) for start, stop in spans for index in range(start, stop))
    tried = [
        [(index, index + 1)] for index in group.tried.keys() | group.time_limits.keys() if index in members
    ]
    rest = Indices.of(members.ranges())
    for ranges in tried:
        rest.discard(ranges)
    found = sorted([*tried, rest.ranges()])
    return ((ranges, phase) for ranges in found if ranges and ranges[0][0] >= first)


def _waits_for(experiment: Experiment, group: Group, phase: Phase) -> str | None:
    if phase == "placed" or phase in JOB_OUTCOMES:
        return None
    causes = {
        "admin": experiment.held is not None,
        "unpause": phase in ("paused", "lined_paused"),
        "dependencies": phase == "blocked",
        "time": phase == "deferred" or group.awaits_start_time,
        "max_parallel": group.at_max_parallel,
    }
    return next((cause for cause, applies in causes.items() if applies), "resources")
