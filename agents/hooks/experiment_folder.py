"""Make sure that `$ROTA_EXPERIMENT_DIR` is this experiment's, once for each experiment and node.

After a restore from a backup, ids are reused, so the folder may belong to an earlier experiment with the same id.
"""

from contextlib import suppress

from rota.agents.errors import StartError
from rota.agents.files.leases import experiment_lease
from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext


class ExperimentFolderHook(Hook):
    """Claims the experiment's folder of outputs before its first rank on this node."""

    def needs_prestart(self, context: RankContext) -> bool:
        """A claim on the agent's own disk is made here, since a thread would cost more than the claim."""
        outputs, settings = self.services.outputs, self.services.settings
        is_own_disk = not (settings.outputs or settings.run_as or context.start.workspace.outputs)
        if is_own_disk and not outputs.is_claimed(context):
            lease = self.services.workspaces.leases.shared(experiment_lease(context.experiment), 0)
            with lease as is_held, suppress(OSError):  # on a failure, `prestart` tries again and reports it
                if is_held:
                    outputs.claim(context)
        return not outputs.is_claimed(context)

    def prestart(self, context: RankContext) -> None:
        try:
            self.services.outputs.claim(context)
        except OSError as error:
            raise StartError(
                f"cannot make the output folder {context.output_dir!r}: {error.strerror}"
            ) from None
