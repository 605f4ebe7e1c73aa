"""A gateway's folder of logs, kept within `logs_megabytes` at the cost of the user who has the most in it."""

import asyncio
import logging
import os
import shutil
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rota.api.ingest import notify
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.notify import CooperativeYield
from rota.api.stores import log_eviction
from rota.api.stores.logs import BLOCK_BYTES, LogFile, LogStore
from rota.projections.history import AttemptRecord
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import ExperimentRemoved, Fact
from rota.schemas.messages.logs import MAX_CHUNK_BYTES, Chunk

log = logging.getLogger(__name__)

KEPT_SHARE = 0.9
"""How much of the limit is in use after room has been made."""
CACHE_SHARE = 0.1
"""Archived logs make room before any output is lost, down to this share of the limit. So a flood of output does not
send every other reader to the blob store."""
MIN_STEP_SHARE = 0.02
"""The least that the largest user loses at once, so that users of equal size do not take turns byte by byte."""
_HEADROOM_BYTES = MAX_CHUNK_BYTES + 2 * log_eviction.KEPT_BYTES + 8 * BLOCK_BYTES
"""Kept free for the next chunk, and for the new file that cutting a log writes."""
_NAME_BYTES = 128
"""About what the names of a log and its side files add to their folder."""

Key = tuple[str, int]
"""A timeline and an experiment's id."""


class Unarchived(NamedTuple):
    """A log with bytes that may not be in the blob store. Each chunk makes a new object."""

    job: str
    written_at: float


@dataclass(slots=True, eq=False)
class ExperimentLogs:
    """What a gateway knows of one experiment's folder of logs."""

    key: Key
    path: Path
    size: int = BLOCK_BYTES
    written_at: float = 0.0
    user: str = ""
    unarchived: dict[str, Unarchived] = field(default_factory=dict)
    """By file name."""


