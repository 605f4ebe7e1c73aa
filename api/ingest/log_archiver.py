"""Copy the logs of ended attempts from a gateway's folder to the blob store, and delete those of removed experiments.

Every gateway does this, and first looks whether another has. No fact is written.
"""

import asyncio
import logging
import random
import time
from collections import Counter
from typing import NamedTuple

from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.log_folder import ExperimentLogs, Key, LogFolder, Unarchived
from rota.api.ingest.notify import CooperativeYield
from rota.api.stores import log_eviction
from rota.api.stores.log_archive import LogArchive, LogId, Pack
from rota.api.stores.logs import LogFile
from rota.projections.history import AttemptRecord
from rota.schemas.base.ids import Ref
from rota.schemas.journal.facts import ExperimentRemoved, Fact

log = logging.getLogger(__name__)

PASS_SECONDS = 3.0
BATCH_SECONDS = 60.0
"""How often the logs of an experiment that is still running are archived, so that they share packs."""
QUIET_SECONDS = 60.0
"""How long an ended attempt's incomplete log must be unchanged, before it is archived as it is."""
MAX_RETRY_SECONDS = 3600.0
SURVEY_SECONDS = 6 * 3600.0
"""How often all packs are listed, to count each user's and to finish interrupted deletions."""
DRAFT_SECONDS = 86_400.0
MAX_PACK_LOGS = 2000
MAX_PACK_BYTES = 256 << 20
"""Before compression. A larger log has a pack of its own."""


class _Candidate(NamedTuple):
    name: str
    seen: Unarchived
    id: LogId
    reported_bytes: int | None


