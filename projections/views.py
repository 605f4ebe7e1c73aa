"""Builds the API's views of experiments, jobs and nodes from the state and history."""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice

from msgspec import Struct
from msgspec.structs import replace

from rota.projections.efficiency import efficiency
from rota.projections.history import AttemptRecord, RankRecord
from rota.projections.live.experiment import Attempt, Experiment, Group, group_counts, shown_as
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.projections.live.timers import GroupDeferral
from rota.projections.resources import idle_seconds
from rota.schemas import views
from rota.schemas.base.ids import JOB_OUTCOMES, JOB_STATES, ExperimentState, JobState, Reason
from rota.schemas.messages.reports import MASTER_PORT
from rota.schemas.messages.samples import GpuReading, Latest
from rota.schemas.spec import grid
from rota.schemas.spec.experiment import WHOLE, GroupSpec, Launch
from rota.schemas.spec.search import Choices

timestamp = lru_cache(maxsize=256)(views.timestamp)
"""Formats a time. Cached, because all facts of one decision have the same time."""


class Reported(Struct, gc=False):
    """The metrics and progress that a running attempt has reported so far."""

    attempt: int
    metrics: dict[str, float] = {}
    progress: float | None = None
    warnings: dict[int, str] = {}
    """By rank, a warning about metric points that were dropped."""


def optional_timestamp(seconds: float | None) -> str | None:
    return None if seconds is None else timestamp(seconds)


def present_counts(counts: Mapping[JobState, int]) -> dict[JobState, int]:
    return {state: counts[state] for state in JOB_STATES if counts.get(state)}


def summary(experiment: Experiment, forecast: views.Forecast, removed: bool) -> views.ExperimentSummary:
    spec = experiment.spec
    return views.ExperimentSummary(
        id=experiment.id,
        name=spec.name,
        project=spec.project,
        user=experiment.user,
        state=experiment.state,
        submitted_at=timestamp(experiment.submitted_at),
        started_at=optional_timestamp(experiment.started_at),
        ended_at=optional_timestamp(experiment.ended_at),
        deadline_at=None if spec.deadline is None else timestamp(experiment.submitted_at + spec.deadline),
        counts=present_counts(experiment.counts),
        forecast=forecast,
        held=experiment.held,
        removed=removed,
        schedule=spec.schedule,
        scheduled_at=optional_timestamp(spec.scheduled_at),
    )


def hindsight(experiment: Experiment) -> views.Forecast:
    """The forecast of an experiment that has ended."""
    deadline, ended_at = experiment.spec.deadline, experiment.ended_at or 0.0
    late = None if deadline is None else ended_at > experiment.submitted_at + deadline
    return views.Forecast(finish_at=timestamp(ended_at), late=late)


def combined_state(counts: Mapping[JobState, int]) -> ExperimentState:
    """The overall state of a set of jobs. It is `succeeded` only if they all succeeded."""
    states = {state for state, count in counts.items() if count}
    if not states.issubset(JOB_OUTCOMES):
        return "queued" if states <= {"blocked", "queued"} else "running"
    if "failed" in states:
        return "failed"
    return "succeeded" if states == {"succeeded"} else "cancelled"


def group_state(found: Group, attempts: dict[str, Attempt]) -> ExperimentState:
    return "succeeded" if found.has_succeeded else combined_state(group_counts(found, attempts))


def is_pruned(found: Group, index: int) -> bool:
    return found.trials is not None and index in found.trials.pruned and found.phase(index) == "succeeded"


def _objective(found: Group) -> views.Objective | None:
    objective, trials, search = found.spec.objective, found.trials, found.spec.search
    if objective is None or trials is None:
        return None
    best, space = trials.best, search.space if search else {}
    return views.Objective(
        metric=objective.metric,
        direction=objective.direction,
        best=None if best is None else found.spec.job_name(found.name, best),
        score=None if best is None else trials.scores[best],
        params={} if best is None else found.params(best),
        search=search is not None,
        pruned=sum(is_pruned(found, index) for index in trials.pruned),
        log_scale=[name for name, each in space.items() if not isinstance(each, Choices) and each.log],
    )


