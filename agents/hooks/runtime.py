"""Create and remove what the rank's runtime needs: a container, or a cgroup."""

import os
from pathlib import Path

from rota.agents.hooks.base import Hook, file_owner
from rota.agents.runtimes.base import Runtime
from rota.agents.runtimes.context import Site


class RuntimeHook(Hook):
    def needs_prestart(self, site: Site) -> bool:
        return bool(self.services.settings.run_as) or self._runtime(site).is_slow(site)

    def prestart(self, site: Site) -> None:
        if owner := file_owner(site):  # who may not create files in the folder for metrics
            Path(site.metrics_file).touch(0o600)
            os.chown(site.metrics_file, owner.uid, owner.gid)
        if self._runtime(site).is_slow(site):
            self._runtime(site).prepare(site)

    def needs_poststop(self, site: Site) -> bool:
        return self._runtime(site).is_slow(site)

    def poststop(self, site: Site) -> None:
        """If this fails, the next survey of Docker's containers removes what is left."""
        self._runtime(site).release(site)

    def _runtime(self, site: Site) -> Runtime:
        return self.services.runtimes[site.start.shape.runtime]
