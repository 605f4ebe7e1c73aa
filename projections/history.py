"""What the live state forgets: each attempt's record, why jobs ended without running, and resource usage.

`History` folds facts alongside the state. It keeps the attempts that are running, and passes finished records to the
caller to store.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

from msgspec import Struct

from rota.projections.apply import apply
from rota.projections.expiry import Expiry
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas.base.ids import Reason, Ref
from rota.schemas.base.indices import Indices
from rota.schemas.journal import facts
from rota.schemas.messages.reports import OutputSize, Usage
from rota.schemas.spec.experiment import MAX_JOBS


class TaskRecord(Struct, array_like=True, gc=False):
    """One task's run within a rank."""

    task: int
    started_at: float | None
    ended_at: float | None = None
    exit_code: int | None = None
    elapsed: float | None = None


class RankRecord(Struct, array_like=True, gc=False):
    """One rank of an attempt: where it ran, its tasks, and how it ended."""

    node: str
    gpus: list[int]
    address: str
    tasks: list[TaskRecord]
    ports: dict[str, int] | None = None
    reason: Reason | None = None
    """Why the rank ended. None while it runs."""
    exit_code: int | None = None
    log_bytes: int | None = None
    usage: Usage | None = None
    metrics: dict[str, float] | None = None
    warnings: list[str] | None = None
    outputs: OutputSize | None = None


class AttemptRecord(Struct, array_like=True, gc=False):
    """The full record of one attempt, running or ended."""

    experiment: int
    group: str
    index: int
    number: int
    position: int
    """The journal position of the attempt's placement."""
    placed_at: float
    outputs: str
    """The outputs folder on the attempt's first node."""
    ranks: list[RankRecord]
    started_at: float | None = None
    ended_at: float | None = None
    reason: Reason | None = None
    exit_code: int | None = None
    elapsed: float | None = None
    message: str = ""

    @property
    def metrics(self) -> dict[str, float]:
        """The last metric values that the ranks reported. Where ranks share a name, the lowest rank's value wins."""
        return {name: value for rank in reversed(self.ranks) for name, value in (rank.metrics or {}).items()}


class Finished:
    """Finished records that `History` has passed on and the caller has yet to store, each with its journal position."""

    def __init__(self) -> None:
        self.attempts: list[tuple[int, AttemptRecord]] = []
        self.ranks: list[tuple[int, facts.RankEnded]] = []
        self.verdicts: list[tuple[int, facts.JobEnded]] = []
        """Ends of jobs that come with an explanation, such as a skip."""
        self.experiments: list[tuple[int, Experiment]] = []
        """Archived experiments, as they were when they left the live state."""
        self.notable: list[tuple[int, facts.Fact]] = []
        """Facts that the gateway stores for direct look-up, such as submissions and commands' outcomes."""


class History(Struct):
    """The part of history that later facts may still change."""

    open: dict[str, AttemptRecord] = {}
    """The attempts under way, by the job's reference."""
    removed: set[int] = set()
    """Experiments whose files were deleted."""
    timelines: list[tuple[int, str]] = []
    """Each timeline's first journal position and its id. A restore from a backup begins a new timeline."""
    started_at: float | None = None
    lost_outputs: dict[int, dict[str, Indices]] = {}
    """By experiment and group, the jobs whose outputs another job found to be gone, until they succeed again."""
    given_up: dict[str, AttemptRecord] = {}
    """Attempts that ended as `node_lost`, by job. Their nodes may yet return and report the real result."""
    expired: dict[int, list[Expiry]] = {}
    """By experiment, each time that outputs passed their `keep`, oldest first."""

    def advance(self, state: State, run: Iterable[facts.Fact], finished: Finished) -> None:
        """Apply facts to `state`, and fold them here."""
        for fact in run:
            kind = type(fact)
            if kind is facts.ExperimentArchived:
                _archiving(self, state, fact, finished)
            apply(state, fact)
            if kind in _FOLDS:
                _FOLDS[kind](self, state, fact, finished)

    def timeline_at(self, position: int) -> str:
        return next((name for first, name in reversed(self.timelines) if first <= position), "")


def _archiving(history: History, state: State, fact: Any, finished: Finished) -> None:
    if history.given_up:
        history.given_up = {
            job: each for job, each in history.given_up.items() if each.experiment != fact.experiment
        }
    if leaving := state.experiments.get(fact.experiment):
        finished.experiments.append((state.position + 1, leaving))


def _timeline_started(history: History, state: State, fact: facts.TimelineStarted, _: Finished) -> None:
    history.timelines.append((state.position, fact.timeline))
    if history.started_at is None:
        history.started_at = fact.at


def _removed(history: History, state: State, fact: facts.ExperimentRemoved, finished: Finished) -> None:
    history.removed.add(fact.experiment)
    _notable(history, state, fact, finished)


def _expired(history: History, state: State, fact: facts.OutputsExpired, _: Finished) -> None:
    history.expired.setdefault(fact.experiment, []).append(Expiry.of(fact))


def _retried(history: History, state: State, fact: facts.JobsFact, _: Finished) -> None:
    history.removed.discard(fact.experiment)


def _notable(history: History, state: State, fact: Any, finished: Finished) -> None:
    finished.notable.append((state.position, fact))


