"""Copy jobs' output from the Kafka topic `rota.logs` into files, and keep the files within a size limit."""

import asyncio
import errno
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from rota.api.ingest.journal import DISK_RETRY_SECONDS, JournalFollower
from rota.api.ingest.log_folder import LogFolder
from rota.api.ingest.notify import CooperativeYield
from rota.api.ingest.origins import Origins
from rota.api.stores.logs import LogFile
from rota.config.kafka import KafkaSettings
from rota.projections.history import AttemptRecord
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref, is_name
from rota.schemas.messages.logs import Chunk
from rota.streams.kafka.signatures import Forged
from rota.streams.kafka.tail import Record, Tail
from rota.streams.kafka.topics import LOGS

log = logging.getLogger(__name__)

SAVE_SECONDS = 5.0
LAG_SECONDS = 2.0
MAX_LOG_BYTES = 1 << 40


class LogIngest:
    """Consumes log chunks into a `LogFolder`, which keeps them within the limit."""

    def __init__(self, follower: JournalFollower, folder: Path, max_bytes: int) -> None:
        self._follower = follower
        self._origins = Origins(follower, LOGS)
        self.folder = LogFolder(follower, folder, max_bytes)
        self.offsets: dict[int, int] = {}
        """For each partition, the offset after the last record stored."""
        self.listeners: list[Callable[[Ref], None]] = []
        """Called with each job that has new output."""
        self.malformed = 0
        """How many records were malformed or forged."""
        self._starting = True
        self._lagged_at = 0.0

    @property
    def behind(self) -> bool:
        """Whether log ingestion has a backlog, in which case missing output may still arrive."""
        return self._starting or time.time() - self._lagged_at < DISK_RETRY_SECONDS + LAG_SECONDS

    def file(self, record: AttemptRecord, job: str, rank: int) -> LogFile:
        return self.folder.file(record, job, rank)

    async def run(self, kafka: KafkaSettings) -> None:
        """Consume the log topic. Start this after the journal is read, so that timelines and removals are known."""
        offsets_path = self.folder.path / self._follower.recorder.state.timeline / "offsets.json"
        offsets_path.parent.mkdir(parents=True, exist_ok=True)
        self.offsets = _read_offsets(offsets_path)
        tail = await asyncio.to_thread(Tail, kafka, LOGS, dict(self.offsets), lossy=True)
        try:
            ends = await asyncio.to_thread(tail.end_offsets)
            self._starting = not tail.reached(ends)
            save_at = time.monotonic() + SAVE_SECONDS
            async for batch in tail.batches():
                yielder = CooperativeYield()
                self._origins.begin_batch()
                for record in batch:
                    await self.folder.make_room()
                    chunk = await self._verified(record)
                    while chunk and not self._store_chunk(chunk, record.time):
                        self._lagged_at = time.time()
                        await asyncio.sleep(DISK_RETRY_SECONDS)
                    self.offsets[record.partition] = record.offset + 1
                    await yielder.share()
                self._starting = self._starting and not tail.reached(ends)
                if time.time() - batch[-1].time > LAG_SECONDS:
                    self._lagged_at = time.time()
                if time.monotonic() > save_at:
                    save_at = time.monotonic() + SAVE_SECONDS
                    self._save(offsets_path)
        finally:
            self._save(offsets_path)
            await asyncio.to_thread(tail.close)

    async def _verified(self, record: Record) -> Chunk | None:
        """The record's chunk, unless it is malformed or does not come from the node that ran its rank."""
        origins = self._origins
        with suppress(codec.Malformed):
            chunk = codec.decode(record.value, Chunk)
            while True:
                with suppress(Forged):
                    if origins.is_of_own_rank(
                        origins.sender(record), record, chunk.job, chunk.attempt, chunk.rank
                    ):
                        return chunk
                if not await origins.catch_up():
                    break
        self.malformed += 1
        return None

    def _store_chunk(self, chunk: Chunk, sent_at: float) -> bool:
        """Store one chunk, or skip a malformed one. Returns False if the disk write failed and must be retried."""
        try:
            ref, data = Ref.parse(chunk.job), chunk.data
            numbers_fit = all(
                0 <= number < MAX_LOG_BYTES for number in (chunk.offset, chunk.attempt, chunk.rank)
            )
            if not (numbers_fit and ref.job and is_name(ref.group or "") and is_name(chunk.timeline)):
                raise ValueError("it names no rank")
        except ValueError:
            self.malformed += 1
            return True
        if not data or ref.experiment in self._follower.recorder.history.removed:
            return True
        try:
            self.folder.write(chunk, ref, data, sent_at)
        except OSError as error:
            if error.errno in (errno.ENAMETOOLONG, errno.EFBIG):
                self.malformed += 1
                return True
            log.error("Output cannot be stored (%s); free some disk space.", error)
            return False
        for listener in self.listeners:
            listener(ref)
        return True

    def _save(self, offsets_path: Path) -> None:
        try:
            offsets_path.write_bytes(codec.encode(self.offsets))
        except OSError as error:
            log.error("%s cannot be written (%s); free some disk space.", offsets_path, error)

    async def clean_up(self) -> None:
        """Keep deleting the logs of experiments removed by `rota rm`."""
        await self.folder.run()


def _read_offsets(offsets_path: Path) -> dict[int, int]:
    """The saved Kafka offsets. If they are lost, the whole topic is read again, which is harmless."""
    try:
        return codec.decode(offsets_path.read_bytes(), dict[int, int])
    except (FileNotFoundError, codec.Malformed):
        return {}
