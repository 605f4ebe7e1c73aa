"""A node's care of its own disk: it collects daily, drops caches when short, and answers the gateway's requests."""

import asyncio
import logging
import threading
import time

from rota.agents.files.disk import allocations, usage
from rota.agents.files.disk.collection import Collection
from rota.agents.files.disk.expiry import remove_outputs
from rota.agents.files.disk.layout import Layout
from rota.agents.files.disk.space import shortage
from rota.agents.owner import Owner
from rota.schemas.base.units import format_size
from rota.schemas.http.node_disks import DiskUsage, Dropped
from rota.schemas.messages.file_operations import RemoveOutputs

log = logging.getLogger(__name__)

COLLECT_SECONDS = 86_400.0
FIRST_COLLECT_SECONDS = 60.0
"""How long after its start an agent first collects. One in a Slurm allocation may not live for a day."""
RETRY_SECONDS = 30.0
"""While the node is short, how often it looks for caches that ended jobs have released."""
PRESSURE_AGES_SECONDS = (7 * 86_400.0, 86_400.0, 3600.0, 0.0)
"""A node that is short drops the caches that are unused for each of these times in turn, until it has room."""
DROP_SECONDS = 5.0
"""How long dropping caches may take before the node stops taking work meanwhile."""


class DiskManager:
    """Watches the disk on a thread of its own, since a network file system can block for minutes."""

    def __init__(self, layout: Layout, ends_at: float | None) -> None:
        self._layout = layout
        self._ends_at = ends_at
        self._loop = asyncio.get_running_loop()
        self._collecting = threading.Lock()
        self._dropping: threading.Thread | None = None
        self._retry_at = 0.0
        self._is_checked = threading.Event()
        self.short_of_disk = ""
        """Why the node takes no new work, or an empty string."""

    async def start(self) -> None:
        """Return after the first check, so that a node whose disk is full is given no job as it joins."""
        threading.Thread(target=self._watch, name="disk", daemon=True).start()
        await asyncio.to_thread(self._is_checked.wait, DROP_SECONDS + 1)

    def measure(self) -> DiskUsage:
        return usage.measure(self._layout)

    def collect(self, older_than_s: float, *, dry_run: bool = False) -> Dropped:
        with self._collecting:
            dropped = Collection(self._layout, older_than_s, dry_run=dry_run).run()
        if dropped.total and not dry_run:
            log.info("Dropped %s of unused caches.", format_size(dropped.total))
        for error in dropped.errors:
            log.warning("A cache could not be dropped: %s", error)
        return dropped

    def compact_state_store(self) -> None:
        """The state store is only appended to, and holds megabytes about ended ranks until it is rewritten."""
        self._loop.call_soon_threadsafe(self._layout.state_store.rewrite)

    def remove_outputs(self, operation: RemoveOutputs, owner: Owner | None) -> None:
        remove_outputs(self._layout, operation, owner)

    def record_departure(self, *, evacuated: bool) -> None:
        departure = None if self._ends_at is None else allocations.Departure(self._ends_at, evacuated)
        allocations.record_departure(self._layout.folder.path, departure)

    def _watch(self) -> None:
        """Runs until the agent's loop closes."""
        settings = self._layout.settings
        self.record_departure(evacuated=False)
        collect_at = time.monotonic() + FIRST_COLLECT_SECONDS
        while not self._loop.is_closed():
            try:
                self._check()
                if time.monotonic() > collect_at:
                    collect_at = time.monotonic() + COLLECT_SECONDS
                    threading.Thread(target=self.collect, args=(settings.cache_age_s,), daemon=True).start()
            except Exception:
                log.exception("The disk could not be checked.")
            self._is_checked.set()
            time.sleep(settings.sample_seconds)

    def _check(self) -> None:
        was_short = bool(self.short_of_disk)
        found = self._find_shortage(resuming=was_short)
        may_drop = not (self._dropping and self._dropping.is_alive())
        if found and may_drop and (not was_short or time.monotonic() >= self._retry_at):
            self._retry_at = time.monotonic() + RETRY_SECONDS
            self._dropping = threading.Thread(target=self._drop_until_there_is_room, daemon=True)
            self._dropping.start()
            self._dropping.join(DROP_SECONDS)
            found = self._find_shortage(resuming=was_short)
        self.short_of_disk = found
        if found and not was_short:
            log.warning("The node takes no new work: %s.", found)
        elif was_short and not found:
            log.info("The disk has room again, and the node takes work.")

    def _drop_until_there_is_room(self) -> None:
        for age_s in PRESSURE_AGES_SECONDS:
            if self._find_shortage(resuming=True):
                self.collect(age_s)

    def _find_shortage(self, *, resuming: bool) -> str:
        settings = self._layout.settings
        folders = [self._layout.folder.path, settings.outputs_folder]
        return shortage(folders, settings.min_free_disk_bytes, resuming=resuming)
