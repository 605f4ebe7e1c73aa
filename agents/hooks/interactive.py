"""End the commands of `rota exec` with their job."""

from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext
from rota.agents.shim.launch import Shims


class InteractiveHook(Hook):
    """Removes a rank's shim sockets, and kills what users started in it, before its resources are freed."""

    def needs_poststop(self, context: RankContext) -> bool:
        return context.rank_state.has_execs or context.start.launch.is_interactive

    def poststop(self, context: RankContext) -> None:
        Shims(self.services.folder, context).remove_folder()
        self.services.runtimes[context.start.shape.runtime].kill_interactive(context)