def group(found: Group, attempts: dict[str, Attempt]) -> views.Group:
    spec = found.spec
    return views.Group(
        name=found.name,
        size=found.size,
        grid=bool(spec.grid),
        needs=spec.needs,
        when=spec.when,
        after=spec.awaited,
        counts=present_counts(group_counts(found, attempts)),
        objective=_objective(found),
    )


def resources(spec: GroupSpec) -> views.Resources:
    shape = spec.shape
    return views.Resources(
        cpus=shape.cpu_millis / WHOLE,
        memory=shape.memory_bytes or None,
        gpus=shape.gpus * shape.gpu_millis / WHOLE,
        gpu_models=list(shape.gpu_models),
        ranks=shape.ranks,
        time_limit=spec.launch.time_limit,
        gpu_memory=shape.gpu_memory_bytes or None,
        resources=dict(shape.resources),
    )


def job(
    experiment: Experiment,
    group: Group,
    index: int,
    *,
    records: Sequence[AttemptRecord],
    under_way: Attempt | None,
    reported: Reported | None,
    verdict: str | None,
    with_env: bool,
    now: float,
) -> views.Job:
    """A job's view. `records` are its attempts, oldest first. `verdict` explains an end not caused by an attempt."""
    spec, launch = group.spec, group.spec.launch
    name = spec.job_name(group.name, index)
    state = under_way.state if under_way else shown_as(group.phase(index))
    last = records[-1] if records else None
    params = group.params(index)
    attempts = [attempt(record, launch) for record in records]
    if reported and (last is None or reported.attempt != last.number):
        reported = None
    if reported and last:
        running = [number for number, rank in enumerate(last.ranks) if rank.reason is None]
        live = [reported.warnings[number] for number in running if number in reported.warnings]
        attempts[-1].warnings = list(dict.fromkeys([*attempts[-1].warnings, *live]))
    if idle_warning := under_way.idle_warning if under_way else None:
        attempts[-1].warnings = [idle_warning.message, *attempts[-1].warnings]
    elapsed = under_way.run_seconds(now) if under_way else last.elapsed if last else None
    progress = 1.0 if state == "succeeded" else reported.progress if reported else None
    outputs = experiment.spec.workspace.outputs or (last.outputs if last else None)
    # A job that is waiting for a retry has not ended, however its last attempt did.
    ending = last if state in JOB_OUTCOMES and state != "skipped" else None
    reason = "cancelled" if state == "cancelled" else _reason(ending.reason) if ending else None
    if state == "failed" and verdict:  # it failed while it waited, because its group cannot start
        ending, reason = None, "start_error"
    return views.Job(
        id=f"{experiment.id}/{name}",
        name=name,
        group=group.name,
        state=state,
        reason=reason,
        exit_code=ending.exit_code if ending else None,
        message=(verdict if state in JOB_OUTCOMES else None) or (last.message if last else ""),
        command=grid.substitute(launch.tasks[0].command, params) if len(launch.tasks) == 1 else None,
        params=params,
        metrics=metrics(last, reported),
        progress=progress,
        output_dir=f"{outputs.rstrip('/')}/{experiment.id}/{name}" if outputs else None,
        elapsed=elapsed,
        remaining=_remaining(spec, elapsed or 0.0, progress) if under_way else None,
        priority=group.priority,
        resources=replace(resources(spec), time_limit=group.time_limit(index)),
        ports=attempts[-1].ranks[0].ports if under_way else {},
        attempts=attempts,
        env=dict(launch.env) if with_env else dict.fromkeys(launch.env),
        stdin=launch.is_interactive,
        tty=launch.tty,
        efficiency=efficiency(records, spec.shape, group.time_limit(index)) if ending else None,
        idle_stop_at=timestamp(idle_warning.stops_at) if idle_warning else None,
    )