class LogFolder:
    """Writes chunks, counts the disk that they take, and deletes the logs of removed experiments."""

    def __init__(self, follower: JournalFollower, path: Path, max_bytes: int) -> None:
        self._recorder = follower.recorder
        self._store = LogStore(path)
        self._max_bytes = max_bytes
        self._size = 0
        self._is_measured = asyncio.Event()
        self._deleting = asyncio.Lock()
        self._removed: list[int] = []
        self._has_removed = asyncio.Event()
        self.path = path
        self.experiments: dict[Key, ExperimentLogs] = {}
        self.to_archive: dict[Key, ExperimentLogs] = {}
        """The experiments that have unarchived logs. The archiver takes them out."""
        follower.listeners.append(self._queue_removals)

    def file(self, record: AttemptRecord, job: str, rank: int) -> LogFile:
        timeline = self._recorder.history.timeline_at(record.position)
        return self._store.file(timeline, record.experiment, job, record.number, rank)

    def write(self, chunk: Chunk, ref: Ref, data: bytes, sent_at: float) -> None:
        """Await `make_room` before each call. Raises OSError if the disk does."""
        job = ref.job or ""
        file = self._store.file(chunk.timeline, ref.experiment, job, chunk.attempt, chunk.rank)
        grown = file.write(chunk.offset, data, sent_at)
        logs = self._logs_of((chunk.timeline, ref.experiment))
        self.add_bytes(logs, grown + (0 if chunk.offset else _NAME_BYTES))
        logs.written_at = time.time()
        logs.unarchived[os.path.basename(file.path)] = Unarchived(job, logs.written_at)
        self.to_archive[logs.key] = logs

    async def make_room(self) -> None:
        """Return once another chunk fits within the limit."""
        if self._size > (1 - KEPT_SHARE) * self._max_bytes:
            await self._is_measured.wait()
        if self._size + _HEADROOM_BYTES > self._max_bytes:
            async with self._deleting:
                await self._evict(int(KEPT_SHARE * (self._max_bytes - _HEADROOM_BYTES)))

    async def run(self) -> None:
        """Measure what an earlier gateway left, and then keep deleting the logs that `rota rm` removes."""
        await self._measure()
        self._is_measured.set()
        self._removed += {number for _, number in self.experiments} & self._recorder.history.removed
        while True:
            while self._removed:
                if (number := self._removed.pop()) in self._recorder.history.removed:
                    async with self._deleting:
                        for _, timeline in self._recorder.history.timelines:
                            self._forget((timeline, number))
                        await asyncio.to_thread(self._store.remove, number)
            await notify.changed(self._has_removed)

    def add_bytes(self, logs: ExperimentLogs, count: int) -> None:
        if self.experiments.get(logs.key) is logs:
            logs.size += count
            self._size += count

    def user_of(self, logs: ExperimentLogs) -> str:
        """Empty for an experiment that this gateway has not read of."""
        logs.user = logs.user or (self._recorder.owner(logs.key[1]) or ("",))[0]
        return logs.user

    def _logs_of(self, key: Key) -> ExperimentLogs:
        if (logs := self.experiments.get(key)) is None:
            logs = self.experiments[key] = ExperimentLogs(key, self.path / key[0] / str(key[1]))
            self._size += logs.size
        return logs

    def _forget(self, key: Key) -> None:
        self.to_archive.pop(key, None)
        if logs := self.experiments.pop(key, None):
            self._size -= logs.size

    def _queue_removals(self, batch: list[Fact]) -> None:
        if removed := [fact.experiment for fact in batch if type(fact) is ExperimentRemoved]:
            self._removed += removed
            self._has_removed.set()

    async def _measure(self) -> None:
        yielder = CooperativeYield()
        for found in await asyncio.to_thread(_scan, self.path):
            logs = self._logs_of(found.key)
            self.add_bytes(logs, found.size - BLOCK_BYTES)
            logs.written_at = max(logs.written_at, found.written_at)
            logs.unarchived = found.unarchived | logs.unarchived
            if logs.unarchived:
                self.to_archive[logs.key] = logs
            await yielder.share()

    async def _evict(self, target: int) -> None:
        yielder = CooperativeYield()
        archived: dict[str, list[ExperimentLogs]] = defaultdict(list)
        others: dict[str, list[ExperimentLogs]] = defaultdict(list)
        for logs in sorted(self.experiments.values(), key=lambda each: -each.written_at):
            (others if logs.unarchived else archived)[self.user_of(logs)].append(logs)
            await yielder.share()
        cached = Counter({user: sum(each.size for each in own) for user, own in archived.items()})
        sizes = cached + Counter({user: sum(each.size for each in own) for user, own in others.items()})
        while self._size > target and (largest := sizes.most_common(2)):
            user = largest[0][0]
            if cached.total() > CACHE_SHARE * self._max_bytes:
                user = cached.most_common(1)[0][0]
            before = self._size
            if archived[user]:
                logs = archived[user].pop()
                cached[user] -= logs.size if archived[user] else cached[user]
                await self._delete(logs)
            elif others[user]:
                lead = largest[0][1] - (largest[1][1] if len(largest) > 1 else 0)
                wanted = min(self._size - target, max(lead, int(MIN_STEP_SHARE * self._max_bytes)))
                logs = max(others[user], key=lambda each: each.size)
                if not await self._shrink(logs, wanted):
                    others[user].remove(logs)
            else:
                del sizes[user]
                continue
            sizes[user] -= before - self._size

    async def _shrink(self, logs: ExperimentLogs, wanted_bytes: int) -> bool:
        """False if nothing is left of the experiment's logs."""
        log.warning(
            "logs_megabytes is reached, so output of experiment %d, whose user has the most, is dropped.",
            logs.key[1],
        )
        try:
            left = await asyncio.to_thread(log_eviction.shrink, logs.path, wanted_bytes, set(logs.unarchived))
        except OSError as error:
            log.error("%s cannot be shrunk (%s).", logs.path, error)
            left = log_eviction.Contents(0, {})
        if not left.logs:
            await self._delete(logs)
            return False
        self.add_bytes(logs, left.size - logs.size)
        logs.unarchived = {name: each for name, each in logs.unarchived.items() if name in left.logs}
        return True

    async def _delete(self, logs: ExperimentLogs) -> None:
        self._forget(logs.key)
        await asyncio.to_thread(shutil.rmtree, logs.path, ignore_errors=True)


def _scan(top: Path) -> list[ExperimentLogs]:
    found = []
    for folder in top.glob("*/[0-9]*"):
        if folder.name.isascii() and folder.name.isdigit() and folder.is_dir():
            contents = log_eviction.list_logs(folder)
            written_at = max((each.st_mtime for each in contents.logs.values()), default=0.0)
            logs = ExperimentLogs((folder.parent.name, int(folder.name)), folder, contents.size, written_at)
            for name in log_eviction.unarchived(folder, contents):
                logs.unarchived[name] = Unarchived(name.rsplit(".", 2)[0], contents.logs[name].st_mtime)
            found.append(logs)
    return found
