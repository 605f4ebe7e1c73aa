"""Fetch a job's attachments into a private folder, which is deleted when the rank ends."""

import shutil
import tempfile
from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.hooks.base import file_owner
from rota.agents.hooks.staging import StagingHook
from rota.agents.owner import acting_as
from rota.agents.runtimes.context import RankContext
from rota.fs.permissions import PRIVATE
from rota.fs.removal import remove_tree
from rota.schemas.http import attachments


class AttachmentsHook(StagingHook):
    """Gives the job each attachment as a file, whose path is in the variable of that name."""

    def needs_prestart(self, context: RankContext) -> bool:
        return bool(context.start.attachments)

    def prestart(self, context: RankContext) -> None:
        folder = self._folder(context)
        with self.fetching(context, "its attachments") as (connection, _):
            folder.mkdir(PRIVATE, exist_ok=True)
            for name, digest in context.start.attachments.items():
                with tempfile.TemporaryFile(dir=folder) as blob, open(folder / name, "wb") as file:
                    connection.download(digest, blob)
                    blob.seek(0)
                    if (
                        attachments.owner_of(blob.readline(attachments.MAX_HEADER_BYTES))
                        != context.start.user
                    ):
                        raise StartError(f"the blob for {name} is not an attachment of {context.start.user}")
                    shutil.copyfileobj(blob, file)
                context.rank_state.variables[name] = str(folder / name)
        self.services.workspaces.chown_for_container(folder, file_owner(context))
        (context.copied_in if context.start.shape.runtime == "container" else context.mounts).append(
            str(folder)
        )

    needs_poststop = needs_prestart

    def poststop(self, context: RankContext) -> None:
        with acting_as(context.account.owner):
            remove_tree(self._folder(context))

    def _folder(self, context: RankContext) -> Path:
        return self.services.outputs.folder_of(context).records / f"attachments-{context.rank_id}"
