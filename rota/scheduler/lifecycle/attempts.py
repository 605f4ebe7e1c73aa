"""An attempt's lifecycle, from its placement to the decision whether its job ends or is retried.

These functions are generators: the caller applies each fact before it asks for the next.
"""

from collections.abc import Iterator
from operator import attrgetter

from msgspec.structs import replace

from rota.projections.live.experiment import WAITING, Attempt, Ending, Experiment, Group
from rota.projections.live.node import Node
from rota.projections.live.state import State
from rota.scheduler.lifecycle import declines, dependencies, health, prefetch, trials
from rota.schemas.base.ids import JobOutcome, Ref
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Seat
from rota.schemas.messages import reports
from rota.schemas.messages.file_operations import Evacuate
from rota.schemas.spec.archive import Tries
from rota.schemas.spec.experiment import GroupSpec

FREE_LOSSES = 3
"""How often a job may lose its node before that counts against its retries."""
FREE_BRIEF_ATTEMPTS = 5
"""How many brief attempts in a row a job may have before it backs off: for a second, and twice as long each time."""
MAX_BACKOFF_SECONDS = 3600.0
OWN_ENDINGS = ("exit", "signal", "timeout", "oom")
"""The end reasons that the job itself caused, as opposed to a cancel, a preemption or a lost node."""
LATE_END_SECONDS = 600.0
"""When a lost node returns and reports that a job's last task ended, how long the job's rerun is put off.

That gives the node time to store the outputs and report the rank's end, which makes the rerun needless.
"""

_STARTED, _ENDED = attrgetter("started"), attrgetter("ended")


def place(group: Group, index: int, seats: list[Seat], now: float) -> facts.AttemptPlaced:
    number = group.next_attempt(index)
    if (
        len(seats) > 1 and group.spec.shape.placement == "spread"
    ):  # ranks follow the nodes' names, as in n1, n2, n10
        seats = sorted(seats, key=lambda seat: (len(seat.node), seat.node))
    if group.lack_folder:  # rank 0 should have the working folder, if any rank does
        seats = sorted(seats, key=lambda seat: seat.node in group.lack_folder)
    return facts.AttemptPlaced(now, group.experiment, group.ref(index), number, group.name, index, seats)


def stop(
    state: State,
    attempt: Attempt,
    ending: Ending,
    now: float,
    actor: str | None = None,
    *,
    requeue: bool = False,
    force: bool = False,
) -> Iterator[Fact]:
    """Order an attempt's ranks to stop. The attempt ends, and its resources are freed, only once they have."""
    if (
        attempt.stopping is not None
        and not (force and not attempt.forced)
        and (not (requeue or ending.reason == "cancelled") or attempt.stopping.reason == "cancelled")
    ):
        return
    yield facts.AttemptStopping(
        now,
        attempt.experiment,
        attempt.job,
        attempt.number,
        ending.reason,
        ending.exit_code,
        ending.message,
        actor,
        requeue,
        force,
    )
    for number, rank in enumerate(attempt.ranks):
        if not rank.ordered and not rank.ended:
            yield from _free_rank(
                state, attempt, number, Ending("cancelled", None, "it was never started"), now
            )


def handle_rank_report(state: State, node: Node, report: reports.RankReport, now: float) -> Iterator[Fact]:
    """Record a node's report about one rank.

    A report about a rank that the node no longer runs is ignored, unless it is the late result of a lost attempt.
    """
    attempt = state.attempts.get(report.job)
    if (
        attempt is None
        or attempt.number != report.attempt
        or report.rank not in node.ranks.get(report.job, ())
    ):
        yield from _handle_late_report(state, node, report, now)
        return
    if not attempt.ranks[report.rank].ordered:
        return
    about = (now, attempt.experiment, attempt.job, attempt.number, report.rank, node.name)
    if isinstance(report, reports.RankEnded):
        ending = Ending(report.reason, report.exit_code, report.message)
        if report.reason == "declined" and not attempt.outdated:
            group = state.group_of(attempt)
            yield from declines.handle_decline(state, group, node, report, now)
            if message := declines.missing_folder(state, group):
                ending = Ending("start_error", None, message)
        yield from _end_rank(state, attempt, report.rank, ending, now, report)
    elif isinstance(report, reports.TaskStarted) and _has_task(state, attempt, report.task):
        yield facts.TaskStarted(*about, report.task, report.warnings, report.token, report.software)
        if attempt.started_at is None and all(map(_STARTED, attempt.ranks)):
            yield facts.AttemptStarted(now, attempt.experiment, attempt.job, attempt.number)
    elif isinstance(report, reports.TaskEnded) and _has_task(state, attempt, report.task):
        yield facts.TaskEnded(*about, report.task, report.exit_code, report.elapsed)
    elif isinstance(report, reports.PortsChosen):
        yield facts.PortsChosen(*about, report.ports)


