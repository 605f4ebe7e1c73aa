"""The task exits that the agent has not yet acknowledged, kept on disk so that they outlive this keeper."""

import contextlib
import os

from rota.agents.keeper import wire
from rota.agents.keeper.wire import Exited

MAX_FILE_BYTES = 256 * 1024


class Exits:
    """Unacknowledged exits by rank id, backed by an append-only file that is compacted as it grows."""

    def __init__(self, folder: str) -> None:
        self.by_rank_id: dict[int, Exited] = {}
        self._path = f"{folder}/exits.v{wire.VERSION}"
        self._file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        # The last line may be truncated.
        with open(self._path, "rb") as lines, contextlib.suppress(ValueError):
            for line in lines:
                exited = wire.decode(line)
                self.by_rank_id[exited.rank_id] = exited
        self._added_bytes = 0
        self._file_is_complete = False
        self.rewrite()

    @property
    def safe(self) -> bool:
        """Whether every exit is on disk, so that the keeper can exit without losing one."""
        return self._file_is_complete or not self.by_rank_id

    def add(self, exited: Exited, line: bytes) -> None:
        self.by_rank_id[exited.rank_id] = exited
        self._added_bytes += len(line)
        if self._added_bytes > MAX_FILE_BYTES or not self._file_is_complete:
            self.rewrite()
            return
        try:
            self._file_is_complete = os.write(self._file, line) == len(line)
        except OSError:
            self._file_is_complete = False

    def rewrite(self) -> None:
        self._file_is_complete = False
        # On a full disk the exits stay in memory, and the keeper does not exit.
        with contextlib.suppress(OSError):
            with open(f"{self._path}.new", "wb") as fresh:
                fresh.writelines(map(wire.encode, self.by_rank_id.values()))
            os.replace(fresh.name, self._path)
            stale, self._file = self._file, os.open(self._path, os.O_WRONLY | os.O_APPEND)
            os.close(stale)
            self._added_bytes = 0
            self._file_is_complete = True
