"""Orders to nodes, derived from facts. Every reader numbers them alike, so a new leader continues the sequence."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec.structs import replace

from rota.projections.live.experiment import PREFETCHED, Attempt, Experiment, Group
from rota.projections.live.node import Node, PrefetchedJob, PrefetchQueue
from rota.projections.live.state import State
from rota.schemas.base.ids import Reason
from rota.schemas.messages.orders import (
    Order,
    Pause,
    RunFileOperation,
    SetTimeLimit,
    Start,
    Stop,
    Sync,
    Unpause,
    Wanted,
)
from rota.schemas.messages.reports import MASTER_PORT
from rota.schemas.spec.experiment import GroupSpec


def issue(state: State, node: str, order: Order) -> None:
    state.nodes[node].ordered += 1
    if state.issued is not None:
        state.issued.append((node, order))


def issue_start(state: State, attempt: Attempt, number: int) -> None:
    rank = attempt.ranks[number]
    rank.ordered = True
    if state.issued is None:
        # Only the leader sends orders, so other readers count this one without building it.
        state.nodes[rank.node].ordered += 1
    else:
        issue(state, rank.node, _start(state, attempt, number))
    if attempt.paused_at is not None:
        issue(state, rank.node, Pause(attempt.job, attempt.number, number))


def issue_prefetched(state: State, node: Node, queue: PrefetchQueue, prefetched: PrefetchedJob) -> None:
    if state.issued is None:
        node.ordered += 1
    else:
        issue(state, node.name, _prefetched_start(state, queue, prefetched))


def issue_to_ranks(state: State, attempt: Attempt, kind: type[Stop | Pause | Unpause]) -> None:
    for number, rank in enumerate(attempt.ranks):
        if not rank.ordered or rank.ended:
            continue
        if issubclass(kind, Stop):
            issue(
                state,
                rank.node,
                Stop(
                    attempt.job, attempt.number, number, _stop_reason(attempt) or "cancelled", attempt.forced
                ),
            )
        else:
            issue(state, rank.node, kind(attempt.job, attempt.number, number))


def issue_time_limit(state: State, group: Group, index: int | None) -> None:
    """Send the new time limit to these jobs' running and prefetched ranks, where the agent is new enough."""
    for node, job, attempt, rank, cell in ranks_sent(state, group, index):
        if node.inventory.streams_files:
            issue(state, node.name, SetTimeLimit(job, attempt, rank, group.time_limit(cell)))


def ranks_sent(state: State, group: Group, index: int | None) -> Iterator[tuple[Node, str, int, int, int]]:
    """The node, job, attempt, rank and index of each running or prefetched rank of a group, or of one of its jobs."""
    for start, stop in group.select(("placed",), index):
        for attempt in (state.attempts[group.ref(cell)] for cell in range(start, stop)):
            for number, rank in enumerate(attempt.ranks):
                if rank.ordered and not rank.ended:
                    yield state.nodes[rank.node], attempt.job, attempt.number, number, attempt.index
    for node in state.nodes.values() if group.select(PREFETCHED, index) else ():
        for each in node.prefetched_jobs():
            if (each.experiment, each.group) == (group.experiment, group.name) and index in (
                None,
                each.index,
            ):
                yield node, each.job, each.attempt, 0, each.index


def sync(state: State, node: Node, nonce: str | None) -> Sync:
    """The node's whole desired state: its ranks, its prefetched jobs and its file operations."""
    ranks = []
    for job, numbers in node.ranks.items():
        attempt = state.attempts[job]
        ranks += [
            Wanted(
                _start(state, attempt, number),
                _stop_reason(attempt),
                paused=attempt.paused_at is not None,
                started=attempt.ranks[number].started,
                signals=list(attempt.ranks[number].signals),
                force=attempt.forced,
            )
            for number in numbers
            if attempt.ranks[number].ordered
        ]
    for queue in node.lines.values():
        for prefetched in queue.prefetched_jobs:
            phase = state.experiments[prefetched.experiment].groups[prefetched.group].phase(prefetched.index)
            stop: Reason | None = "cancelled" if phase == "lined_cancelled" else None
            ranks.append(
                Wanted(
                    _prefetched_start(state, queue, prefetched),
                    stop,
                    phase == "lined_paused",
                    prefetched.started,
                )
            )
    return Sync(nonce, ranks, [RunFileOperation(id, operation) for id, operation in node.errands.items()])


