"""Decline a job whose working folder is not on this node, so that the scheduler tries another."""

import os

from rota.agents.errors import DeclinedError
from rota.agents.hooks.base import Hook
from rota.agents.hooks.probe import PathProbe
from rota.agents.runtimes.context import RankContext
from rota.agents.services import Services
from rota.schemas.messages.reports import Declined


class FolderHook(Hook):
    """Checks that the job's account can enter its working folder on this node."""

    def __init__(self, services: Services) -> None:
        super().__init__(services)
        self._probe = PathProbe()

    def needs_prestart(self, context: RankContext) -> bool:
        folder = _needed_folder(context)
        return folder is not None and not self._probe.was_found(context, f"{folder}/.")

    def prestart(self, context: RankContext) -> None:
        folder = _needed_folder(context)
        problem = self._probe.problem(context, f"{folder}/.", context.account.owner)
        if problem is None:
            return
        if not context.start.without_folder:
            raise DeclinedError(
                f"cannot enter the working folder {folder!r}: {problem}", Declined("no_folder")
            )
        if context.start.shape.runtime == "process":
            context.rank_state.folder = context.output_dir
            node = self.services.state_store.header.node
            self.warn(
                context,
                f"{node} lacks the folder {folder}, so the job runs in its output folder there.",
                in_log=False,
            )
            return
        # No node has the folder. An image often holds all that its job needs, so the scheduler lets it run.
        self.warn(
            context,
            f"{self.services.state_store.header.node} cannot mount the folder {folder} ({problem}), so the "
            "container runs without it. If the job needs files from there, ship them with `--code .`",
            in_log=False,
        )


def _needed_folder(context: RankContext) -> str | None:
    """The folder on the node, not made by Rota, that the rank runs in."""
    workspace, runtime, workdir = (
        context.start.workspace,
        context.start.shape.runtime,
        context.start.launch.workdir,
    )
    if workdir in workspace.shipped_paths:
        return None
    if workdir and os.path.isabs(workdir):
        return workdir if runtime == "process" else None  # otherwise it is a path in the container
    if runtime == "container" or workspace.code or workspace.sync or not workspace.folder:
        return None
    # `setup` runs in the submitter's folder, and may be what creates the job's own.
    return workspace.folder if context.start.launch.setup else context.workdir_under(workspace.folder)
