"""After a rank has failed, find out whether the node is to blame."""

import errno
import os
import subprocess
import tempfile

from rota.agents.errors import DISK_IS_FULL, StartError
from rota.agents.hooks.base import Hook
from rota.agents.runtimes.context import RankContext
from rota.schemas.messages.reports import SelfTest

SELF_TEST_SECONDS = 10.0
_FULL_DISK_TEXTS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), DISK_IS_FULL)


class FaultsHook(Hook):
    """Reads the GPUs afresh, as a fault ends a job before the next sample; or tests the node."""

    def needs_poststop(self, context: RankContext) -> bool:
        return context.rank_state.reason == "start_error" or (
            bool(context.start.gpus) and not context.rank_state.has_succeeded
        )

    def poststop(self, context: RankContext) -> None:
        gpus, rank_state = self.services.sampler.gpus, context.rank_state
        if context.start.gpus:
            gpus.sample()
        faulty = (gpu for gpu in gpus.offered() if gpu.index in context.start.gpus and gpu.fault)
        if gpu := next(faulty, None):
            rank_state.gpu_fault = f"{gpu.label} failed: {gpu.fault}"
        elif rank_state.reason == "start_error":
            # The disk may have room again by now, so a test would pass and the failure count against the node.
            was_full = any(text in rank_state.message for text in _FULL_DISK_TEXTS)
            rank_state.self_test = "disk_full" if was_full else self._self_test(context)

    def _self_test(self, context: RankContext) -> SelfTest:
        """Do what every start needs, with nothing that the job chose."""
        try:
            for folder in (self.services.settings.outputs_folder, self.services.folder.notes):
                with (
                    tempfile.TemporaryDirectory(prefix=".rota-test-", dir=folder) as made,
                    open(f"{made}/file", "wb") as file,
                ):
                    file.write(b"test")
            subprocess.run(
                ["/bin/sh", "-c", ":"], check=True, timeout=SELF_TEST_SECONDS, stdin=subprocess.DEVNULL
            )
            self.services.runtimes[context.start.shape.runtime].self_test(context)
        except OSError as error:
            return "disk_full" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "failed"
        except (subprocess.SubprocessError, StartError):
            return "failed"
        return "passed" if self.services.state_store.has_disk_space() else "disk_full"