def handle_outputs_stored(
    state: State, node: Node, report: reports.OutputsStored, now: float
) -> Iterator[Fact]:
    """Record that a node copied an attempt's outputs to the blob store.

    A lost attempt's copy is ignored once the job is placed again, so that it never replaces a later attempt's.
    """
    is_under_way = report.job in node.ranks and state.attempts[report.job].number == report.attempt
    is_last = is_under_way or _find_lost_job(state, node, report.job, report.attempt) is not None
    if is_last or report.errand in node.errands:
        about = (now, Ref.parse(report.job).experiment, report.job, report.attempt)
        yield facts.OutputsStored(*about, node.name, report.manifest, report.outputs, report.final)


def lose_ranks(state: State, node: Node, message: str, now: float) -> Iterator[Fact]:
    """End every rank on a node as `node_lost`, without a report from it.

    Its prefetched jobs may have started too, so each is promoted to an attempt and lost in turn.
    """
    while node.ranks:
        job, numbers = next(iter(node.ranks.items()))
        yield from _end_rank(state, state.attempts[job], numbers[0], Ending("node_lost", None, message), now)


def finish_drain(state: State, node: Node, now: float) -> Iterator[Fact]:
    """Once a draining node is empty it is drained, and an evacuation can begin to copy its files."""
    if node.ranks or node.lines:
        return
    yield facts.NodeDrained(now, node.name)
    if node.evacuation is not None and node.evacuation.errand is None and node.inventory.streams_files:
        yield facts.FileOperationSent(
            now, node.name, f"evacuate-{state.position}", Evacuate(), node.evacuation.actor
        )


def _find_lost_job(state: State, node: Node, job: str, attempt: int) -> tuple[Group, int] | None:
    """The job's group and index, if this attempt was lost with the node and the job has only waited since."""
    number, _, name = job.partition("/")
    ref = Ref.of(int(number) if number.isdecimal() and len(number) < 16 else 0, name)
    experiment, index = state.experiments.get(ref.experiment), ref.cell or 0
    group = experiment.groups.get(ref.group or "") if experiment else None
    if experiment is None or group is None or (given_up := group.given_up.get(index)) is None:
        return None
    is_same = group.ref(index) == job and group.tried[index].attempts == attempt
    still_waits = given_up.position > experiment.revision and group.select(
        ("queued", "deferred", "paused"), index
    )
    return (group, index) if is_same and still_waits and node.name in given_up.ranks.values() else None


def _handle_late_report(state: State, node: Node, report: reports.RankReport, now: float) -> Iterator[Fact]:
    """Accept the result of a rank that finished while its node was lost, unless the job has been placed again."""
    if (job := _find_lost_job(state, node, report.job, report.attempt)) is None:
        return
    group, index = job
    if group.given_up[index].ranks.get(report.rank) != node.name:
        return
    about = (now, group.experiment, group.name, [(index, index + 1)])
    if isinstance(report, reports.TaskEnded):
        is_last = report.exit_code != 0 or report.task + 1 == group.spec.launch.task_count
        if is_last and group.phase(index) == "queued":
            yield facts.JobDeferred(*about, now + LATE_END_SECONDS)
    elif isinstance(report, reports.RankEnded):
        if report.reason in OWN_ENDINGS:
            yield from _amend(state, group, index, report, now)
        is_decided = report.reason not in OWN_ENDINGS or index not in group.given_up
        if is_decided and group.phase(index) == "deferred":
            yield facts.JobQueued(*about)


def _amend(state: State, group: Group, index: int, report: reports.RankEnded, now: float) -> Iterator[Fact]:
    """Replace a rank's `node_lost` ending with its real one, and end the job if the retry rules now say so."""
    given_up, tries = group.given_up[index], group.tried[index]
    experiment, ending = state.experiments[group.experiment], Ending(report.reason, report.exit_code, "")
    before = replace(tries, failures=tries.failures - given_up.charged)
    outcome, charged = _apply_retry_rules(group.spec, before, ending, lost=False)
    final = len(given_up.ranks) == 1 or not _succeeded(ending)
    about = (now, experiment.id, report.job, report.attempt, report.rank, given_up.ranks[report.rank])
    result = (report.reason, report.exit_code, report.elapsed, report.log_bytes, report.usage, report.metrics)
    yield facts.RankAmended(*about, *result, report.message, report.warnings, report.outputs, final, charged)
    if final and outcome is not None:
        if outcome == "succeeded" and trials.missing_score(group, index):
            outcome = "failed"
        yield facts.JobEnded(now, experiment.id, group.name, [(index, index + 1)], outcome)
        yield from _enforce_max_failures(experiment, group, now)
        yield from dependencies.resolve_dependencies(experiment, [group], now)


