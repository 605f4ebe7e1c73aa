"""`rota why`: what a job is waiting for, in plain words."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rota.projections.live.experiment import (
    PREFETCHED,
    WAITING,
    Attempt,
    Deferral,
    Experiment,
    Group,
    Phase,
    job_state,
)
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.explain import maintenance
from rota.scheduler.explain.queue_position import jobs_ahead
from rota.scheduler.explain.reasons import never_fits, node_reasons, request
from rota.scheduler.fit import allowed, capacity_of, fits_among, free_resources_of, obstacle
from rota.scheduler.forecast import estimate
from rota.scheduler.lifecycle import dependencies, prefetch, trials
from rota.scheduler.planning import aging, backfill
from rota.scheduler.planning.backfill import ActiveReservation
from rota.scheduler.policy import quota
from rota.schemas.base.ids import JOB_STATES, Ref
from rota.schemas.base.units import format_duration, listed, plural
from rota.schemas.spec.experiment import WHOLE, Shape
from rota.schemas.spec.policy import project_scope, user_scope
from rota.schemas.views import Why, timestamp

MAX_WARNINGS = 10
MAX_SHAPES_CHECKED = 200

_PHASE_LABELS = {
    "placed": "under way",
    "unsampled": "not yet sampled",
    "deferred": "waiting to retry",
    "lined": "prefetched",
    "lined_paused": "being paused",
    "lined_cancelled": "being cancelled",
}
_EXPLAINED_PHASES: tuple[Phase, ...] = (
    "queued",
    "deferred",
    "paused",
    "placed",
    *PREFETCHED,
    "unsampled",
    "blocked",
    "failed",
)
"""For a grid or an experiment, `why` explains one job: one in the earliest of these phases that has any."""


def why(state: State, ref: Ref, now: float) -> Why:
    """Explain a job, group or experiment of the live state. Raises LookupError if the reference names nothing."""
    experiment = state.experiments[ref.experiment]
    if ref.group is None:
        return _why_experiment(state, experiment, now)
    group = experiment.groups[ref.group]
    if ref.cell is not None or group.size == 1:
        return _why_job(state, experiment, group, ref.cell or 0, now)
    phase = next((phase for phase in _EXPLAINED_PHASES if phase in group.jobs), next(iter(group.jobs)))
    index = group.jobs[phase].first
    answer = _why_job(state, experiment, group, index, now)
    counts = ", ".join(f"{len(jobs):,} {_label(phase)}" for phase, jobs in sorted(group.jobs.items()))
    answer.summary = f"{plural(group.size, 'job')}: {counts}. {group.ref(index)}: {answer.summary}"
    return answer


def warnings(state: State, experiment: Experiment) -> list[str]:
    """Warnings for a submission: jobs that no present node could ever run, or that a quota would never let start."""
    groups: dict[Shape, list[str]] = {}
    for name, group in experiment.groups.items():
        groups.setdefault(group.shape, []).append(name)
    found = []
    for shape, names in islice(groups.items(), MAX_SHAPES_CHECKED):
        if reason := never_fits(state, shape):
            found.append(
                f"No present node can ever take {listed(names)}: {reason}. It waits for one to join."
            )
        elif reason := _beyond_quota(state, experiment, shape):
            found.append(f"{listed(names)} cannot start until an admin raises a quota: {reason}.")
        elif reason := _kept_off_by_maintenance(state, experiment.groups[names[0]]):
            found.append(f"{names[0]} must wait. {reason}")
        if len(found) == MAX_WARNINGS:
            break
    return found


def _kept_off_by_maintenance(state: State, group: Group) -> str | None:
    """Why the group's jobs cannot start yet, if each node that suits them has a window in the way."""
    ends_by, closing = backfill.end_of(group.longest_time_limit, state.now), []
    for node in state.nodes.values():
        if _suits(node, group.shape):
            if not node.meets_maintenance(ends_by):
                return None
            closing.append(node)
    return maintenance.ahead(closing, group, state.now) if closing else None


def _label(phase: Phase) -> str:
    return _PHASE_LABELS.get(phase, phase)


