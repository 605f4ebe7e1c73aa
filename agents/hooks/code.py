"""Unpack the experiment's shipped code, once on each node."""

from rota.agents.hooks.base import Hook, file_owner
from rota.agents.runtimes.context import RankContext


class CodeHook(Hook):
    """Unpacks the shipped code, and makes its folder the rank's."""

    def needs_prestart(self, context: RankContext) -> bool:
        """Synced folders are linked into the code's folder, so they need one even if no code was shipped."""
        return bool(context.start.workspace.code or context.start.workspace.sync)

    def prestart(self, context: RankContext) -> None:
        context.rank_state.folder = str(
            self.services.workspaces.unpack_code(context.start, file_owner(context))
        )
        context.mounts.append(context.rank_state.folder)
