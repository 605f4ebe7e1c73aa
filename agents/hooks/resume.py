"""Give an attempt the output folder that the last one left, on whatever node that ran.

A rank of a gang gets what its own rank wrote, and beside that what rank 0 wrote, where checkpoints usually
are. If an attempt's files were lost with its node, the last copy in the blob store is used, or else the files of
the attempt before.
"""

import time

from rota.agents.errors import StartError
from rota.agents.files.fetching import Fetcher, WantedPart, assemble, merge
from rota.agents.files.folders import JobFolder, Record
from rota.agents.files.gateway_client import GatewayConnection
from rota.agents.hooks.base import file_owner
from rota.agents.hooks.staging import StagingHook
from rota.agents.runtimes.context import RankContext
from rota.schemas.http.outputs import JobOutputs, Part

WAIT_SECONDS = 1.0


class ResumeHook(StagingHook):
    """Fills a retried job's output folder with what its last attempt wrote."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.resume and bool(self.services.workspaces.gateway.urls)

    def prestart(self, context: RankContext) -> None:
        with self.fetching(context, "the outputs of its last attempt") as (connection, fetcher):
            target = self.services.outputs.folder_of(context).job(context.job)
            with self.exclusively(context, fetcher, target.experiment, f"resume-{context.job}"):
                self._resume(context, target, connection, fetcher)
        self.services.workspaces.chown_for_container(target.path, file_owner(context))

    def _resume(
        self, context: RankContext, target: JobFolder, connection: GatewayConnection, fetcher: Fetcher
    ) -> None:
        start, record = context.start, target.read()
        # Ranks on one node share the folder. The first of them replaces it, and the others add to it.
        prepared = record if record and record.running == start.attempt else None
        own = self._obtain(context, start.rank, target, connection, fetcher, prepared)
        if prepared:
            if own:
                self._add(own, target, prepared)
            return
        first = self._obtain(context, 0, target, connection, fetcher, None, own) if start.rank else None
        parts = [part for part in (own, first) if part]
        sources = [own.source] if own else []
        # The folder is left as it is if it already holds the outputs, or if none could be obtained.
        if all(part.found and part.found.path == target.path for part in parts):
            old = record or Record()
            target.write(Record(sources, [], start.attempt, old.borrowed, old.kept_before))
        else:
            draft, borrowed = assemble(target, [own] if own else [], [first] if first else [])
            target.replace(draft, Record(sources, [], start.attempt, borrowed), start.attempt)

    def _add(self, own: WantedPart, target: JobFolder, record: Record) -> None:
        merge(own, target.path)
        record.sources.append(own.source)
        if 0 in own.part.ranks:
            record.borrowed = set()  # the borrowed files were rank 0's, and that rank now runs here
        target.write(record)

    def _obtain(
        self,
        context: RankContext,
        rank: int,
        target: JobFolder,
        connection: GatewayConnection,
        fetcher: Fetcher,
        prepared: Record | None,
        own: WantedPart | None = None,
    ) -> WantedPart | None:
        """Fetch the newest obtainable outputs that a rank wrote in an earlier attempt, waiting for a node that is away.

        None if there are none, or if `prepared` or `own` already has them.
        """
        before, is_waiting = context.start.attempt, False
        while outputs := connection.outputs_before(context.start.job, before, self.position):
            if (part := _part_of(outputs, rank)) is None:
                before = outputs.attempt
                continue
            wanted = WantedPart(outputs, part, target.experiment, target)
            if (prepared and wanted.source in prepared.sources) or (own and wanted.source == own.source):
                return None
            fetcher.find_locally(wanted)
            fetcher.fetch([wanted])
            if wanted.result == "away" and part.node_state != "lost" and not part.lost:
                if context.abandoned:
                    raise StartError("it was stopped")
                if not is_waiting:
                    note = (
                        f"[rota: waiting for {part.node}, which is away and has the last attempt's outputs]\n"
                    )
                    self.write_log(context, note.encode())
                is_waiting = True
                time.sleep(WAIT_SECONDS)
                continue
            is_latest = wanted.is_obtained
            fetcher.fetch_periodic([wanted])
            if not is_latest:
                self._warn_of_loss(context, wanted)
            if wanted.is_obtained:
                return wanted
            before = outputs.attempt
        return None

    def _warn_of_loss(self, context: RankContext, wanted: WantedPart) -> None:
        lost = f"What attempt {wanted.outputs.attempt} left on {wanted.part.node} is out of reach"
        if wanted.is_obtained:
            self.warn(context, f"{lost}, so this attempt starts from its last stored copy.")
        else:
            hint = (
                "" if context.start.launch.persist else " With `persist: 10m`, a copy would have been stored."
            )
            self.warn(context, f"{lost}, so this attempt starts without it.{hint}")


def _part_of(outputs: JobOutputs, rank: int) -> Part | None:
    return next((part for part in outputs.parts if rank in part.ranks), None)