def _has_task(state: State, attempt: Attempt, number: int) -> bool:
    return number == 0 or number < state.group_of(attempt).spec.launch.task_count


def _end_rank(
    state: State,
    attempt: Attempt,
    number: int,
    ending: Ending,
    now: float,
    report: reports.RankEnded | None = None,
) -> Iterator[Fact]:
    yield from _free_rank(state, attempt, number, ending, now, report)
    if attempt.stopping is None and not all(map(_ENDED, attempt.ranks)):
        if _succeeded(ending) and not all(rank.ordered for rank in attempt.ranks):
            ending = Ending("start_error", None, "it ended without choosing a rendezvous port")
        if not _succeeded(ending):
            message = f"rank {number} on {attempt.ranks[number].node}: {ending.message or ending.reason}"
            yield from stop(state, attempt, Ending(ending.reason, ending.exit_code, message), now)
        elif number == 0 and state.group_of(attempt).spec.ends_with == "first":
            yield from stop(state, attempt, ending, now)
    if all(map(_ENDED, attempt.ranks)):
        yield from _end_attempt(state, attempt, _final_ending(attempt, ending), now)
        if attempt.job in (node := state.nodes[attempt.ranks[number].node]).lines:
            yield from prefetch.promote(state, node, attempt.job, now)


def _free_rank(
    state: State,
    attempt: Attempt,
    number: int,
    ending: Ending,
    now: float,
    report: reports.RankEnded | None = None,
) -> Iterator[Fact]:
    rank = attempt.ranks[number]
    fact = facts.RankEnded(
        now,
        attempt.experiment,
        attempt.job,
        attempt.number,
        number,
        rank.node,
        ending.reason,
        ending.exit_code,
        held_seconds=round(now - attempt.placed_at, 6),
        cpu_millis=attempt.shape.cpu_millis,
        gpu_millis=attempt.shape.gpu_millis * len(rank.gpus),
        message=ending.message,
    )
    if report is None:
        fact.elapsed = attempt.run_seconds(now)
    else:
        fact.elapsed, fact.log_bytes = report.elapsed, report.log_bytes
        fact.usage, fact.metrics, fact.warnings = report.usage, report.metrics, report.warnings
        fact.outputs, fact.declined, fact.lost_outputs = report.outputs, report.declined, report.lost_outputs
        fact.not_finite, fact.gpu_fault, fact.self_test = (
            report.not_finite,
            report.gpu_fault,
            report.self_test,
        )
    yield fact
    node = state.nodes[rank.node]
    if fact.self_test is not None:
        yield from health.follow_failed_starts(state, node, fact.message, now)
    if node.drain is not None:
        yield from finish_drain(state, node, now)


def _final_ending(attempt: Attempt, last: Ending) -> Ending:
    """An attempt's ending: the reason that it was stopped for, if it was, or else how its last rank ended."""
    stopping = attempt.stopping
    if stopping is None:
        return last
    is_whole = len(attempt.ranks) == 1 and _succeeded(last) and not attempt.requeued
    if stopping.reason in ("preempted", "pruned", "idle") and is_whole:
        return last  # it finished before the order arrived, so its result is whole
    is_interrupted = stopping.reason in ("cancelled", "preempted", "pruned", "idle")
    exit_code = last.exit_code if is_interrupted else stopping.exit_code
    return Ending(stopping.reason, exit_code, stopping.message)