def metrics(last: AttemptRecord | None, reported: Reported | None) -> dict[str, float]:
    """The metrics of a job's last attempt: from the journal for ranks that have ended, and otherwise as sampled."""
    if last is None:
        return {}
    return (reported.metrics if reported and reported.attempt == last.number else {}) | last.metrics


def _remaining(spec: GroupSpec, elapsed: float, progress: float | None) -> float | None:
    if progress is not None and progress > 1e-6:
        return max(0.0, elapsed * (1 - progress) / progress)
    return None if spec.estimate is None else max(0.0, spec.estimate - elapsed)


def attempt(record: AttemptRecord, launch: Launch) -> views.Attempt:
    staged_at = record.ended_at if record.started_at is None else record.started_at
    return views.Attempt(
        number=record.number,
        reason=_reason(record.reason),
        exit_code=record.exit_code,
        message=record.message,
        placed_at=timestamp(record.placed_at),
        started_at=optional_timestamp(record.started_at),
        ended_at=optional_timestamp(record.ended_at),
        tasks=[
            views.Task(
                name=launch.task_name(task.task),
                rank=number,
                exit_code=task.exit_code,
                started_at=optional_timestamp(task.started_at),
                ended_at=optional_timestamp(task.ended_at),
                elapsed=task.elapsed,
            )
            for number, rank in enumerate(record.ranks)
            for task in rank.tasks
        ],
        ranks=[_rank(number, rank) for number, rank in enumerate(record.ranks)],
        warnings=list(dict.fromkeys(text for rank in record.ranks for text in rank.warnings or ())),
        staging=None if staged_at is None else round(max(0.0, staged_at - record.placed_at), 6),
        declined=record.reason == "declined",
    )


def _reason(reason: Reason | None) -> views.Reason | None:
    """Released clients cannot decode `declined`, so views say `start_error` and set `Attempt.declined`."""
    return "start_error" if reason == "declined" else reason


def _rank(number: int, rank: RankRecord) -> views.Rank:
    host = f"[{rank.address}]" if ":" in rank.address else rank.address
    return views.Rank(
        rank=number,
        node=rank.node,
        gpus=rank.gpus,
        reason=_reason(rank.reason),
        exit_code=rank.exit_code,
        ports={name: f"{host}:{port}" for name, port in (rank.ports or {}).items() if name != MASTER_PORT},
        usage=rank.usage,
    )


def node(state: State, found: Node, latest: Latest | None, projects: Sequence[str], now: float) -> views.Node:
    """A node's view. If `projects` is not empty, only those projects' jobs are shown."""
    inventory, free = found.inventory, found.free_gpu_millis()
    holders = [holder for holder in _holders(state, found) if not projects or holder.project in projects]
    stale = latest is None or latest.is_stale(now)
    measured = latest.sample.gpus if latest else []
    readings = {gpu.index: without_processes(gpu) if projects else gpu for gpu in measured}
    return views.Node(
        name=found.name,
        state=found.state,
        labels=inventory.labels,
        cpus=inventory.cpu_millis / WHOLE,
        memory=inventory.memory_bytes,
        gpus=[
            views.NodeGpu(
                index=gpu.index,
                model=gpu.model,
                healthy=gpu.healthy,
                taken=gpu.taken,
                free=free.get(gpu.index, 0) / WHOLE,
                reading=readings.get(gpu.index),
                idle_seconds=idle_seconds(latest, gpu.index, now) if latest else None,
                memory=gpu.memory_bytes,
                fault=gpu.fault or None,
                taken_by=gpu.taken_by or None,
            )
            for gpu in inventory.gpus
        ],
        free=views.Free(
            found.free_cpu_millis / WHOLE,
            found.free_memory_bytes,
            sum(free.values()) / WHOLE,
            found.free_resources(),
        ),
        backlog_bytes=latest.sample.backlog_bytes if latest else None,
        address=inventory.address,
        docker=inventory.docker,
        version=inventory.version,
        drain_reason=found.drain.reason if found.drain else None,
        jobs=holders,
        reading=latest.sample.host if latest else None,
        sampled_at=timestamp(latest.received_at) if latest else None,
        stale=stale,
        evacuation=_evacuation(found),
        ends_at=optional_timestamp(inventory.ends_at),
        shared_credential=found.name not in state.credentials.standing,
        short_of_disk=inventory.short_of_disk or None,
        maintenance=maintenance_windows(found),
        resources=inventory.resources,
    )


