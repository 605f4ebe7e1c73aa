"""Queries about experiments and their jobs."""

import heapq
import time
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec
from msgspec.structs import asdict, replace

from rota.api.problems import Problem
from rota.api.queries.forecasts import LIST_SECONDS
from rota.api.queries.paging import Paged
from rota.api.queries.view import ClusterView, find_group, select, single_job
from rota.api.stores.history import Filter, words_of
from rota.projections import views as show
from rota.projections.live.experiment import Experiment, Group, group_counts, job_state, shown_as
from rota.schemas import views
from rota.schemas.base.ids import JobState, Ref
from rota.schemas.base.units import quote
from rota.schemas.spec.policy import Actor

Span = tuple[Group, int, int]
"""A group, and the start and stop of a range of its job indices."""

_JOBS_AT_ONCE = 4096
_MOVING: tuple[JobState, ...] = ("queued", "starting", "running", "stopping")

MAX_PAGE_BYTES = 16 << 20
"""The most bytes of `env` and commands in one answer. Each job's view repeats its group's."""


def summaries(
    view: ClusterView, wanted: Filter, limit: int, at_most: int, paused: bool | None = None
) -> Paged[views.ExperimentSummary]:
    """A page of the experiments that match the filter, newest first, with ids up to `at_most`."""
    state, words = view.state, (wanted.search or "").split()
    live = (
        each
        for each in state.experiments.values()
        if each.id <= at_most and matches(each, wanted) and (paused is None or paused == is_paused(each))
    )
    chosen: list[Experiment | views.ExperimentSummary] = [
        *heapq.nlargest(limit + 1, live, lambda each: each.id)
    ]
    if wanted.state not in ("queued", "running") and not paused:
        # The database looks for one text, so give it the longest word and test the others here.
        narrowed = wanted._replace(search=max(words, key=len, default=None))
        stored = (
            each
            for each in view.store().summaries(narrowed, at_most, state.position)
            if each.id not in state.experiments
            and _has_words(f"{each.id} {each.name} {each.user} {each.project}".casefold(), wanted)
        )
        chosen += islice(stored, limit + 1)
    chosen.sort(key=lambda each: -each.id)
    deadline, removed = time.monotonic() + LIST_SECONDS, view.history.removed
    found = [
        show.summary(each, view.forecasts.of(each, view.now, deadline), each.id in removed)
        if isinstance(each, Experiment)
        else replace(each, removed=each.id in removed)
        for each in chosen[:limit]
    ]
    return Paged(found, str(chosen[limit].id) if len(chosen) > limit else None)


def is_paused(experiment: Experiment) -> bool:
    """Whether some jobs are paused, and no other can go on until they are unpaused."""
    counts = experiment.counts
    return bool(counts.get("paused")) and not any(map(counts.get, _MOVING))


def _has_words(text: str, wanted: Filter) -> bool:
    return all(word in text for word in (wanted.search or "").split())


def matches(experiment: Experiment, wanted: Filter) -> bool:
    spec = experiment.spec
    return (
        (not wanted.projects or spec.project in wanted.projects)
        and wanted.state in (None, experiment.state)
        and wanted.user in (None, experiment.user)
        and wanted.project in (None, spec.project)
        and (wanted.since is None or experiment.submitted_at >= wanted.since)
        and (wanted.until is None or experiment.submitted_at <= wanted.until)
        and (wanted.node is None or wanted.node in experiment.nodes)
        and (not wanted.search or _has_words(words_of(experiment.id, experiment.user, spec), wanted))
    )


def summary(view: ClusterView, experiment: Experiment, ref: Ref) -> views.ExperimentSummary:
    """An experiment's summary, whose counts and state cover only the jobs that `ref` names."""
    whole = show.summary(
        experiment, view.forecasts.of(experiment, view.now), experiment.id in view.history.removed
    )
    if ref.group is None:
        return whole
    group, attempts = find_group(experiment, ref), view.state.attempts
    counts = group_counts(group, attempts) if ref.cell is None else {job_state(group, ref.cell, attempts): 1}
    state = show.group_state(group, attempts) if ref.cell is None else show.combined_state(counts)
    return replace(whole, counts=show.present_counts(counts), state=state)


def describe(view: ClusterView, actor: Actor, ref: Ref, limit: int) -> views.Experiment | views.Job:
    experiment = view.experiment(ref.experiment)
    if single_job(experiment, ref):
        return next(render(view, actor, experiment, select(experiment, ref)))
    spans = select(experiment, ref)
    jobs = list(render(view, actor, experiment, first_jobs(spans, fitting(spans, limit))))
    return with_jobs(view, experiment, ref, [group for group, _, _ in spans], jobs)


def with_jobs(
    view: ClusterView, experiment: Experiment, ref: Ref, groups: Iterable[Group], jobs: list[views.Job]
) -> views.Experiment:
    boxes = [show.group(group, view.state.attempts) for group in groups]
    return views.Experiment(**asdict(summary(view, experiment, ref)), groups=boxes, jobs=jobs)


