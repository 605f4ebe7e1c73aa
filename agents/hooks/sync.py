"""Update the project's synced folders before a rank starts, and publish its changes when it succeeds."""

from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.files.gateway_client import FilesError
from rota.agents.hooks.base import Hook, file_owner
from rota.agents.runtimes.context import RankContext


class SyncHook(Hook):
    """Pulls the synced folders before a rank, and pushes them after a success. A failed push fails the rank."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.workspace.sync is not None

    def prestart(self, context: RankContext) -> None:
        spec, code = context.start.workspace.sync, context.rank_state.folder
        if spec and code:
            copy = self.services.workspaces.link_synced(context.start, spec, Path(code), file_owner(context))
            context.mounts.append(str(copy))

    def needs_poststop(self, context: RankContext) -> bool:
        return context.start.workspace.sync is not None and context.rank_state.has_succeeded

    def poststop(self, context: RankContext) -> None:
        try:
            self.services.workspaces.publish(context.start, context.account.owner)
        except (FilesError, StartError, OSError) as error:
            raise StartError(f"its synced folders were not published: {error}") from None