def _why_experiment(state: State, experiment: Experiment, now: float) -> Why:
    counts = ", ".join(f"{count:,} {each}" for each in JOB_STATES if (count := experiment.counts.get(each)))
    if experiment.outcome is not None:
        return Why(state=experiment.outcome, summary=f"It has ended ({counts}), and waits for nothing.")
    groups = experiment.groups.values()
    group, phase = next((g, phase) for phase in _EXPLAINED_PHASES for g in groups if phase in g.jobs)
    index = group.jobs[phase].first
    answer = _why_job(state, experiment, group, index, now)
    answer.state = experiment.state
    if len(groups) > 1 or group.size > 1:
        answer.summary = f"Jobs: {counts}. {group.ref(index)}: {answer.summary}"
    return answer


def _why_job(state: State, experiment: Experiment, group: Group, index: int, now: float) -> Why:
    phase = group.phase(index)
    answer = Why(state=job_state(group, index, state.attempts), summary="")
    if phase == "placed":
        answer.summary = _under_way(state, state.attempts[group.ref(index)], now)
    elif phase in PREFETCHED:
        answer.summary = _prefetched(state, group, index)
    elif phase not in WAITING:
        answer.summary = _ended(experiment, group, index)
    else:
        _explain_wait(answer, state, experiment, group, index, now)
    return answer


def _under_way(state: State, attempt: Attempt, now: float) -> str:
    names = list(dict.fromkeys(rank.node for rank in attempt.ranks))
    where = listed(names)
    if attempt.stopping is not None:
        cause = attempt.stopping.message.rstrip(".") or attempt.stopping.reason
        text = f"Stopping on {where}: {cause}."
    elif attempt.paused_at is not None:
        text = f"Paused on {where}, where it keeps its resources: `rota unpause {attempt.job}` lets it go on."
    elif attempt.started_at is None:
        text = f"Placed on {where} {format_duration(now - attempt.placed_at)} ago, and being started there."
    else:
        text = f"Running on {where} for {format_duration(attempt.run_seconds(now))}."
    if attempt.idle_warning is not None:
        text += f" {attempt.idle_warning.message}"
    if eviction := maintenance.eviction(state, attempt, now):
        text += f" {eviction}"
    if attempt.outdated:
        text += (
            " A job that it depends on was retried or did not succeed, so it will run again or be skipped."
        )
    silent = [name for name in names if name in state.nodes and state.nodes[name].contact != "heard"]
    return f"{text} Nothing has been heard from {listed(silent)} lately." if silent else text


def _prefetched(state: State, group: Group, index: int) -> str:
    name, holder = prefetch.place_of(state, group, index)
    text = f"Prefetched to {name}, to start there after {holder}."
    if group.phase(index) != "lined":
        text = f"It was prefetched to {name}, which has yet to say whether it had started."
    return (
        text if state.nodes[name].contact == "heard" else f"{text} Nothing has been heard from {name} lately."
    )


def _ended(experiment: Experiment, group: Group, index: int) -> str:
    match group.phase(index):
        case "succeeded" if group.trials and index in group.trials.pruned:
            return f"It was pruned at step {group.trials.pruned[index]}, and waits for nothing."
        case "succeeded":
            return "It succeeded, and waits for nothing."
        case "failed" if index not in group.tried:
            return f"It could not be started: `rota show {group.ref(index)}` says why."
        case "failed":
            return (
                f"It failed: `rota logs {group.ref(index)}` has its output, and `rota retry` queues it again."
            )
        case "cancelled":
            return "It was cancelled: `rota retry` queues it again."
    if cause := trials.never_reported(group):
        return f"It was skipped, because {cause}."
    if group.spec.max_failures is not None and group.count("failed") > group.spec.max_failures:
        return (
            f"It was skipped, because more of its grid failed than max_failures ({group.spec.max_failures})."
        )
    if cause := dependencies.unmet_condition(experiment, group.spec):
        return f"It was skipped, because {cause}."
    needs = [experiment.groups[name] for name in group.spec.needs]
    unsuccessful = [need.name for need in needs if not need.has_succeeded]
    unsuccessful += [ref for ref in group.spec.awaited if experiment.after[ref].outcome != "succeeded"]
    if unsuccessful:
        return f"It was skipped, because {listed(unsuccessful)} did not succeed (when: {group.spec.when})."
    return f"It was skipped, because what it needs did not end as `when: {group.spec.when}` asks."


