"""Consume the nodes' samples: each node's latest reading, the time series, and the metrics that jobs report."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from rota.api.ingest.curve_limit import trim_curves
from rota.api.ingest.journal import DAMAGE, DISK_RETRY_SECONDS, JournalFollower
from rota.api.ingest.notify import CooperativeYield, subscribed
from rota.api.ingest.origins import Origins
from rota.api.stores.database import delete_database
from rota.api.stores.series import Report, SeriesStore
from rota.config.kafka import KafkaSettings
from rota.projections.views import Reported
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import AttemptEnded, Fact
from rota.schemas.messages.samples import Latest, RankReading, Sample
from rota.streams.kafka.signatures import Forged
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import RESOURCES, RESOURCES_LATEST

log = logging.getLogger(__name__)

COMMIT_SECONDS = 5.0


class Arrival(NamedTuple):
    """The part of a newly arrived sample that concerns one experiment."""

    time: float
    node: str
    ranks: list[RankReading]
    messages: dict[Ref, str | None]
    """A cache of encoded socket messages by reference, so that each is encoded once for all clients."""


class Readings:
    """The gateway's resource data: the latest sample of each node, and the stored time series."""

    def __init__(self, follower: JournalFollower, path: Path, max_bytes: int) -> None:
        self._follower = follower
        self._max_bytes = max_bytes
        self._origins = Origins(follower, RESOURCES)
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
        self.sample_listeners: list[Callable[[float, Sample], None]] = []
        """Called with each verified sample and the time of its record, which may be old after a restart."""
        self.latest_offsets: dict[int, int] = {}
        """For each partition of the latest-resource table, the offset after the last record read."""
        self._rank_listeners: dict[str, list[Callable[[Arrival], None]]] = {}
        """By experiment id: callbacks for its part of each sample, called after the sample is in the series."""
        self.malformed = 0
        """How many records were malformed, or forged in whole or in part."""
        follower.listeners.append(self._forget_ended)

    def reported(self, job: str) -> Reported | None:
        """The metrics and progress that a running job has reported. After a restart they are read from the series."""
        if job not in self._reported and job in self._follower.recorder.state.attempts:
            self._reported[job] = self.series.reported(job, float("inf")) or Reported(0)
        return self._reported.get(job)

    async def follow_latest(self, kafka: KafkaSettings) -> None:
        tail = await asyncio.to_thread(Tail, kafka, RESOURCES_LATEST, lossy=True)
        self.latest_offsets = tail.offsets
        try:
            async for batch in tail.batches():
                yielder = CooperativeYield()
                for key, value in {record.key: record.value for record in batch}.items():
                    self._update_latest((key or b"").decode(errors="replace"), value)
                    await yielder.share()
        finally:
            await asyncio.to_thread(tail.close)

    def _update_latest(self, node: str, value: bytes) -> None:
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
        """Consume the sample topic. Start this after the journal is read, so that the current timeline is known."""
        timeline = self._follower.recorder.state.timeline
        if self.series.progress.timeline not in ("", timeline):
            self.series.close()
            delete_database(self.path)
            self.series = SeriesStore.writing(self.path)
        while True:
            try:
                await self._store_samples(kafka, self.series.progress.offsets)
            except sqlite3.OperationalError as error:
                log.error("%s cannot be written (%s); free some disk space.", self.path, error)
                self.series.roll_back()
                await asyncio.sleep(DISK_RETRY_SECONDS)

    async def _store_samples(self, kafka: KafkaSettings, offsets: Mapping[int, int]) -> None:
        tail = await asyncio.to_thread(Tail, kafka, RESOURCES, dict(offsets), lossy=True, lazy=True)
        commit_at = 0.0
        try:
            async for batch in tail.batches():
                yielder = CooperativeYield()
                self._origins.begin_batch()
                for record in batch:
                    if sample := await self._verified(record):
                        self._store_sample(record, sample)
                    self.series.progress.offsets[record.partition] = record.offset + 1
                    await yielder.share()
                await trim_curves(self.series, self.path, self._max_bytes, self._follower.recorder.owner)
                while self.series.shrink(time.time(), self._max_bytes):
                    await yielder.share()
                if time.monotonic() > commit_at:
                    self.series.commit()
                    commit_at = time.monotonic() + COMMIT_SECONDS
        finally:
            await asyncio.to_thread(tail.close)

    async def _verified(self, record: Record) -> Sample | None:
        """The record's sample, without readings of other nodes' ranks. None if it is malformed, or not its node's."""
        try:
            sample = codec.decode(record.value, Sample)
        except codec.Malformed:
            self.malformed += 1
            return None
        if sample.timeline != self._follower.recorder.state.timeline:
            sample.ranks = []  # a sample from before a restore: its job names now mean other jobs
        while (own := self._own_ranks(record, sample)) is None or len(own) < len(sample.ranks):
            if not await self._origins.catch_up():
                self.malformed += 1
                break
        return None if own is None else replace(sample, ranks=own)

    def _own_ranks(self, record: Record, sample: Sample) -> list[RankReading] | None:
        origins = self._origins
        try:
            sender = origins.sender(record)
        except Forged:
            return None
        if not origins.speaks_for(sender, sample.node, record):
            return None
        return [
            each
            for each in sample.ranks
            if origins.is_of_own_rank(sender, record, each.job, each.attempt, each.rank)
        ]

    def _store_sample(self, record: Record, sample: Sample) -> None:
        self.series.progress.timeline = self._follower.recorder.state.timeline
        self.series.add(record.time, sample)
        for rank in sample.ranks:
            if rank.points or rank.not_finite or rank.progress is not None:
                self._store_report(record.time, sample.node, rank)
            if rank.metrics_warning:
                self._record_warning(rank, rank.metrics_warning)
        if self._rank_listeners:
            self._notify_listeners(record.time, sample)
        for listener in self.sample_listeners:
            listener(record.time, sample)

    def _notify_listeners(self, at: float, sample: Sample) -> None:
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

    def _store_report(self, at: float, node: str, rank: RankReading) -> None:
        earlier = self.reported(rank.job)
        if (
            rank.points
            or earlier is None
            or (earlier.attempt, earlier.progress) != (rank.attempt, rank.progress)
            or not earlier.metrics.keys().isdisjoint(rank.not_finite)
        ):
            report = Report(rank.attempt, rank.rank, rank.progress, rank.points, rank.not_finite)
            self.series.add_report(at, node, rank.job, report)
            if earlier:
                self._reported[rank.job] = report.added_to(earlier)

    def _record_warning(self, rank: RankReading, warning: str) -> None:
        """Keep a rank's metrics warning in memory only.

        Each sample repeats it, and the journal gets it when the rank ends.
        """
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
        """Commit the series database, and return its path for another process to read."""
        with suppress(sqlite3.OperationalError):
            self.series.commit()
        return self.path

    def close(self) -> None:
        self.shared_path()
        self.series.close()