def _stop_reason(attempt: Attempt) -> Reason | None:
    """The reason to give in a stop order. A rank that is stopped because another rank failed counts as cancelled."""
    if attempt.stopping is None:
        return None
    reason = attempt.stopping.reason
    return reason if reason in ("preempted", "timeout") else "cancelled"


def _start(state: State, attempt: Attempt, number: int) -> Start:
    first, shape = attempt.ranks[0], attempt.shape
    start = _plain_start(state, attempt, attempt.number, number)
    start.gpus, start.world_size = attempt.ranks[number].gpus, len(attempt.ranks)
    start.previous_node, start.line = attempt.previous_node, attempt.line
    if attempt.outdated and attempt.line:
        start.needs = _unmet_need(state, attempt)
    start.master_port = first.ports.get(MASTER_PORT)
    if ((shape.max_ranks or shape.ranks) > 1 or len(first.gpus) > 1) and first.node in state.nodes:
        start.master_address = state.nodes[first.node].inventory.address
    return start


def _prefetched_start(state: State, queue: PrefetchQueue, prefetched: PrefetchedJob) -> Start:
    start = _plain_start(state, prefetched, prefetched.attempt, 0)
    tries = state.experiments[prefetched.experiment].groups[prefetched.group].tried.get(prefetched.index)
    start.previous_node, start.line = tries.node if tries else None, queue.name
    start.needs = _unmet_need(state, prefetched)
    return start


def _unmet_need(state: State, about: Attempt | PrefetchedJob) -> tuple[str, int] | None:
    """The job that a successor needs and its attempt, unless the journal has its success."""
    groups = state.experiments[about.experiment].groups
    spec = groups[about.group].spec
    if len(spec.needs) != 1 or spec.when != "success" or (need := groups[spec.needs[0]]).has_succeeded:
        return None
    running = state.attempts.get(job := need.ref(0))
    return job, running.number if running else need.next_attempt(0)


def _plain_start(state: State, about: Attempt | PrefetchedJob, attempt: int, rank: int) -> Start:
    experiment = state.experiments[about.experiment]
    group = experiment.groups[about.group]
    spec, tries = group.spec, group.tried.get(about.index)
    launch = spec.launch
    if about.index in group.time_limits:
        launch = replace(launch, time_limit=group.time_limits[about.index])
    if (scheduled_at := experiment.spec.scheduled_at) is not None:
        text = datetime.fromtimestamp(scheduled_at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        launch = replace(launch, env=launch.env | {"ROTA_SCHEDULED_AT": text})
    return Start(
        about.job,
        attempt,
        rank,
        about.index,
        experiment.user,
        experiment.spec.project,
        launch,
        spec.shape,
        experiment.spec.workspace,
        group.params(about.index),
        inputs_revision=experiment.revision if has_inputs_to_stage(experiment, spec) else 0,
        resume=attempt > 1 and (tries is None or tries.left_outputs),
        retried_at=experiment.retried_at,
        without_folder=group.without_folder,
        attachments=spec.attachments_of(about.index) if spec.attachments else {},
    )


def has_inputs_to_stage(experiment: Experiment, spec: GroupSpec) -> bool:
    if spec.inputs and any(each.experiment for each in spec.inputs):
        return True
    takes_needs = bool(spec.needs) and spec.inputs != []
    if takes_needs and experiment.has_objective:
        return True  # staging also makes the link `GROUP.best`
    return takes_needs and experiment.left_outputs and experiment.only_incarnation is None
