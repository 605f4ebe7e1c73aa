"""An attempt's life, from its placement to the verdict on its job.

Like every decider here, these are generators: the caller applies each fact before it asks for the next.
"""

from collections.abc import Iterator
from operator import attrgetter

from rota.projections.experiment import WAITING, Attempt, Ending, Experiment, Group
from rota.projections.node import Node
from rota.projections.state import WHOLE_GROUP, State
from rota.scheduler import declines, graph, lines
from rota.schemas import facts, reports
from rota.schemas.facts import Fact, Seat
from rota.schemas.ids import JobOutcome, Ref

FREE_LOSSES = 3
"""How often a job may lose its node before that counts against its retries."""

_STARTED, _ENDED = attrgetter("started"), attrgetter("ended")


def place(group: Group, index: int, seats: list[Seat], now: float) -> facts.AttemptPlaced:
    tries = group.tried.get(index)
    number = 1 if tries is None else tries.attempts + 1
    return facts.AttemptPlaced(now, group.experiment, group.ref(index), number, group.name, index, seats)


def stop(
    state: State, attempt: Attempt, ending: Ending, now: float, actor: str | None = None
) -> Iterator[Fact]:
    """Tell the ranks to stop. The attempt ends, and its room is free, only when they have."""
    if attempt.stopping is not None and (
        ending.reason != "cancelled" or attempt.stopping.reason == "cancelled"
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
    )
    for number, rank in enumerate(attempt.ranks):
        if not rank.ordered and not rank.ended:
            yield from _free_rank(
                state, attempt, number, Ending("cancelled", None, "it was never started"), now
            )


def take_report(state: State, node: Node, report: reports.RankReport, now: float) -> Iterator[Fact]:
    """A report about a rank that is not this node's to run any more changes nothing."""
    attempt = state.attempts.get(report.job)
    if (
        attempt is None
        or attempt.number != report.attempt
        or report.rank not in node.ranks.get(report.job, ())
    ):
        return
    if not attempt.ranks[report.rank].ordered:
        return
    about = (now, attempt.experiment, attempt.job, attempt.number, report.rank, node.name)
    if isinstance(report, reports.RankEnded):
        ending = Ending(report.reason, report.exit_code, report.message)
        if report.reason == "declined":
            group = state.group_of(attempt)
            yield from declines.take(state, group, node, report, now)
            if message := declines.missing_folder(state, group):
                ending = Ending("start_error", None, message)
        yield from _end_rank(state, attempt, report.rank, ending, now, report)
    elif isinstance(report, reports.TaskStarted) and _has_task(state, attempt, report.task):
        yield facts.TaskStarted(*about, report.task, report.warnings)
        if attempt.started_at is None and all(map(_STARTED, attempt.ranks)):
            yield facts.AttemptStarted(now, attempt.experiment, attempt.job, attempt.number)
    elif isinstance(report, reports.TaskEnded) and _has_task(state, attempt, report.task):
        yield facts.TaskEnded(*about, report.task, report.exit_code, report.elapsed)
    elif isinstance(report, reports.PortsChosen):
        yield facts.PortsChosen(*about, report.ports)


def take_stored(state: State, node: Node, report: reports.OutputsStored, now: float) -> Iterator[Fact]:
    """A copy from an attempt that was given up is ignored, so that its files never replace a later attempt's."""
    is_under_way = report.job in node.ranks and state.attempts[report.job].number == report.attempt
    if is_under_way or report.errand in node.errands:
        about = (now, Ref.parse(report.job).experiment, report.job, report.attempt)
        yield facts.OutputsStored(*about, node.name, report.manifest, report.outputs, report.final)


def lose_ranks(state: State, node: Node, message: str, now: float) -> Iterator[Fact]:
    """End all that the node was running, without its word. What was in line may have run too, and follows."""
    while node.ranks:
        job, numbers = next(iter(node.ranks.items()))
        yield from _end_rank(state, state.attempts[job], numbers[0], Ending("node_lost", None, message), now)


def end_first_delay(state: State, now: float) -> Fact:
    """The first of the state's timers is due."""
    _, experiment, group, index = state.timers[0]
    if index == WHOLE_GROUP:
        return facts.GroupResumed(now, experiment, group)
    return facts.JobQueued(now, experiment, group, [(index, index + 1)])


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
    if all(map(_ENDED, attempt.ranks)):
        yield from _end_attempt(state, attempt, _final_ending(attempt, ending), now)
        if attempt.job in (node := state.nodes[attempt.ranks[number].node]).lines:
            yield from lines.move_up(state, node, attempt.job, now)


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
    yield fact
    node = state.nodes[rank.node]
    if node.drain is not None and not node.ranks and not node.lines:
        yield facts.NodeDrained(now, node.name)


def _final_ending(attempt: Attempt, last: Ending) -> Ending:
    """Why it was stopped, if it was; or else how its last rank ended."""
    stopping = attempt.stopping
    if stopping is None:
        return last
    if stopping.reason == "preempted" and len(attempt.ranks) == 1 and _succeeded(last):
        return last  # it finished before the order arrived, and running it again would gain nothing
    exit_code = last.exit_code if stopping.reason in ("cancelled", "preempted") else stopping.exit_code
    return Ending(stopping.reason, exit_code, stopping.message)


def _end_attempt(state: State, attempt: Attempt, ending: Ending, now: float) -> Iterator[Fact]:
    experiment = state.experiments[attempt.experiment]
    group = experiment.groups[attempt.group]
    outcome, charged = _verdict(group, attempt, ending)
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
    elif charged and group.spec.retry_delay:
        yield facts.JobDeferred(*about, now + group.spec.retry_delay)
    else:
        yield facts.JobQueued(*about)
    if outcome != "succeeded":
        if group.excluded:
            yield from declines.fail_waiting(state, group, now)
        yield from _enforce_max_failures(experiment, group, now)
    if not group.unfinished:
        yield from graph.settle(experiment, [group], now)


def _verdict(group: Group, attempt: Attempt, ending: Ending) -> tuple[JobOutcome | None, bool]:
    """The job's outcome, or None when it goes again; and whether the attempt counts against its retries."""
    spec, tries, reason = group.spec, group.tried[attempt.index], ending.reason
    if _succeeded(ending) or (reason == "timeout" and spec.on_timeout == "succeed"):
        return "succeeded", False
    if reason == "cancelled":
        return "cancelled", False
    if attempt.lost and spec.on_lost == "fail":
        return "failed", False
    if (
        reason in ("preempted", "declined")
        or (reason == "timeout" and spec.on_timeout == "requeue")
        or (reason == "node_lost" and tries.losses < FREE_LOSSES)
    ):
        return None, False
    return (None if tries.failures < spec.retries else "failed"), True


def _enforce_max_failures(experiment: Experiment, group: Group, now: float) -> Iterator[Fact]:
    most = group.spec.max_failures
    if most is not None and group.count("failed") > most and (rest := group.select(WAITING)):
        message = f"{group.count('failed')} of {group.name} failed, and max_failures is {most}"
        yield facts.JobEnded(now, experiment.id, group.name, rest, "skipped", message)


def _succeeded(ending: Ending) -> bool:
    return ending.reason == "exit" and ending.exit_code == 0