def jobs(
    view: ClusterView, actor: Actor, ref: Ref, state: JobState | None, limit: int, start: tuple[int, int]
) -> Paged[views.Job]:
    """A page of jobs in the order of the experiment's file. `start` is a group's number and a job's index in it."""
    experiment = view.experiment(ref.experiment)
    spans: Iterable[Span] = (
        (group, max(low, start[1]) if group.order == start[0] else low, high)
        for group, low, high in select(experiment, ref)
        if (group.order, high) > start
    )
    chosen = first_jobs(_in_state(view, spans, state) if state else spans, limit + 1)
    limit = fitting(chosen, limit)
    chosen = first_jobs(chosen, limit + 1)
    more = sum(high - low for _, low, high in chosen) > limit
    found = list(render(view, actor, experiment, first_jobs(chosen, limit)))
    return Paged(found, f"{chosen[-1][0].order}.{chosen[-1][2] - 1}" if more else None)


def _in_state(view: ClusterView, spans: Iterable[Span], state: JobState) -> Iterator[Span]:
    for group, start, stop in spans:
        ranges = []
        for phase, members in group.jobs.items():
            if phase == "placed":
                placed = (index for low, high in members.within(start, stop) for index in range(low, high))
                ranges += [
                    (at, at + 1) for at in placed if job_state(group, at, view.state.attempts) == state
                ]
            elif shown_as(phase) == state:
                ranges += members.within(start, stop)
        yield from ((group, low, high) for low, high in sorted(ranges))


def first_jobs(spans: Iterable[Span], limit: int) -> list[Span]:
    chosen = []
    for group, start, stop in spans:
        if limit <= 0:
            break
        chosen.append((group, start, min(stop, start + limit)))
        limit -= stop - start
    return chosen


def fitting(spans: Iterable[Span], limit: int) -> int:
    """How many of the first jobs go in one answer: up to `limit`, and fewer if they have a large `env` or command."""
    count, left = 0, MAX_PAGE_BYTES
    for group, start, stop in first_jobs(spans, limit):
        size = len(msgspec.msgpack.encode((group.spec.launch.env, group.spec.launch.tasks[0].command)))
        if size * (stop - start) > left:
            return max(1, count + left // size)
        count, left = count + stop - start, left - size * (stop - start)
    return limit


def render(
    view: ClusterView, actor: Actor, experiment: Experiment, spans: Iterable[Span]
) -> Iterator[views.Job]:
    with_env = actor.owns(experiment.user, experiment.spec.project)
    state = view.state
    for group, start, stop in spans:
        attempts = view.attempts(group, start, stop)
        verdicts = view.store().verdicts(experiment.id, group.name, start, stop, state.position)
        for index in range(start, stop):
            records, ref = attempts.get(index, []), group.ref(index)
            position, verdict = verdicts.get(index, (0, None))
            yield show.job(
                experiment,
                group,
                index,
                records=records,
                under_way=state.attempts.get(ref) if ref in view.history.open else None,
                reported=view.readings.reported(ref),
                verdict=None if records and records[-1].position > position else verdict,
                with_env=with_env,
                now=view.now,
            )


def results(
    view: ClusterView, ref: Ref, metric: str | None, descending: bool, limit: int, skipped: int
) -> Paged[views.Result]:
    """A page of jobs' parameters and metrics. When sorted by a metric, jobs that lack it come last."""
    spans = select(view.experiment(ref.experiment), ref)
    if metric is None:
        chosen = list(_results(view, first_jobs(_after(spans, skipped), limit + 1)))
    else:
        sign = -1 if descending else 1
        names: set[str] = set()

        def rank(result: views.Result) -> tuple[bool, float]:
            if len(names) < _JOBS_AT_ONCE:
                names.update(result.metrics)
            return metric not in result.metrics, sign * result.metrics.get(metric, 0.0)

        chosen = heapq.nsmallest(skipped + limit + 1, _results(view, spans), rank)
        if names and metric not in chosen[0].metrics:
            raise Problem(
                422, f"No job reported {quote(metric)}; sort by one of {', '.join(sorted(names)[:20])}."
            )
        del chosen[:skipped]
    return Paged(chosen[:limit], str(skipped + limit) if len(chosen) > limit else None)


def _after(spans: Iterable[Span], skipped: int) -> Iterator[Span]:
    for group, start, stop in spans:
        if skipped < stop - start:
            yield group, start + max(skipped, 0), stop
        skipped -= stop - start


def _results(view: ClusterView, spans: Iterable[Span]) -> Iterator[views.Result]:
    for group, start, stop in spans:
        for low in range(start, stop, _JOBS_AT_ONCE):
            high = min(stop, low + _JOBS_AT_ONCE)
            attempts = view.attempts(group, low, high)
            for index in range(low, high):
                ref, last = group.ref(index), attempts[index][-1] if index in attempts else None
                yield views.Result(
                    ref,
                    group.spec.job_name(group.name, index),
                    job_state(group, index, view.state.attempts),
                    group.params(index),
                    show.metrics(last, view.readings.reported(ref)),
                    group.trials is not None and group.trials.best == index,
                    show.is_pruned(group, index),
                )
