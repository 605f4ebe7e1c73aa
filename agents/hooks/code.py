"""Unpack the experiment's shipped code, once on each node."""

from rota.agents.hooks.base import Hook, file_owner
from rota.agents.runtimes.context import Site


class CodeHook(Hook):
    def needs_prestart(self, site: Site) -> bool:
        """Synced folders are linked into the code's folder, so they need one even if no code was shipped."""
        return bool(site.start.workspace.code or site.start.workspace.sync)

    def prestart(self, site: Site) -> None:
        site.course.folder = str(self.services.workspaces.unpack_code(site.start, file_owner(site)))
        site.mounts.append(site.course.folder)
