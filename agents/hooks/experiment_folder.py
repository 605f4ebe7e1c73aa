"""Make sure that `$ROTA_EXPERIMENT_DIR` is this experiment's, once for each experiment and node.

After a restore from a backup, ids are given out again, and the folder may be that of the other history.
"""

from rota.agents.errors import StartError
from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import Site


class ExperimentFolderHook(Hook):
    def needs_prestart(self, site: Site) -> bool:
        return not self.services.outputs.is_claimed(site)

    def prestart(self, site: Site) -> None:
        try:
            self.services.outputs.claim(site)
        except OSError as error:
            raise StartError(f"cannot make the output folder {site.output_dir!r}: {error.strerror}") from None
