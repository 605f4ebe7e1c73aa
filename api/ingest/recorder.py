"""Apply the journal's records to the live state, and write them to the history database."""

import hashlib
import zlib
from collections import defaultdict, deque
from itertools import starmap
from pathlib import Path
from typing import Any

import msgspec

from rota.api.stores.database import open_database, put_rows, release_cache
from rota.api.stores.history import MIGRATIONS, SCHEMA, VERSION, HistoryStore, words_of
from rota.api.stores.pages import PAGE_FACTS, OpenPage, Owner, Page
from rota.api.stores.usage import add_block, holding
from rota.projections import views
from rota.projections.history import AttemptRecord, Finished, History
from rota.projections.journal import Acceptor
from rota.projections.live import snapshot
from rota.projections.live.archive import archive
from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome

CHECKPOINT_FACTS = 50_000
"""Facts between checkpoints of the state: about the most that a restart or a query of the past replays."""
CHECKPOINT_BYTES_PER_FACT = 100
"""A large state gets one checkpoint for each (size / this) facts, so checkpoints stay a fixed share of the work."""
MAX_UNWRITTEN_FACTS = 4096
RECENT_PAGES = 8
KEYED = "key-"
"""The prefix of command ids that derive from an Idempotency-Key. Only their outcomes are indexed for retries."""

_encode = msgspec.msgpack.Encoder().encode


def digest(value: bytes) -> bytes:
    return hashlib.sha256(value).digest()


def replay(state: State, history: History, store: HistoryStore, until: int) -> None:
    """Advance a checkpointed state by applying stored facts, up to position `until` or the last one stored."""
    while state.position < until and (page := store.page(state.position + 1)):
        if not (run := page.facts[state.position + 1 - page.first : until + 1 - page.first]):
            return
        history.advance(state, run, Finished())  # the finished records are already in the database


def _attempt_row(position: int, record: AttemptRecord) -> tuple[object, ...]:
    return record.experiment, record.group, record.index, position, _encode(record)


