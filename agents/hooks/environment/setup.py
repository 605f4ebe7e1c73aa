"""Run the job's `setup` command, once for each experiment and node."""

import hashlib
import os
from functools import partial

from rota.agents.hooks.environment.shared_step import SharedStep
from rota.agents.runtimes.context import RankContext
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.schemas.base import codec


class SetupHook(SharedStep):
    """Runs `setup` for the first of an experiment's ranks on this node, while the others wait."""

    def needs_prestart(self, context: RankContext) -> bool:
        return context.start.launch.setup is not None

    def prestart(self, context: RankContext) -> None:
        start = context.start
        launch, venv = start.launch, context.rank_state.variables.get("VIRTUAL_ENV")
        # `setup` runs again after the environment is rebuilt, since that removes what it installed there.
        built_at = os.lstat(f"{venv}/pyvenv.cfg").st_mtime if venv else None
        described = [
            start.workspace.submitted_at,
            launch.setup,
            _workdir(context),
            launch.image,
            venv,
            built_at,
        ]
        name = f"{context.experiment}-setup-{hashlib.sha256(codec.encode(described)).hexdigest()[:16]}.done"
        record = self.services.workspaces.root / "code" / name  # where `rota rm` removes it
        make_folder(record.parent, TRAVERSABLE)
        self.once(
            context, record, "running `setup`", record.exists, partial(self._run, context, launch.setup or "")
        )

    def _run(self, context: RankContext, command: str | list[str]) -> None:
        if context.start.shape.runtime == "process":
            self.run(context, command, _workdir(context))
            return
        # `setup` gets a container of its own, so that the first job starts from the same image as all later ones.
        runtime = self.services.runtimes[context.start.shape.runtime]
        try:
            runtime.prepare(context, lambda line: self.tell(context, line))
            self.run(context, command, _workdir(context))
        finally:
            runtime.release(context)
            context.rank_state.container = None


def _workdir(context: RankContext) -> str | None:
    """Where `setup` runs: None for the experiment's folder, or the job's absolute `workdir` if it has no code."""
    workdir = context.start.launch.workdir
    return workdir if workdir and os.path.isabs(workdir) and not context.rank_state.folder else None
