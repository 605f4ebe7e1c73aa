"""Update the project's synced folders before a rank starts, and publish its changes when it succeeds."""

from pathlib import Path

from rota.agents.errors import StartError
from rota.agents.files.gateway_client import FilesError
from rota.agents.hooks.base import Hook, file_owner, has_succeeded
from rota.agents.runtimes.context import Site


class SyncHook(Hook):
    def needs_prestart(self, site: Site) -> bool:
        return site.start.workspace.sync is not None

    def prestart(self, site: Site) -> None:
        spec, code = site.start.workspace.sync, site.course.folder
        if spec and code:
            copy = self.services.workspaces.link_synced(site.start, spec, Path(code), file_owner(site))
            site.mounts.append(str(copy))

    def needs_poststop(self, site: Site) -> bool:
        return site.start.workspace.sync is not None and has_succeeded(site)

    def poststop(self, site: Site) -> None:
        try:
            self.services.workspaces.publish(site.start, site.account.owner)
        except (FilesError, StartError, OSError) as error:
            raise StartError(f"its synced folders were not published: {error}") from None