class Recorder:
    """Applies journal records to the live state, and stores their history in SQLite.

    Rows are buffered in memory. `flush` writes them and the journal offset in one transaction.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._store = HistoryStore(open_database(path, VERSION, SCHEMA, MIGRATIONS))
        try:
            self._resume()
        except BaseException:
            self._store.close()
            raise
        self._rows: defaultdict[str, list[tuple[Any, ...]]] = defaultdict(list)
        self._outcomes: dict[str, tuple[int, Outcome]] = {}
        self._owners: dict[int, Owner] = {}
        """The owners of experiments that were submitted or archived since the last flush."""
        self._last_record = b""
        self._abandoned = False
        self._recent: deque[Page] = deque(maxlen=RECENT_PAGES)
        self.keeps_recent = True
        """Whether to cache the latest pages of facts. Off while catching up: freeing facts at once is cheaper."""

    def _resume(self) -> None:
        stored = self._store.read_position()
        position = stored.position if stored else 0
        self.acceptor = stored.acceptor if stored else Acceptor()
        self.digest = stored.digest if stored else b""
        saved = self._store.checkpoint_position(position)
        self.state, self.history = self._store.checkpoint(saved)
        replay(self.state, self.history, self._store, position)
        if self.state.position != position:
            raise codec.Malformed(f"it ends at fact {self.state.position}, and should at {position}")
        self._checkpoint_due = saved + CHECKPOINT_FACTS
        self._written = (position, self.acceptor.offset)
        self._open = OpenPage(position - position % PAGE_FACTS + 1)
        if position % PAGE_FACTS and (last := self._store.page(position)):
            self._open.add(last.facts)
            self._open.page.owners.update(last.owners)

    @property
    def unwritten(self) -> bool:
        return self._written[1] != self.acceptor.offset and not self._abandoned

    @property
    def must_flush(self) -> bool:
        return self.state.position - self._written[0] >= MAX_UNWRITTEN_FACTS

    def apply(self, offset: int, value: bytes) -> list[Fact]:
        """Apply one journal record, and return the facts accepted from it. If this raises, call `abandon`."""
        batch = self.acceptor.read(offset, value)
        self._last_record = value
        done = 0
        while done < len(batch):
            run = batch[done : done + self._open.free_slots]
            self._fold(run)
            done += len(run)
        if self.state.position >= self._checkpoint_due:
            self._checkpoint()
        return batch

    def _fold(self, run: list[Fact]) -> None:
        self._open.add(run)
        finished = Finished()
        self.history.advance(self.state, run, finished)
        self._record(finished)
        if not self._open.free_slots:
            self._add_page()
            if self.keeps_recent:
                self._recent.append(self._open.page)
            self._open = OpenPage(self.state.position + 1)

    def _record(self, finished: Finished) -> None:
        self._rows["holdings"] += starmap(holding, finished.ranks)
        self._rows["attempts"] += starmap(_attempt_row, finished.attempts)
        for position, verdict in finished.verdicts:
            for start, stop in verdict.indices:
                self._add(
                    "verdicts", verdict.experiment, verdict.group, start, position, stop, verdict.message
                )
        for position, experiment in finished.experiments:
            self._record_archive(position, experiment)
        for position, fact in finished.notable:
            if isinstance(fact, facts.CommandDone):
                self._record_outcome(position, fact)
            elif isinstance(fact, facts.ExperimentSubmitted):
                self._owners[fact.experiment] = (fact.user, fact.spec.project)
                words = words_of(fact.experiment, fact.user, fact.spec)
                self._add("experiments", fact.experiment, fact.user, fact.spec.project, words, fact.at)
            elif isinstance(fact, facts.FileOperationDone):
                self._add("errands", fact.id, fact.node, _encode(fact))
            elif isinstance(fact, facts.OutputsStored):
                key = (fact.experiment, fact.job.partition("/")[2], fact.attempt, fact.node)
                self._add("stored_outputs", *key, position, _encode(fact))
            elif isinstance(fact, facts.ExperimentRemoved):
                self._add("removals", fact.experiment, position)

    def _record_archive(self, position: int, experiment: Experiment) -> None:
        self._owners[experiment.id] = (experiment.user, experiment.spec.project)
        summary = views.summary(experiment, views.hindsight(experiment), False)
        nodes = f" {' '.join(experiment.nodes)} "
        self._add("summaries", experiment.id, position, experiment.outcome, nodes, _encode(summary))
        self._add("archives", position, _encode(archive(experiment)))

    def _record_outcome(self, position: int, fact: facts.CommandDone) -> None:
        # The scheduler refuses a late copy of a command as stale once it has forgotten the id. That refusal must not
        # replace the original outcome.
        if fact.command.startswith(KEYED) and not (
            fact.outcome.status == "stale" and self.outcome(fact.command)
        ):
            self._outcomes[fact.command] = (position, fact.outcome)

    def _add(self, table: str, *row: object) -> None:
        self._rows[table].append(row)

    def _add_page(self) -> None:
        self.open_page()
        *index, data = self._open.row()
        self._add("pages", *index)
        self._add("page_data", index[0], data)

    def _checkpoint(self) -> None:
        state, history = snapshot.dump(self.state), _encode(self.history)
        position = self.state.position
        self._add(
            "checkpoints", position, snapshot.VERSION, zlib.compress(state, 1), zlib.compress(history, 1)
        )
        spacing = max(CHECKPOINT_FACTS, (len(state) + len(history)) // CHECKPOINT_BYTES_PER_FACT)
        self._checkpoint_due = position + spacing

    def open_page(self) -> Page:
        """The last, incomplete page of facts, from memory."""
        page = self._open.page
        for number in self._open.unowned():
            if owner := self.owner(number):
                page.owners[number] = owner
        return page

    def recent_page(self, position: int) -> Page | None:
        """The full page with this position if it is still cached, which serves sockets that lag a little."""
        return next((page for page in self._recent if 0 <= position - page.first < PAGE_FACTS), None)

    def drop_recent_pages(self) -> None:
        self._recent.clear()

    def owner(self, experiment: int) -> Owner | None:
        if live := self.state.experiments.get(experiment):
            return live.user, live.spec.project
        return self._owners.get(experiment) or self._store.owner(experiment)

    def outcome(self, command: str) -> tuple[int, Outcome] | None:
        return self._outcomes.get(command) or self._store.outcome(command)

    def store(self) -> HistoryStore:
        """The history database, flushed so that it holds every fact applied so far."""
        self.flush()
        return self._store

    def flush(self) -> None:
        if not self.unwritten:
            return
        if self._open.page.facts and self.state.position > self._written[0]:
            self._add_page()
        self._rows["outcomes"] = [
            (key, at, _encode(outcome)) for key, (at, outcome) in self._outcomes.items()
        ]
        self.digest = digest(self._last_record)
        self._rows["place"] = [(1, self.state.position, codec.encode(self.acceptor), self.digest)]
        with self._store.db as db:
            for table, rows in self._rows.items():
                put_rows(db, table, rows)
            if self._rows["holdings"]:
                add_block(db, self._written[0])
        self._rows, self._outcomes, self._owners = defaultdict(list), {}, {}
        self._written = (self.state.position, self.acceptor.offset)

    def release_cache(self) -> None:
        release_cache(self._store.db)

    def abandon(self) -> None:
        """Stop writing to the database, because a batch was applied only in part."""
        self._abandoned = True

    def close(self) -> None:
        """Close without flushing. Unflushed facts are read from the journal again at the next start."""
        self._store.close()