def _end_attempt(state: State, attempt: Attempt, ending: Ending, now: float) -> Iterator[Fact]:
    experiment = state.experiments[attempt.experiment]
    group = experiment.groups[attempt.group]
    if attempt.warned_of_eviction_at is not None and _quit_on_warning(state, attempt, ending):
        ending = Ending(
            "preempted", ending.exit_code, "requeued, since it ended on the warning of maintenance"
        )
    if attempt.gpu_fault and ending.reason in ("exit", "signal", "start_error") and not _succeeded(ending):
        ending = Ending("node_lost", ending.exit_code, attempt.gpu_fault)
    outcome, charged = _verdict(group, attempt, ending)
    is_whole_success = outcome == "succeeded" and ending.reason != "pruned"
    if group.trials and is_whole_success and (message := trials.missing_score(group, attempt.index)):
        outcome, ending = "failed", replace(ending, message=message)
    lost_inputs = attempt.lost_inputs and ending.reason == "start_error"
    if lost_inputs:
        outcome = "failed"  # a retry would not find the inputs either
    if (attempt.outdated or (lost_inputs and group.awaits_dependencies)) and outcome != "cancelled":
        outcome, charged = None, False
    yield facts.AttemptEnded(
        now,
        experiment.id,
        attempt.job,
        attempt.number,
        ending.reason,
        ending.exit_code,
        attempt.elapsed,
        ending.message,
        charged,
    )
    about = (now, experiment.id, group.name, [(attempt.index, attempt.index + 1)])
    if outcome is not None:
        yield facts.JobEnded(*about, outcome)
    elif attempt.paused_at is not None:
        yield facts.JobPaused(*about, experiment.user)
    elif attempt.outdated or group.awaits_dependencies:
        yield facts.JobBlocked(*about)
    elif delay := _retry_delay(group, attempt, ending, charged):
        yield facts.JobDeferred(*about, now + delay)
    else:
        yield facts.JobQueued(*about)
    if lost_inputs and outcome == "failed" and (waiting := group.select(WAITING)):
        yield facts.JobEnded(
            now, experiment.id, group.name, waiting, "failed", ending.message or "lost inputs"
        )
    if outcome != "succeeded":
        if group.excluded:
            yield from declines.fail_waiting(state, group, now)
        yield from _enforce_max_failures(experiment, group, now)
    if not group.unfinished or attempt.outdated:
        yield from dependencies.resolve_dependencies(experiment, [group], now)


def _quit_on_warning(state: State, attempt: Attempt, ending: Ending) -> bool:
    """Whether the attempt exited unfinished after the warning of an eviction that is still to come."""
    nodes = (state.nodes.get(rank.node) for rank in attempt.ranks)
    return (
        ending.reason in ("exit", "signal")
        and not _succeeded(ending)
        and not state.group_of(attempt).spec.launch.is_interactive
        and any(node is not None and node.evicts_at == attempt.warned_of_eviction_at for node in nodes)
    )


def _retry_delay(group: Group, attempt: Attempt, ending: Ending, charged: bool) -> float:
    """How long a job waits before its next attempt: its `retry_delay`, or longer if it keeps ending at once."""
    if not charged and ending.reason != "timeout":
        return 0.0
    excess = min(group.tried[attempt.index].brief - FREE_BRIEF_ATTEMPTS, 32)
    backoff = min(2.0 ** (excess - 1), MAX_BACKOFF_SECONDS) if excess > 0 else 0.0
    return max(backoff, group.spec.retry_delay if charged else 0.0)


def _verdict(group: Group, attempt: Attempt, ending: Ending) -> tuple[JobOutcome | None, bool]:
    """The job's outcome, or None if it runs again; and whether the attempt counts against its retries."""
    lost = attempt.lost or ending.reason == "node_lost"
    return _apply_retry_rules(group.spec, group.tried[attempt.index], ending, lost=lost)


def _apply_retry_rules(
    spec: GroupSpec, tries: Tries, ending: Ending, *, lost: bool
) -> tuple[JobOutcome | None, bool]:
    reason = ending.reason
    if _succeeded(ending) or reason == "pruned" or (reason == "timeout" and spec.on_timeout == "succeed"):
        return "succeeded", False
    if reason == "cancelled":
        return "cancelled", False
    if lost and spec.on_lost == "fail":
        return "failed", False
    if (
        reason in ("preempted", "declined")
        or (reason == "timeout" and spec.on_timeout == "requeue")
        or (reason == "node_lost" and tries.losses < FREE_LOSSES)
    ):
        return None, False
    return (None if tries.failures < spec.retries else "failed"), True


def _enforce_max_failures(experiment: Experiment, group: Group, now: float) -> Iterator[Fact]:
    yield from trials.stop_if_never_reported(group, now)
    limit = group.spec.max_failures
    if limit is not None and group.count("failed") > limit and (rest := group.select(WAITING)):
        message = f"{group.count('failed')} of {group.name} failed, and max_failures is {limit}"
        yield facts.JobEnded(now, experiment.id, group.name, rest, "skipped", message)


def _succeeded(ending: Ending) -> bool:
    return ending.reason == "exit" and ending.exit_code == 0