def _job_ended(history: History, state: State, fact: facts.JobEnded, finished: Finished) -> None:
    if fact.message:
        finished.verdicts.append((state.position, fact))
    if fact.state == "succeeded" and fact.group in (lost := history.lost_outputs.get(fact.experiment, {})):
        lost[fact.group].discard(fact.indices)


def _placed(history: History, state: State, fact: facts.AttemptPlaced, _: Finished) -> None:
    nodes = state.nodes
    if history.given_up:
        history.given_up.pop(fact.job, None)
    ranks = [RankRecord(seat.node, seat.gpus, nodes[seat.node].inventory.address, []) for seat in fact.ranks]
    outputs = nodes[ranks[0].node].inventory.outputs
    history.open[fact.job] = AttemptRecord(
        fact.experiment, fact.group, fact.index, fact.attempt, state.position, fact.at, outputs, ranks
    )


def _started(history: History, state: State, fact: facts.AttemptStarted, _: Finished) -> None:
    history.open[fact.job].started_at = fact.at


def _ports_chosen(history: History, state: State, fact: facts.PortsChosen, _: Finished) -> None:
    history.open[fact.job].ranks[fact.rank].ports = fact.ports


def _task_started(history: History, state: State, fact: facts.TaskStarted, _: Finished) -> None:
    rank = history.open[fact.job].ranks[fact.rank]
    rank.tasks.append(TaskRecord(fact.task, fact.at))
    if fact.warnings:
        rank.warnings = fact.warnings


def _task_ended(history: History, state: State, fact: facts.TaskEnded, _: Finished) -> None:
    tasks = history.open[fact.job].ranks[fact.rank].tasks
    if not tasks or tasks[-1].task != fact.task:
        tasks.append(TaskRecord(fact.task, None))
    task = tasks[-1]
    task.ended_at, task.exit_code, task.elapsed = fact.at, fact.exit_code, fact.elapsed


def _rank_ended(history: History, state: State, fact: facts.RankEnded, finished: Finished) -> None:
    rank = history.open[fact.job].ranks[fact.rank]
    rank.reason, rank.exit_code, rank.log_bytes = fact.reason, fact.exit_code, fact.log_bytes
    rank.usage, rank.metrics, rank.outputs = fact.usage, fact.metrics or None, fact.outputs
    if fact.warnings:
        rank.warnings = fact.warnings
    for text in fact.lost_outputs:
        _record_lost_outputs(history, text)
    finished.ranks.append((state.position, fact))


def _record_lost_outputs(history: History, text: str) -> None:
    try:
        ref = Ref.parse(text)
    except ValueError:  # the text comes from a node, and may be invalid
        return
    if ref.group is not None:
        jobs = history.lost_outputs.setdefault(ref.experiment, {}).setdefault(ref.group, Indices())
        span = (0, MAX_JOBS) if ref.cell is None else (ref.cell, ref.cell + 1)
        jobs.discard([span])
        jobs.add(*span)


def _rank_amended(history: History, state: State, fact: facts.RankAmended, finished: Finished) -> None:
    record = deepcopy(history.given_up.pop(fact.job))  # the original may still await storing
    rank = record.ranks[fact.rank]
    rank.reason, rank.exit_code, rank.log_bytes = fact.reason, fact.exit_code, fact.log_bytes
    rank.usage, rank.metrics, rank.outputs = fact.usage, fact.metrics or None, fact.outputs
    rank.warnings = fact.warnings or rank.warnings
    # A late result has no per-task reports, so fill in only what the rank's own end implies about its last task.
    tasks = state.experiments[record.experiment].groups[record.group].spec.launch.task_count
    if rank.tasks and rank.tasks[-1].exit_code is None and (tasks == 1 or fact.exit_code == 0):
        last = rank.tasks[-1]
        last.ended_at, last.exit_code, last.elapsed = (
            fact.at,
            fact.exit_code,
            fact.elapsed if tasks == 1 else None,
        )
    if fact.final:
        record.reason, record.exit_code = fact.reason, fact.exit_code
        record.elapsed, record.message = fact.elapsed, fact.message
    else:
        history.given_up[fact.job] = record
    finished.attempts.append((state.position, record))


def _ended(history: History, state: State, fact: facts.AttemptEnded, finished: Finished) -> None:
    record = history.open.pop(fact.job)
    record.ended_at, record.reason, record.exit_code = fact.at, fact.reason, fact.exit_code
    record.elapsed, record.message = fact.elapsed, fact.message
    if (
        fact.reason == "node_lost"
        and record.index in state.experiments[fact.experiment].groups[record.group].given_up
    ):
        history.given_up[fact.job] = record
    finished.attempts.append((state.position, record))


_FOLDS: dict[type, Callable[[History, State, Any, Finished], None]] = {
    facts.TimelineStarted: _timeline_started,
    facts.ExperimentRemoved: _removed,
    facts.OutputsExpired: _expired,
    facts.JobRetried: _retried,
    facts.SearchExtended: _retried,
    facts.ExperimentSubmitted: _notable,
    facts.CommandDone: _notable,
    facts.FileOperationDone: _notable,
    facts.OutputsStored: _notable,
    facts.JobEnded: _job_ended,
    facts.AttemptPlaced: _placed,
    facts.AttemptStarted: _started,
    facts.PortsChosen: _ports_chosen,
    facts.TaskStarted: _task_started,
    facts.TaskEnded: _task_ended,
    facts.RankEnded: _rank_ended,
    facts.RankAmended: _rank_amended,
    facts.AttemptEnded: _ended,
}