def maintenance_windows(found: Node) -> list[views.MaintenanceWindow]:
    return [
        views.MaintenanceWindow(
            starts_at=timestamp(window.starts_at),
            ends_at=optional_timestamp(window.ends_at),
            started=window.started,
            evict=window.evict,
            reason=window.reason,
            actor=window.actor,
        )
        for window in found.windows
    ]


def _evacuation(found: Node) -> views.Evacuation | None:
    if (evacuation := found.evacuation) is None:
        return None
    if evacuation.ended:
        return views.Evacuation("done" if evacuation.error is None else "failed", evacuation.error)
    return views.Evacuation("waiting" if evacuation.errand is None else "copying")


def without_processes(reading: GpuReading) -> GpuReading:
    """A GPU reading without its processes. They name their jobs, which a token limited to projects may not see."""
    return replace(reading, processes=[])


def _holders(state: State, found: Node) -> Iterable[views.Holder]:
    for ref, ranks in found.ranks.items():
        running = state.attempts[ref]
        experiment, shape = state.experiments[running.experiment], running.shape
        for rank in ranks:
            gpus = running.ranks[rank].gpus
            yield views.Holder(
                job=ref,
                user=experiment.user,
                project=experiment.spec.project,
                rank=rank,
                cpus=shape.cpu_millis / WHOLE,
                memory=shape.memory_bytes,
                gpus=gpus,
                gpu_share=shape.gpu_millis / WHOLE if gpus else 0.0,
            )


def queue(state: State, projects: Sequence[str], limit: int) -> list[views.Waiting]:
    """The first queued groups, by priority and then submission. Those deferred or at `max_parallel` come last."""
    job_classes = [
        [(-job_class.priority, *key, found) for key, found in islice(groups.items(), limit)]
        for job_class, groups in state.queue.job_classes.items()
        if not projects or job_class.project in projects
    ]
    ready = (entry[-1] for entry in heapq.merge(*job_classes))
    return [_waiting(state, found) for found in islice(chain(ready, _unplaceable(state, projects)), limit)]


def _unplaceable(state: State, projects: Sequence[str]) -> Iterator[Group]:
    under_way = {(attempt.experiment, attempt.group) for attempt in state.attempts.values()}
    delayed = {(timer.experiment, timer.group) for timer in state.timers if isinstance(timer, GroupDeferral)}
    for number, name in sorted(under_way | delayed | state.awaiting_nodes.keys()):
        experiment = state.experiments[number]
        found = experiment.groups[name]
        if (
            not found.is_placeable
            and "queued" in found.jobs
            and (not projects or experiment.spec.project in projects)
        ):
            yield found


def _waiting(state: State, found: Group) -> views.Waiting:
    experiment = state.experiments[found.experiment]
    return views.Waiting(
        id=f"{experiment.id}/{found.name}",
        user=experiment.user,
        project=experiment.spec.project,
        priority=found.priority,
        count=found.count("queued"),
        since=timestamp(found.queued_at),
        resources=resources(found.spec),
    )


def cluster_counts(state: State, projects: Sequence[str]) -> dict[JobState, int]:
    """Job counts by state, over the unfinished experiments."""
    counts = dict.fromkeys(JOB_STATES, 0)
    for experiment in state.experiments.values():
        if experiment.outcome is None and (not projects or experiment.spec.project in projects):
            for name, count in experiment.counts.items():
                counts[name] += count
    return present_counts(counts)
