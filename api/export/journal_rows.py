"""The rows that a range of the journal gives.

Each row belongs to one fact, and depends on no later one. So the tables come out the same however the journal is cut
into ranges, and whenever they are read.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from rota.api.export import event_values, submissions
from rota.api.export.submissions import FOLDED, Submission
from rota.api.queries.events import Search
from rota.api.queries.inventories import Inventories, models_of
from rota.api.queries.prices import Prices
from rota.api.stores.fact_index import FactIndex, page_start
from rota.api.stores.history import Filter
from rota.api.stores.pages import PAGE_FACTS, Page
from rota.projections import subjects
from rota.projections.history import AttemptRecord, History
from rota.projections.usage import HOUR_SECONDS
from rota.schemas.http import tables
from rota.schemas.http.export import JournalChunk, JournalCursor, Rows
from rota.schemas.journal import facts
from rota.schemas.spec.experiment import WHOLE

MAX_JOB_ROWS = 16_384
MAX_PARAMS_CHARACTERS = 8 << 20
"""With `MAX_JOB_ROWS`, what bounds an answer when a few facts end very many jobs."""

_JOBS_AT_ONCE = 1024
_TABLES = ("experiments", "jobs", "attempts", "ranks", "nodes", "events")
_NODE_CHANGES: dict[type, str] = {
    kind: name.split(".")[2]
    for kind, name in event_values.EVENT_TYPES.items()
    if name.startswith("rota.node.") and kind is not facts.NodeReported
}
_ATTEMPT = "SELECT record FROM attempts WHERE experiment = ? AND grp = ? AND idx = ? AND position = ?"
_decode_attempt = msgspec.msgpack.Decoder(AttemptRecord).decode


class Range(NamedTuple):
    """The facts to read, from a cursor up to the position `last`, for a token that is limited to `projects`."""

    cursor: JournalCursor
    last: int
    projects: tuple[str, ...]
    timelines: list[tuple[int, str]]


def read(path: Path, wanted: Range) -> bytes:
    """A `JournalChunk`, encoded. It stops early if it is full, even within a fact."""
    with closing(FactIndex(path)) as index:
        index.store.db.execute("BEGIN")  # one transaction saves a lock for each look-up
        builder = _Builder(index, wanted)
        position, jobs = builder.build()
    cursor = JournalCursor(position, jobs)
    timeline = History(timelines=wanted.timelines).timeline_at(cursor.last_read)
    found = {table: Rows.of(table, values) for table, values in builder.values.items()}
    return msgspec.msgpack.encode(JournalChunk(found, JournalCursor(position, jobs, timeline)))


class _Full(Exception):
    """The chunk has no room for more jobs. The fact at `position` has given `jobs` rows so far."""

    def __init__(self, position: int, jobs: int) -> None:
        self.position, self.jobs = position, jobs


class _Builder:
    def __init__(self, index: FactIndex, wanted: Range) -> None:
        self._index, self._wanted = index, wanted
        self._prices = Prices(index, wanted.last)
        self._inventories = Inventories(index, wanted.last)
        self._rights = Search(Filter(wanted.projects), None, None) if wanted.projects else None
        self.values: dict[str, list[Any]] = {table: [] for table in _TABLES}
        """By table, the values of its rows, one row after another."""
        self._job_rows = 0
        self._params_characters = 0
        self._last_rank: tables.RankRow | None = None
        self._last_attempt: tuple[int, AttemptRecord] | None = None

    def build(self) -> tuple[int, int]:
        """Fill `values`, and return the position and the count of jobs at which to go on."""
        first, last, projects = self._wanted.cursor.position, self._wanted.last, self._wanted.projects
        pages = [self._index.page(start) for start in range(page_start(first), last + 1, PAGE_FACTS)]
        visible = {
            number
            for page in pages
            for number, (_, project) in page.owners.items()
            if not projects or project in projects
        }
        submitted_here = {
            fact.experiment for _, fact in self._index.facts((facts.ExperimentSubmitted,), first, last)
        }
        known = submissions.load(self._index, visible - submitted_here, first - 1)
        try:
            for page in pages:
                self._add_page(page, first, last, known)
            following = (last + 1, 0)
        except _Full as full:
            following = (full.position, full.jobs)
        submissions.keep(self._index.path, known, following[0] - 1)
        return following

    def _add_page(self, page: Page, first: int, last: int, known: dict[int, Submission]) -> None:
        # This loop runs seven times for each attempt, so it avoids attribute look-ups.
        rights, steps, events = self._rights, _STEPS, self.values["events"]
        start = max(first, page.first)
        for position, fact in enumerate(page.facts[start - page.first : last + 1 - page.first], start):
            experiment_of, make_rows, event_of = steps[type(fact)]
            number = experiment_of(fact) if experiment_of else None
            if rights and not rights.matches(fact, page.owners.get(number or 0)):
                continue
            if type(fact) is facts.ExperimentSubmitted:
                known[fact.experiment] = Submission(position, fact)
            submission = known.get(number) if number else None
            if make_rows:
                make_rows(self, position, fact, submission)
            events += event_of(position, fact, submission)

    def _add_rank(self, position: int, fact: facts.RankEnded, submission: Submission) -> None:
        self._last_rank = self._rank(position, fact, submission)
        self.values["ranks"] += astuple(self._last_rank)

    def _rank(self, position: int, fact: facts.RankEnded, submission: Submission) -> tables.RankRow:
        cpus, gpus, used = fact.cpu_millis / WHOLE, fact.gpu_millis / WHOLE, fact.usage
        hours, placed_at = fact.held_seconds / HOUR_SECONDS, fact.at - fact.held_seconds
        return tables.RankRow(
            position,
            fact.job,
            fact.attempt,
            fact.rank,
            fact.experiment,
            submission.user,
            submission.project,
            fact.node,
            self._inventories.model_of_rank(fact.node, position) if gpus else None,
            fact.reason,
            fact.exit_code,
            placed_at,
            fact.at,
            cpus,
            gpus,
            used.peak_memory_bytes,
            cpus * hours,
            None if used.cpu_seconds is None else used.cpu_seconds / HOUR_SECONDS,
            gpus * hours,
            None if used.gpu_seconds is None else used.gpu_seconds / HOUR_SECONDS,
            self._prices.cost(submission.user, submission.project, placed_at, fact.at, cpus, gpus),
        )

    def _add_attempt(self, position: int, fact: facts.AttemptEnded, submission: Submission) -> None:
        group, index = submission.locate(fact.job)
        (stored,) = self._index.store.db.execute(
            _ATTEMPT, (fact.experiment, group, index, position)
        ).fetchone()
        record, shape = _decode_attempt(stored), submission.spec.groups[group].shape
        self._last_attempt = position, record
        total = self._last_rank
        if len(record.ranks) > 1 or total is None or total.job != fact.job:
            ended = self._index.of_job(facts.RankEnded, fact.job, record.position, position)
            total = _total([self._rank(at, rank, submission) for at, rank in ended])
        queued_at = min(submission.queued_at(group, index), record.placed_at)
        row = tables.AttemptRow(
            position,
            fact.job,
            fact.attempt,
            fact.experiment,
            submission.user,
            submission.project,
            fact.reason,
            fact.exit_code,
            fact.message,
            queued_at,
            record.placed_at,
            record.started_at,
            fact.at,
            record.placed_at - queued_at,
            fact.elapsed,
            total.node,
            len(record.ranks),
            total.cpus,
            shape.memory_bytes or None,
            total.gpus,
            total.peak_memory,
            total.cpu_hours,
            total.cpu_hours_used,
            total.gpu_hours,
            total.gpu_hours_used,
            total.cost,
        )
        self.values["attempts"] += astuple(row)

    def _add_jobs(self, position: int, fact: facts.JobEnded, submission: Submission) -> None:
        spec, cursor = submission.spec.groups[fact.group], self._wanted.cursor
        shape, done = spec.shape, cursor.jobs if position == cursor.position else 0
        for index, last in self._last_attempts(position, fact, done):
            if self._job_rows >= MAX_JOB_ROWS or self._params_characters > MAX_PARAMS_CHARACTERS:
                raise _Full(position, done)
            if params := submission.params(fact.group, index):
                self._params_characters += sum(map(len, params.values()))
            reason, exit_code = _ending(fact, last)
            row = tables.JobRow(
                position,
                f"{fact.experiment}/{spec.job_name(fact.group, index)}",
                fact.experiment,
                fact.group,
                index,
                submission.user,
                submission.project,
                fact.state,
                reason,
                exit_code,
                fact.message or (last.message if last else ""),
                last.number if last else 0,
                submission.at,
                fact.at,
                last.elapsed if last else None,
                shape.cpu_millis / WHOLE,
                shape.memory_bytes or None,
                shape.gpus * shape.gpu_millis / WHOLE,
                shape.ranks,
                spec.priority,
                spec.launch.time_limit,
                params,
                last.metrics if last else {},
            )
            self.values["jobs"] += astuple(row)
            self._job_rows += 1
            done += 1

    def _last_attempts(
        self, position: int, fact: facts.JobEnded, skipped: int
    ) -> Iterable[tuple[int, AttemptRecord | None]]:
        """Each job that a fact ends, after the first `skipped`, with its last attempt."""
        if self._last_attempt and self._last_attempt[0] == position - 1:
            record = self._last_attempt[1]
            if fact.indices == [(record.index, record.index + 1)]:
                return [(record.index, record)]
        return self._stored_attempts(position, fact, skipped)

    def _stored_attempts(
        self, position: int, fact: facts.JobEnded, skipped: int
    ) -> Iterator[tuple[int, AttemptRecord | None]]:
        for start, stop in fact.indices:
            for low in range(start + skipped, stop, _JOBS_AT_ONCE):
                high = min(stop, low + _JOBS_AT_ONCE)
                records = self._index.store.attempts(fact.experiment, fact.group, low, high, position)
                last = {record.index: record for record in records}
                yield from ((index, last.get(index)) for index in range(low, high))
            skipped = max(0, skipped - (stop - start))

    def _add_experiment(self, position: int, fact: facts.ExperimentEnded, submission: Submission) -> None:
        spec = submission.spec
        row = tables.ExperimentRow(
            position,
            fact.experiment,
            spec.name,
            submission.user,
            spec.project,
            fact.state,
            submission.at,
            fact.at,
            None if spec.deadline is None else submission.at + spec.deadline,
            submission.job_count,
            spec.schedule,
            submission.rerun_of,
            spec.workspace.code,
        )
        self.values["experiments"] += astuple(row)

    def _add_node(self, position: int, fact: facts.NodeFact, _: None) -> None:
        about = (position, fact.at, fact.node, _NODE_CHANGES[type(fact)])
        if (offered := self._inventories.at(fact.node, position)) is None:
            row = tables.NodeRow(*about, None, None, None, None, None, None)
        else:
            size = (offered.cpu_millis / WHOLE, offered.memory_bytes, len(offered.gpus))
            row = tables.NodeRow(*about, *size, models_of(offered), offered.labels, offered.version)
        self.values["nodes"] += astuple(row)

    def _fold(self, _: int, fact: Any, submission: Submission) -> None:
        submission.fold(fact)


# Unbound methods, since bound ones would form a cycle that keeps each answer's rows in memory.
_MAKERS: dict[type, Callable[[_Builder, int, Any, Any], None]] = {
    facts.RankEnded: _Builder._add_rank,
    facts.AttemptEnded: _Builder._add_attempt,
    facts.JobEnded: _Builder._add_jobs,
    facts.ExperimentEnded: _Builder._add_experiment,
    **dict.fromkeys(_NODE_CHANGES, _Builder._add_node),
    **dict.fromkeys(FOLDED, _Builder._fold),
}
_STEPS = {
    kind: (subjects.EXPERIMENT.get(kind), _MAKERS.get(kind), event_values.FAST.get(kind, event_values.of_any))
    for kind in subjects.KINDS
}
"""For each kind of fact: how to read its experiment, what adds its rows, and what gives its event."""


def _ending(fact: facts.JobEnded, last: AttemptRecord | None) -> tuple[str | None, int | None]:
    """A job's reason and exit code, as its view has them."""
    if fact.state == "skipped":
        return None, None
    if fact.state == "failed" and fact.message:  # it failed while it waited, because its group cannot start
        return "start_error", None
    reason = "cancelled" if fact.state == "cancelled" else last.reason if last else None
    return reason, last.exit_code if last else None


def _total(ranks: list[tables.RankRow]) -> tables.RankRow:
    """The row of rank 0, with the hours and the cost of all ranks, and the highest peak of memory."""

    def known(column: str) -> list[Any]:
        return [value for rank in ranks if (value := getattr(rank, column)) is not None]

    added = ("cpu_hours", "cpu_hours_used", "gpu_hours", "gpu_hours_used", "cost")
    return replace(
        min(ranks, key=lambda rank: rank.rank),
        peak_memory=max(known("peak_memory"), default=None),
        **{column: sum(values) if (values := known(column)) else None for column in added},
    )
