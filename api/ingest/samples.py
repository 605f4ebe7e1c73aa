"""What nodes measure: the latest-resource table, the series, and running jobs' own metrics."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from rota.api.ingest.journal import DAMAGE, DISK_RETRY_SECONDS, JournalFollower
from rota.api.ingest.notify import CooperativeYield, subscribed
from rota.api.stores.database import delete_database
from rota.api.stores.series import Report, SeriesStore
from rota.config.kafka import KafkaSettings
from rota.projections.views import Reported
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import AttemptEnded, Fact
from rota.schemas.messages.samples import Latest, RankReading, Sample
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import RESOURCES, RESOURCES_LATEST

log = logging.getLogger(__name__)

COMMIT_SECONDS = 5.0


class Arrival(NamedTuple):
    """One experiment's part of a new sample."""

    time: float
    node: str
    ranks: list[RankReading]
    messages: dict[Ref, str | None]
    """Left here by the first socket that needs each, so that it is encoded once."""


class Readings:
    def __init__(self, follower: JournalFollower, path: Path, max_bytes: int) -> None:
        self._follower = follower
        self._max_bytes = max_bytes
        self.path = path
        try:
            self.series = SeriesStore.writing(path)
        except DAMAGE as error:
            log.warning("%s is damaged (%s), and is being rebuilt from Kafka.", path, error)
            delete_database(path)
            self.series = SeriesStore.writing(path)
        self.latest: dict[str, Latest] = {}
        self._reported: dict[str, Reported] = {}
        self.node_listeners: list[Callable[[str], None]] = []
        """Called with each node whose latest reading has changed."""
        self._rank_listeners: dict[str, list[Callable[[Arrival], None]]] = {}
        """By experiment: called with its part of each sample, once that is in the series."""
        self.malformed = 0
        follower.listeners.append(self._forget_ended)

    def reported(self, job: str) -> Reported | None:
        """Of a job under way. After a restart it is found again in the curves."""
        if job not in self._reported and job in self._follower.recorder.state.attempts:
            self._reported[job] = self.series.reported(job, float("inf")) or Reported(0)
        return self._reported.get(job)

    async def follow_latest(self, kafka: KafkaSettings) -> None:
        tail = await asyncio.to_thread(Tail, kafka, RESOURCES_LATEST, lossy=True)
        try:
            async for batch in tail.batches():
                turns = CooperativeYield()
                for key, value in {record.key: record.value for record in batch}.items():
                    self._take_latest((key or b"").decode(errors="replace"), value)
                    await turns.share()
        finally:
            await asyncio.to_thread(tail.close)

    def _take_latest(self, node: str, value: bytes) -> None:
        try:
            latest = codec.decode(value, Latest) if value else None
        except codec.Malformed:
            self.malformed += 1
            return
        if latest:
            self.latest[node] = latest
        else:
            self.latest.pop(node, None)
        for listener in self.node_listeners:
            listener(node)

    async def follow_samples(self, kafka: KafkaSettings) -> None:
        """Start once the journal is read, so that its timeline is known."""
        timeline = self._follower.recorder.state.timeline
        if self.series.place.timeline not in ("", timeline):
            self.series.close()
            delete_database(self.path)
            self.series = SeriesStore.writing(self.path)
        while True:
            try:
                await self._store_samples(kafka, self.series.place.offsets)
            except sqlite3.OperationalError as error:
                log.error("%s cannot be written (%s); free some disk space.", self.path, error)
                self.series.roll_back()
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def _store_samples(self, kafka: KafkaSettings, offsets: Mapping[int, int]) -> None:
        tail = await asyncio.to_thread(Tail, kafka, RESOURCES, dict(offsets), lossy=True, lazy=True)
        commit_at = 0.0
        try:
            async for batch in tail.batches():
                turns = CooperativeYield()
                for record in batch:
                    self._take_sample(record)
                    await turns.share()
                while self.series.shrink(time.time(), self._max_bytes):
                    await turns.share()
                if time.monotonic() > commit_at:
                    self.series.commit()
                    commit_at = time.monotonic() + COMMIT_SECONDS
        finally:
            await asyncio.to_thread(tail.close)

    def _take_sample(self, record: Record) -> None:
        self.series.place.offsets[record.partition] = record.offset + 1
        try:
            sample = codec.decode(record.value, Sample)
        except codec.Malformed:
            self.malformed += 1
            return
        self.series.place.timeline = self._follower.recorder.state.timeline
        if sample.timeline != self.series.place.timeline:
            sample.ranks = []  # the same names there are other jobs here
        self.series.add(record.time, sample)
        for rank in sample.ranks:
            if rank.points or rank.progress is not None:
                self._take_report(record.time, sample.node, rank)
            if rank.metrics_warning:
                self._take_warning(rank, rank.metrics_warning)
        if self._rank_listeners:
            self._announce(record.time, sample)

    def _announce(self, at: float, sample: Sample) -> None:
        for experiment in self._rank_listeners.keys() & {rank.job.partition("/")[0] for rank in sample.ranks}:
            ranks = [rank for rank in sample.ranks if rank.job.startswith(f"{experiment}/")]
            arrival = Arrival(at, sample.node, ranks, {})
            for listener in self._rank_listeners[experiment]:
                listener(arrival)

    @contextmanager
    def listening(self, experiment: int, listener: Callable[[Arrival], None]) -> Iterator[None]:
        listeners = self._rank_listeners.setdefault(str(experiment), [])
        try:
            with subscribed(listeners, listener):
                yield
        finally:
            if not listeners:
                del self._rank_listeners[str(experiment)]

    def _take_report(self, at: float, node: str, rank: RankReading) -> None:
        earlier = self.reported(rank.job)
        if (
            rank.points
            or earlier is None
            or (earlier.attempt, earlier.progress) != (rank.attempt, rank.progress)
        ):
            report = Report(rank.attempt, rank.rank, rank.progress, rank.points)
            self.series.add_report(at, node, rank.job, report)
            if earlier:
                self._reported[rank.job] = report.added_to(earlier)

    def _take_warning(self, rank: RankReading, warning: str) -> None:
        """Not stored: each sample repeats it, and the journal gets it when the rank ends."""
        if earlier := self.reported(rank.job):
            if earlier.attempt < rank.attempt:
                earlier = self._reported[rank.job] = Reported(rank.attempt)
            if earlier.attempt == rank.attempt:
                earlier.warnings[rank.rank] = warning

    def _forget_ended(self, batch: list[Fact]) -> None:
        if self._reported:
            for fact in batch:
                if type(fact) is AttemptEnded:
                    self._reported.pop(fact.job, None)

    def shared_path(self) -> Path:
        """For another process, which will find in it all that has been read."""
        with suppress(sqlite3.OperationalError):
            self.series.commit()
        return self.path

    def close(self) -> None:
        self.shared_path()
        self.series.close()