def _explain_wait(
    answer: Why, state: State, experiment: Experiment, group: Group, index: int, now: float
) -> None:
    shape, phase = group.shape, group.phase(index)
    active = backfill.active_reservations(state)
    own = next((reservation for reservation in active if reservation.group is group), None)
    ends_by = backfill.end_of(group.longest_time_limit, now)
    bound = backfill.binding(active, group, group.priority, ends_by)
    position = sum(stop - start for start, stop in group.jobs[phase].within(0, index)) if index else 0
    never = never_fits(state, shape)
    sentences = list(_impediments(state, experiment, group, index, now))
    if never:
        sentences.append(f"It can never fit on the present nodes: {never}.")
    elif not sentences:
        sentences = list(_lack_of_resources(state, group, position, own, bound, now))
    if group.excluded:
        sentences.append(
            f"Its working folder is missing on {listed(sorted(group.excluded))}: submit it with `--code .`, "
            f"or create the folder and `rota retry {experiment.id}/{group.name}`."
        )
    answer.summary = " ".join(sentences)
    answer.can_ever_fit = never is None
    if phase == "queued" or never:
        answer.nodes = node_reasons(state, shape, bound, ends_by)
    if never or phase == "paused":
        return
    if phase == "deferred":
        start: float | None = group.deferred_until[index]
    elif group.deferral is not None:
        start = group.deferral.until
    elif own is not None and own.start is not None and not position:
        start = max(now, own.start)
    else:
        start = estimate.start_of(state, experiment, group, position, now)
    # The forecast ignores fragmentation. If it says that a waiting job starts now, it is wrong, so give no estimate.
    if start is not None and (start > now or own is not None):
        answer.estimated_start = timestamp(start)


def _impediments(state: State, experiment: Experiment, group: Group, index: int, now: float) -> Iterator[str]:
    """Each reason for which the job would wait even on an idle cluster."""
    phase = group.phase(index)
    if experiment.held is not None:
        cause = experiment.held.rstrip(".")
        yield f"Its experiment is held ({cause}): an admin releases it with `rota unpause {experiment.id}`."
    if phase == "paused":
        yield f"It is paused: `rota unpause {group.ref(index)}` queues it again."
    elif phase == "deferred":
        left = format_duration(max(0.0, group.deferred_until[index] - now))
        if index in group.given_up and not group.given_up[index].charged:
            yield f"It ended while its node was away, and waits up to {left} more for the node's full report."
        else:
            yield f"Its last attempt failed, and it waits out its retry delay: {left} to go."
    elif phase == "blocked":
        needs = [experiment.groups[name] for name in group.spec.needs + group.indirect_needs]
        names = [_progress(need) for need in needs if need.unfinished]
        awaited = [ref for ref in group.spec.awaited if experiment.after[ref].outcome is None]
        if names or not awaited:
            yield f"It needs {listed(names or ['its dependencies'])} to finish first."
        if awaited:
            verb = "start" if all(experiment.after[ref].on_start for ref in awaited) else "end"
            yield f"It comes after {listed(awaited)}, which must {verb} first: see `rota why {awaited[0]}`."
    elif group.at_max_parallel:
        yield f"Its grid is running as many jobs as max_parallel allows ({group.spec.max_parallel})."
    elif phase == "unsampled" and "queued" in group.jobs:
        yield f"Trials are sampled one at a time, and {group.ref(group.jobs['queued'].first)} has yet to start."
    elif phase == "unsampled":
        yield "A gateway samples the next trial's parameters. If this lasts, the gateway's log says why."
    if group.awaits_start_time:
        yield f"Its start_at is in {format_duration(max(0.0, (group.spec.start_at or now) - now))}."
    elif group.deferral is not None:
        yield _deferred(state, group.deferral, now)
    if reason := _beyond_quota(state, experiment, group.shape):
        yield f"It cannot start until an admin raises a quota: {reason}."
    elif phase == "queued":
        yield from _quotas_in_use(state, experiment, group.shape)


