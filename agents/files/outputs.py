"""The node's experiment folders, which hooks and file operations share."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

from rota.agents.files.folders import ExperimentFolder
from rota.agents.owner import Owner, acting_as
from rota.agents.runtimes.context import RankContext
from rota.config.agent import AgentSettings
from rota.fs.permissions import PRIVATE

MAX_REMEMBERED = 1024

T = TypeVar("T")


class PerExperiment(Generic[T]):
    """Remembers work that is done once for an experiment. Beyond `MAX_REMEMBERED`, the oldest entry is dropped."""

    def __init__(self) -> None:
        self._entries: OrderedDict[tuple[str, Hashable], T] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, experiment: str, key: Hashable = None) -> T | None:
        return self._entries.get((experiment, key))

    def put(self, experiment: str, key: Hashable, value: T) -> T:
        """Returns the value that is now remembered, which is an earlier one if there was any."""
        with self._lock:
            value = self._entries.setdefault((experiment, key), value)
            if len(self._entries) > MAX_REMEMBERED:
                self._entries.popitem(last=False)
            return value

    def forget(self, experiment: str) -> None:
        with self._lock:
            for key in [key for key in self._entries if key[0] == experiment]:
                del self._entries[key]


class Outputs:
    """Finds, claims and removes experiments' folders of outputs."""

    def __init__(self, settings: AgentSettings) -> None:
        self._settings = settings
        self._claimed: PerExperiment[bool] = PerExperiment()
        self.on_forget: list[Callable[[str], None]] = [self._claimed.forget]
        """Called with an experiment some of whose files are being deleted, so that no hook counts on them."""

    def forget(self, experiment: int) -> None:
        for forget in self.on_forget:
            forget(str(experiment))

    def folder(self, experiment: int, outputs: str | None, submitted_at: float | None) -> ExperimentFolder:
        return ExperimentFolder(Path(outputs or self._settings.outputs_folder), experiment, submitted_at)

    def folder_of(self, context: RankContext) -> ExperimentFolder:
        return self.folder(int(context.experiment), context.outputs, context.start.workspace.submitted_at)

    def is_claimed(self, context: RankContext) -> bool:
        return bool(self._claimed.get(context.experiment))

    def claim(self, context: RankContext) -> None:
        """Make `$ROTA_EXPERIMENT_DIR` this experiment's, moving aside that of another with the same id. Blocks."""
        folder, owner = self.folder_of(context), context.account.owner
        is_agents_folder = context.start.workspace.outputs is None
        with acting_as(owner):
            folder.register(self._settings.node_name)
            try:
                with folder.locked("name"):
                    folder.claim_path()
                is_claimed = True
            except PermissionError:
                if not (owner and is_agents_folder):  # a user's own path is never touched as root
                    raise
                is_claimed = False
        if not is_claimed:  # the folder in the way is another account's, so the agent moves it
            folder.claim_path()
        if self._settings.run_as and is_agents_folder and self._settings.outputs is None:
            with acting_as(owner):  # the folder above is open to every account
                for private in (folder.path, folder.records):
                    private.mkdir(PRIVATE, exist_ok=True)
                    private.chmod(PRIVATE)
        self._claimed.put(context.experiment, None, True)

    def remove(self, experiment: int, folder: ExperimentFolder, owner: Owner | None) -> None:
        self.forget(experiment)
        with acting_as(owner):
            folder.remove()
