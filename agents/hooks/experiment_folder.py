"""Make sure that `$ROTA_EXPERIMENT_DIR` is this experiment's, once for each experiment and node.

After a restore from a backup, ids are reused, so the folder may belong to an earlier experiment with the same id.
"""

from rota.agents.errors import StartError
from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext


class ExperimentFolderHook(Hook):
    """Claims the experiment's folder of outputs before its first rank on this node."""

    def needs_prestart(self, context: RankContext) -> bool:
        return not self.services.outputs.is_claimed(context)

    def prestart(self, context: RankContext) -> None:
        try:
            self.services.outputs.claim(context)
        except OSError as error:
            raise StartError(
                f"cannot make the output folder {context.output_dir!r}: {error.strerror}"
            ) from None