def _deferred(state: State, deferral: Deferral, now: float) -> str:
    if deferral.until is not None:
        left = format_duration(max(0.0, deferral.until - now))
        return f"A node could not start it yet, so it is tried again in {left}. {deferral.message}".rstrip()
    nodes = listed(f"{name} ({state.nodes[name].state})" for name in deferral.nodes)
    return (
        f"It waits for its inputs, which are on {nodes}. Start the agent there; or, if the node is gone "
        f"for good, an admin's `rota nodes remove {deferral.nodes[0]}` ends the wait."
    )


def _progress(need: Group) -> str:
    name = f"{need.experiment}/{need.name}"
    return f"{name} ({need.unfinished:,} of {need.size:,} left)" if need.size > 1 else name


def _quotas(
    state: State, experiment: Experiment, shape: Shape
) -> Iterator[tuple[str, str, float, float, float]]:
    """For each quota: whose, its key, the limit, what is unused and what the job needs."""
    needs = (shape.ranks * shape.cpu_millis, shape.ranks * shape.gpus * shape.gpu_millis)
    for scope in (user_scope(experiment.user), project_scope(experiment.spec.project)):
        amounts = zip(quota.quota(state, scope)[:2], quota.unused(state, scope)[:2], needs, strict=True)
        for key, (limit, unused, needed) in zip(("max_cpus", "max_gpus"), amounts, strict=True):
            yield scope.replace(":", " ", 1), key, limit / WHOLE, unused / WHOLE, needed / WHOLE


def _beyond_quota(state: State, experiment: Experiment, shape: Shape) -> str | None:
    for owner, key, limit, _, needed in _quotas(state, experiment, shape):
        if needed > limit:
            return f"{owner} has {key}={limit:g}, and the job needs {needed:g}"
    for name, total, _, need in _cluster_resources(state, shape):
        if need > total:
            return f"the cluster has {total:,} {name}, and the job needs {need:,}"
    return None


def _cluster_resources(state: State, shape: Shape) -> Iterator[tuple[str, int, int, int]]:
    """For each of the cluster's resources that the job asks for: its name, its total, the use, and the job's need."""
    for name, need in shape.resources:
        if (total := state.cluster_resources.get(name)) is not None:
            yield name, total, state.resources_in_use[name], need * shape.ranks


def _quotas_in_use(state: State, experiment: Experiment, shape: Shape) -> Iterator[str]:
    for owner, key, limit, unused, needed in _quotas(state, experiment, shape):
        if needed > unused:
            yield (
                f"The quota of {owner} blocks it: {key} is {limit:g}, "
                f"{limit - unused:g} in use, and the job needs {needed:g}."
            )
    for name, total, used, need in _cluster_resources(state, shape):
        if need > total - used:
            yield f"It is waiting for {need:,} {name}: the cluster has {total:,}, with {used:,} in use."


def _lack_of_resources(
    state: State,
    group: Group,
    position: int,
    own: ActiveReservation | None,
    bound: list[ActiveReservation],
    now: float,
) -> Iterator[str]:
    shape = group.shape
    ready = {name: node for name, node in state.nodes.items() if node.takes_work}
    free_by_node = {name: free_resources_of(node) for name, node in ready.items()}
    if not fits_among(((name, capacity_of(node)) for name, node in ready.items()), shape):
        yield _no_usable_node(state, group, now)
        return
    if outlasted := backfill.outlasted(state, ready, group, now):
        free_by_node = {name: free for name, free in free_by_node.items() if name not in outlasted}
        ends_by = backfill.end_of(group.longest_time_limit, now)
        suited = [ready[name] for name in sorted(outlasted) if _suits(ready[name], shape)]
        leaving = [node.name for node in suited if node.inventory.is_outlasted(ends_by)]
        if closing := [node for node in suited if node.name not in leaving]:
            yield maintenance.ahead(closing, group, now)
        if not fits_among(((name, capacity_of(ready[name])) for name in free_by_node), shape):
            if leaving:
                yield f"Its time_limit would outlast {listed(leaving)}: lower it, or add another node."
            return
    if not fits_among(free_by_node.items(), shape):
        yield f"It is waiting for {request(shape)} to be free."
    elif fits_among(
        ((name, backfill.left_by(bound, name, free)) for name, free in free_by_node.items()), shape
    ):
        yield _waits_though_it_fits(state, group, bound, now)
        return
    else:
        in_the_way = [
            h
            for h in bound
            if any(n in free_by_node and not obstacle(free_by_node[n], shape) for n in h.nodes)
        ]
        yield from _reserved_for_others(in_the_way or bound, now)
    if own is not None:
        yield _own_reservation(state, own)
    if own is None or position:
        yield _queue_position(state, group, position, now)


