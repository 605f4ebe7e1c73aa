"""Measure what a rank leaves in its output folder, and under `persist` copy it to the blob store."""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from weakref import WeakValueDictionary

from rota.agents.files.folders import own_entries
from rota.agents.files.gateway_client import FilesError, GatewayConnection, GatewayRefused
from rota.agents.files.storing import FolderCopy, files_being_written, size_of, stamps_of
from rota.agents.hooks.base import Hook
from rota.agents.owner import acting_as
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.fs.listing import opened_folder
from rota.schemas.http.outputs import Entry
from rota.schemas.messages.reports import OutputSize, OutputsStored

EMPTY = OutputSize(0, 0)


@dataclass
class _Persisted:
    """The state of `persist` for one attempt. Its ranks on this node share it, as they share one folder."""

    copy: FolderCopy
    lock: threading.Lock = field(default_factory=threading.Lock)
    reported: tuple[str, bool] | None = None
    knows_last_copy: bool = False


class OutputsHook(Hook):
    """Reports the size of a rank's outputs. Under `persist`, it stores them periodically and at the end."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._local_outputs = None if services.settings.outputs else str(services.settings.outputs_folder)
        self._attempts: WeakValueDictionary[tuple[str, int], _Persisted] = WeakValueDictionary()
        self._ranks: dict[int, _Persisted] = {}
        """By rank id. These references keep an entry of `_attempts` alive until its last rank has ended."""
        self._lock = threading.Lock()

    def period(self, context: RankContext) -> float | None:
        return context.start.launch.persist

    def periodic(self, context: RankContext) -> None:
        self._persist(context, final=False, should_stop=lambda: context.abandoned)

    def needs_poststop(self, context: RankContext) -> bool:
        """Most jobs write nothing, so a folder on the node's own disk is checked here, which saves a thread."""
        if not context.rank_state.starts_reported:
            return False
        if context.outputs != self._local_outputs or context.start.shape.runtime == "container":
            return True
        if context.start.launch.persist is None and _is_empty(context.output_dir):
            context.rank_state.outputs = EMPTY
            return False
        return True

    def poststop(self, context: RankContext) -> None:
        try:
            # If the folder cannot be listed, its size stays unknown, and whoever fetches it is told why.
            with suppress(OSError, ValueError), acting_as(context.account.owner), ExitStack() as stack:
                context.rank_state.outputs = size_of(self._list(context, stack)[1])
            if context.start.launch.persist is not None and context.rank_state.reason != "node_lost":
                self._persist(context, final=True, should_stop=lambda: False)
        finally:
            self._ranks.pop(context.rank_id, None)

    def _list(self, context: RankContext, stack: ExitStack) -> tuple[int | None, list[Entry]]:
        job = self.services.outputs.folder_of(context).job(context.job)
        record = job.read() if context.start.resume else None
        folder = stack.enter_context(opened_folder(job.path))
        return folder, [] if folder is None else own_entries(folder, record.borrowed if record else set())

    def _persist(self, context: RankContext, final: bool, should_stop: Callable[[], bool]) -> None:
        start, owner = context.start, context.account.owner
        with self._lock:
            if should_stop():
                return
            fresh = _Persisted(FolderCopy(Path(context.experiment_dir), context.job))
            persisted = self._ranks[context.rank_id] = self._attempts.setdefault(
                (start.job, start.attempt), fresh
            )
        try:
            with (
                persisted.lock,
                self.services.workspaces.gateway.connection() as connection,
                ExitStack() as stack,
            ):
                with acting_as(owner):
                    folder, entries = self._list(context, stack)
                    if folder is None or not (entries or persisted.reported or start.resume):
                        return
                    stamps = stamps_of(folder, entries)
                has_writers = not final or start.world_size > 1
                if has_writers and not persisted.knows_last_copy:
                    if manifest := self._last_manifest(context, connection):
                        try:
                            persisted.copy.continue_from(connection, manifest)
                        except GatewayRefused as refusal:
                            # A node may read a manifest only once the journal has its report, so a later period tries
                            # again. After any other refusal the manifest is gone, and there is no earlier copy.
                            if refusal.status == HTTPStatus.FORBIDDEN and not final:
                                return
                    persisted.knows_last_copy = True
                being_written = files_being_written() if has_writers else set()
                with acting_as(owner):
                    stored = persisted.copy.store(
                        connection, folder, entries, stamps, being_written, should_stop
                    )
                if stored and persisted.reported != (stored.manifest, final):
                    persisted.reported = (stored.manifest, final)
                    report = OutputsStored(start.job, start.attempt, *stored, final)
                    self.services.loop.call_soon_threadsafe(self.services.report, report)
        except (FilesError, OSError, ValueError) as error:
            node, when = self.services.settings.node_name, "at its end" if final else "while it ran"
            self.warn(context, f"Its outputs could not be stored {when}, and stayed on {node}: {error}")

    def _last_manifest(self, context: RankContext, connection: GatewayConnection) -> str | None:
        """The manifest of the newest stored copy of this rank's folder, from this attempt or an earlier one."""
        start, outbox = context.start, self.services.state_store.outbox
        for report in reversed(list(outbox.reports)):  # reports that the journal may not have yet
            if isinstance(report, OutputsStored) and (report.job, report.attempt) == (
                start.job,
                start.attempt,
            ):
                return report.manifest
        before = start.attempt + 1
        while outputs := connection.outputs_before(start.job, before, outbox.position):
            for part in outputs.parts:
                if start.rank in part.ranks and part.manifest:
                    return part.manifest
            before = outputs.attempt
        return None


def _is_empty(path: str) -> bool:
    try:
        with os.scandir(path) as entries:
            return next(entries, None) is None
    except OSError:
        return False
