"""Run the job's `setup` command, once for each experiment and node."""

import hashlib
import os
from functools import partial

from rota.agents.hooks.environment.shared_step import SharedStep
from rota.agents.runtimes.context import Site
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.schemas.base import codec


class SetupHook(SharedStep):
    def needs_prestart(self, site: Site) -> bool:
        return site.start.launch.setup is not None

    def prestart(self, site: Site) -> None:
        start = site.start
        launch, venv = start.launch, site.course.variables.get("VIRTUAL_ENV")
        # What it installed into an environment is gone if that has been built again since.
        built_at = os.lstat(f"{venv}/pyvenv.cfg").st_mtime if venv else None
        described = [start.workspace.submitted_at, launch.setup, _workdir(site), launch.image, venv, built_at]
        name = f"{site.experiment}-setup-{hashlib.sha256(codec.encode(described)).hexdigest()[:16]}.done"
        record = self.services.workspaces.root / "code" / name  # where `rota rm` removes it
        make_folder(record.parent, TRAVERSABLE)
        self.once(
            site, record, "running `setup`", record.exists, partial(self._run, site, launch.setup or "")
        )

    def _run(self, site: Site, command: str | list[str]) -> None:
        if site.start.shape.runtime == "process":
            self.run(site, command, _workdir(site))
            return
        # In a container of its own, so that the first job starts from the same image as all later ones.
        runtime = self.services.runtimes[site.start.shape.runtime]
        try:
            runtime.prepare(site)
            self.run(site, command, _workdir(site))
        finally:
            runtime.release(site)
            site.course.container = None


def _workdir(site: Site) -> str | None:
    """None for the experiment's own folder. A job with an absolute `workdir` and no code may not have that."""
    workdir = site.start.launch.workdir
    return workdir if workdir and os.path.isabs(workdir) and not site.course.folder else None
