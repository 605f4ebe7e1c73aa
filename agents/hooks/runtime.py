"""Create and remove what the rank's runtime needs: a container, or a cgroup."""

import os
from functools import partial
from pathlib import Path

from rota.agents.hooks.base import Hook, file_owner
from rota.agents.runtimes.base import Runtime
from rota.agents.runtimes.context import RankContext


class RuntimeHook(Hook):
    """Prepares the rank's runtime and its metrics file, and releases the runtime afterwards."""

    def needs_prestart(self, context: RankContext) -> bool:
        return bool(self.services.settings.run_as) or self._runtime(context).is_slow(context)

    def prestart(self, context: RankContext) -> None:
        if owner := file_owner(context):
            # The job's account may not create files in the metrics folder, so the agent creates this one for it.
            Path(context.metrics_file).touch(0o600)
            os.chown(context.metrics_file, owner.uid, owner.gid)
        if self._runtime(context).is_slow(context):
            self._runtime(context).prepare(context, partial(self.tell, context))

    def needs_poststop(self, context: RankContext) -> bool:
        return self._runtime(context).is_slow(context)

    def poststop(self, context: RankContext) -> None:
        """If this fails, the agent's next check of Docker's containers removes what is left."""
        self._runtime(context).release(context)

    def _runtime(self, context: RankContext) -> Runtime:
        return self.services.runtimes[context.start.shape.runtime]