def _suits(node: Node, shape: Shape) -> bool:
    return allowed(node.name, shape) and not obstacle(capacity_of(node), shape)


def _no_usable_node(state: State, group: Group, now: float) -> str:
    shape = group.shape
    suited = [node for _, node in sorted(state.nodes.items()) if _suits(node, shape)]
    if closed := [node for node in suited if node.windows and node.is_out_only_for_maintenance]:
        return maintenance.under_way(closed, group, now)
    short = [node for node in suited if node.state == "ready" and not node.takes_work]
    if not short:
        return (
            f"It needs {request(shape)}, and the nodes that have that are not ready or have GPUs out of use."
        )
    return (
        f"It needs {request(shape)}, and {listed([node.name for node in short])} "
        f"{'is' if len(short) == 1 else 'are'} short of disk: `rota du` shows what fills it, and `rota rm` frees it."
    )


def _waits_though_it_fits(state: State, group: Group, bound: list[ActiveReservation], now: float) -> str:
    job_class = state.queue.job_class_of(group)
    capacities = {name: capacity_of(node) for name, node in state.nodes.items() if node.takes_work}
    for reservation in bound:
        if job_class and aging.blocks(
            state, reservation, job_class, now, partial(backfill.covers, capacities)
        ):
            return (
                f"It fits, but the reservation of {reservation.group.experiment}/{reservation.group.name} "
                "has waited so long that only much smaller jobs may start before it."
            )
    return "It fits, and it is about to be placed."


def _reserved_for_others(active: list[ActiveReservation], now: float) -> Iterator[str]:
    owners = listed(f"{reservation.group.experiment}/{reservation.group.name}" for reservation in active)
    yield f"The resources that it could use are reserved for {owners}."
    if gap := max(
        (
            reservation.start - now
            for reservation in active
            if reservation.start and reservation.start > now + 1
        ),
        default=0,
    ):
        yield f"With a time_limit under {format_duration(gap)} it could run before that reservation starts."


def _own_reservation(state: State, reservation: ActiveReservation) -> str:
    names = list(dict.fromkeys(reservation.nodes))
    jobs = dict.fromkeys(job for name in names if name in state.nodes for job in state.nodes[name].ranks)
    victims = [job for job in jobs if (end := state.attempts[job].stopping) and end.reason == "preempted"]
    text = f"It has a reservation: resources are reserved for it on {listed(names)}"
    return f"{text}, where it has preempted {listed(victims)}." if victims else f"{text} as jobs there end."


def _queue_position(state: State, group: Group, position: int, now: float) -> str:
    """A sentence on how many competing jobs are ahead in the queue. `position` is the job's within its own group."""
    higher, fairer, earlier = jobs_ahead(state, group, now)
    counts = {"of higher priority": higher, "by fair share": fairer, "submitted earlier": earlier + position}
    if not (total := sum(counts.values())):
        return "It is next in the queue."
    causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
    text = f"{plural(total, 'job')} {'is' if total == 1 else 'are'} ahead of it in the queue: {causes}."
    if fairer > 1:
        return f"{text} Shares change with each start, so its turn may come before all of those have run."
    return text
