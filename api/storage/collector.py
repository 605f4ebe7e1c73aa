"""Delete the blobs that nothing needs. `rota.api.stores.leases` explains why that is safe beside all other work."""

import asyncio
from contextlib import suppress

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.queries import garbage
from rota.api.storage import lifetimes, uploads, whole_history
from rota.api.stores import blob_records, leases
from rota.api.stores.leases import Lease, Sweep, SweepExpired
from rota.projections.blobs import NAMING, REOPENING, named_by
from rota.schemas.base import codec
from rota.schemas.base.units import format_size, listed, plural
from rota.schemas.http.storage import Collected, Freed
from rota.schemas.journal.facts import Fact

SWEPT_AT_ONCE = 5000

_BACKUP_RUNS = "A backup is running, so blobs were left alone; run `rota gc` again after it."


class Collection:
    """One run of the blob store's garbage collection. Any number may run at once, on any gateways."""

    def __init__(self, gateway: Gateway, older_than_s: float, report: Collected) -> None:
        self._gateway, self._blobs = gateway, gateway.blobs
        self._older_than_s = older_than_s
        self._report = report
        self._claimed: set[str] = set()
        """Blobs that facts have named since the search for garbage began."""
        self._unread: list[Fact] = []
        """Facts since then whose blobs are not in `_claimed` yet."""

    async def run(self) -> None:
        gateway, blobs = self._gateway, self._blobs
        now = await asyncio.to_thread(leases.store_time, blobs)
        all_leases = await asyncio.to_thread(leases.listed, blobs)
        await whole_history.catch_up(gateway)
        # Nothing is awaited from here until the query has taken its position, so `_on_facts` sees all later facts.
        ended = set(lifetimes.ended_leases(gateway.state, all_leases, now, self._older_than_s))
        since = lifetimes.synced_since(gateway.state, gateway.present().now, self._older_than_s)
        with notify.subscribed(gateway.follower.listeners, self._on_facts):
            found = await whole_history.query(gateway, garbage.find, blobs.url, now, since)
            if not self._report.dry_run:
                await uploads.release(gateway, ended)
            sizes = await self._delete(found.blobs, [each for each in all_leases if each not in ended])
        leftovers = found.unfinished + await asyncio.to_thread(leases.abandoned_files, blobs, now)
        if not self._report.dry_run:
            await asyncio.to_thread(blobs.remove, [each.name for each in leftovers])
        self._report.freed += [
            Freed("blobs", sum(sizes), len(sizes)),
            Freed("unfinished uploads", sum(each.size for each in found.unfinished), len(found.unfinished)),
        ]

    async def _delete(self, unneeded: dict[str, int], standing: list[Lease]) -> list[int]:
        """Returns the sizes of the blobs that went."""
        gateway, notes = self._gateway, self._report.notes
        timelines = [timeline for _, timeline in gateway.recorder.history.timelines]
        if others := await asyncio.to_thread(blob_records.other_clusters, self._blobs, timelines):
            notes.append(
                "Another cluster keeps its blobs in the same place, so none was deleted. Give each its own `blobs` "
                f"setting; if the other is gone for good, delete {listed(others)}."
            )
            return []
        if any(lease.kind == "backup" for lease in standing):
            notes.append(_BACKUP_RUNS)
            return []
        leased = await asyncio.to_thread(leases.leased_digests, self._blobs, standing)
        if spared := [unneeded[digest] for digest in leased & unneeded.keys()]:
            notes.append(
                f"Spared {plural(len(spared), 'blob')} ({format_size(sum(spared))}) that a recent upload or a running "
                "job may be about to name."
            )
        doomed = [digest for digest in unneeded if digest not in leased]
        if self._report.dry_run:
            return [unneeded[digest] for digest in doomed]
        sizes: list[int] = []
        for start in range(0, len(doomed), SWEPT_AT_ONCE):
            if (deleted := await self._sweep(doomed[start : start + SWEPT_AT_ONCE])) is None:
                break
            sizes += map(unneeded.__getitem__, deleted)
        return sizes

    async def _sweep(self, digests: list[str]) -> list[str] | None:
        """Delete those of these blobs that nothing has claimed meanwhile. None if the collection must stop."""
        sweep = Sweep(self._blobs, digests)
        await asyncio.to_thread(sweep.begin)
        is_over = True
        try:
            standing = await asyncio.to_thread(leases.listed, self._blobs)
            if any(lease.kind == "backup" for lease in standing):
                self._report.notes.append(_BACKUP_RUNS)
                return None
            leased = await asyncio.to_thread(leases.leased_digests, self._blobs, standing)
            await whole_history.catch_up(self._gateway)
            unread, self._unread = self._unread, []
            self._claimed.update(await asyncio.to_thread(self._named_by, unread))
            doomed = [digest for digest in digests if digest not in leased and digest not in self._claimed]
            # If this task is cancelled, the thread goes on deleting, so the sweep must stay until it is abandoned.
            is_over = False
            try:
                await asyncio.to_thread(sweep.delete, doomed)
            except SweepExpired:
                is_over = True
                self._report.notes.append("The blob store was too slow to finish; run `rota gc` again.")
                return None
            is_over = True
            return doomed
        finally:
            if is_over:
                with suppress(OSError):
                    await asyncio.to_thread(sweep.end)

    def _on_facts(self, batch: list[Fact]) -> None:
        for fact in batch:
            if type(fact) in NAMING:
                self._unread.append(fact)
            elif isinstance(fact, REOPENING):
                self._claimed.update(self._gateway.present().experiment(fact.experiment).spec.blobs)

    def _named_by(self, unread: list[Fact]) -> set[str]:
        try:
            return {digest for fact in unread for digest in named_by(fact, self._blobs.content)}
        except codec.Malformed as error:
            raise garbage.unreadable(error) from None