class LogArchiver:
    """One task writes and deletes, so a pack that is finished after `rota rm` is still deleted."""

    def __init__(
        self, follower: JournalFollower, folder: LogFolder, archive: LogArchive, max_user_bytes: int
    ) -> None:
        self._recorder = follower.recorder
        self._folder = folder
        self._archive = archive
        self._max_user_bytes = max_user_bytes
        self._user_bytes: Counter[str] = Counter()
        self._removed: set[int] = set()
        self._tried_at: dict[Key, float] = {}
        """For each experiment with unarchived logs, when it was first seen or last tried."""
        follower.listeners.append(self._queue_removals)

    async def run(self) -> None:
        survey_at, pause_s = 0.0, PASS_SECONDS
        while True:
            # The pause is random, so that one gateway usually finds the packs of the other.
            await asyncio.sleep(pause_s * random.uniform(0.5, 1.5))
            try:
                if time.monotonic() > survey_at:
                    await self._survey()
                    survey_at = time.monotonic() + SURVEY_SECONDS
                await self._delete_removed()
                await self._archive_due()
                pause_s = PASS_SECONDS
            except Exception as error:  # each of fsspec's file systems has errors of its own
                log.error("Logs cannot be archived (%s); check the gateway's `blobs`.", error)
                pause_s = min(2 * pause_s, BATCH_SECONDS)

    def _queue_removals(self, batch: list[Fact]) -> None:
        self._removed.update(fact.experiment for fact in batch if type(fact) is ExperimentRemoved)

    def _user_of(self, experiment: int) -> str:
        return (self._recorder.owner(experiment) or ("",))[0]

    async def _survey(self) -> None:
        packs, yielder = await asyncio.to_thread(self._archive.packs), CooperativeYield()
        user_bytes: Counter[str] = Counter()
        abandoned = [
            pack for pack in packs if pack.is_draft and pack.modified_at < time.time() - DRAFT_SECONDS
        ]
        for pack in packs:
            user_bytes[self._user_of(pack.experiment)] += pack.size
            if pack.experiment in self._recorder.history.removed:
                self._removed.add(pack.experiment)
            await yielder.share()
        self._user_bytes = user_bytes
        await asyncio.to_thread(self._archive.remove, abandoned)

    async def _delete_removed(self) -> None:
        history = self._recorder.history
        for number in list(self._removed):
            packs: list[Pack] = []
            for _, timeline in list(history.timelines):
                packs += await asyncio.to_thread(self._archive.packs, timeline, number)
            # The experiment may have been retried since. What its new attempts printed stays.
            removed_at = self._recorder.store().removed_at(number)
            self._removed.discard(number)
            packs = [pack for pack in packs if pack.last < removed_at]
            try:
                await asyncio.to_thread(self._archive.remove, packs)
            except Exception:
                self._removed.add(number)
                raise
            user = self._user_of(number)
            self._user_bytes[user] = max(0, self._user_bytes[user] - sum(pack.size for pack in packs))
            if packs:
                self._tried_at = dict.fromkeys(self._tried_at, 0.0)  # the user may be within the limit again

    async def _archive_due(self) -> None:
        waiting, yielder = self._folder.to_archive, CooperativeYield()
        self._tried_at = {key: at for key, at in self._tried_at.items() if key in waiting}
        for key, logs in list(waiting.items()):
            if self._is_due(logs) and key in waiting and key[1] not in self._recorder.history.removed:
                await self._archive_experiment(logs)
                self._tried_at[key] = time.time()
                if not logs.unarchived and waiting.get(key) is logs:
                    del waiting[key], self._tried_at[key]
                await self._delete_removed()
            await yielder.share()

    def _is_due(self, logs: ExperimentLogs) -> bool:
        now, live = time.time(), self._recorder.state.experiments.get(logs.key[1])
        if live is not None and live.outcome is None:
            return now - self._tried_at.setdefault(logs.key, now) > BATCH_SECONDS
        tried_at = self._tried_at.get(logs.key, 0.0)
        changed_at = max(logs.written_at, (live.ended_at or 0.0) if live else 0.0)
        return now - tried_at > min(tried_at - changed_at, MAX_RETRY_SECONDS)

    async def _archive_experiment(self, logs: ExperimentLogs) -> None:
        user, yielder = self._folder.user_of(logs), CooperativeYield()
        candidates = []
        for name, seen in list(logs.unarchived.items()) if self._has_room(user) else ():
            if candidate := self._candidate(logs.key, name, seen):
                candidates.append(candidate)
            await yielder.share()
        candidates.sort(key=lambda each: each.id.position)
        for batch in _batches(candidates):
            if not self._has_room(user):
                return
            sizes, pack_bytes, marker_bytes = await asyncio.to_thread(self._store, logs, batch)
            self._user_bytes[user] += pack_bytes
            self._folder.add_bytes(logs, marker_bytes)
            for each in batch:
                if each.name in sizes and logs.unarchived.get(each.name) is each.seen:
                    del logs.unarchived[each.name]
            if pack_bytes and not self._has_room(user):
                log.warning(
                    "%s has reached log_archive_megabytes, so their further logs are not archived.", user
                )

    def _has_room(self, user: str) -> bool:
        return self._user_bytes[user] < self._max_user_bytes

    def _candidate(self, key: Key, name: str, seen: Unarchived) -> _Candidate | None:
        """None if the log's attempt has not ended."""
        attempt, rank = map(int, name.rsplit(".", 2)[1:])
        if (record := self._ended_attempt(Ref.of(key[1], seen.job), attempt)) is None:
            return None
        if rank >= len(record.ranks) or self._recorder.history.timeline_at(record.position) != key[0]:
            return None
        log_id = LogId(seen.job, attempt, rank, record.position)
        return _Candidate(name, seen, log_id, record.ranks[rank].log_bytes)

    def _ended_attempt(self, job: Ref, number: int) -> AttemptRecord | None:
        recorder, index = self._recorder, job.cell or 0
        if (running := recorder.history.open.get(str(job))) and running.number == number:
            return None
        position = recorder.state.position
        records = recorder.store().attempts(job.experiment, job.group or "", index, index + 1, position)
        return next((record for record in records if record.number == number), None)

    def _store(self, logs: ExperimentLogs, batch: list[_Candidate]) -> tuple[dict[str, int], int, int]:
        """Returns the size of each log that is now archived, and the bytes added to the store and to the folder."""
        sizes, new = {}, {}
        for each in batch:
            file = LogFile(f"{logs.path}/{each.name}")
            size, present = file.size, file.present_bytes
            is_complete = each.reported_bytes is not None and present >= each.reported_bytes
            is_final = each.reported_bytes is not None and size >= each.reported_bytes and file.cut_until
            if not (is_complete or is_final or time.time() - each.seen.written_at > QUIET_SECONDS):
                continue
            sizes[each.name] = size
            stored = self._archive.find(*logs.key, each.id)
            if size and (stored is None or stored.present_bytes < present):
                new[each.id] = file
        pack_bytes = self._archive.write(*logs.key, new) if new else 0
        return sizes, pack_bytes, log_eviction.mark_archived(logs.path, sizes) if sizes else 0


def _batches(candidates: list[_Candidate]) -> list[list[_Candidate]]:
    batches: list[list[_Candidate]] = []
    size = 0
    for each in candidates:
        size += each.reported_bytes or 0
        if not batches or len(batches[-1]) >= MAX_PACK_LOGS or size > MAX_PACK_BYTES:
            batches.append([])
            size = each.reported_bytes or 0
        batches[-1].append(each)
    return batches
