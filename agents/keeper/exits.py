"""The exits that the agent has not yet taken over, kept on disk for the next keeper."""

import contextlib
import os

from rota.agents.keeper import wire
from rota.agents.keeper.wire import Exited

MAX_FILE_BYTES = 256 * 1024


class Exits:
    def __init__(self, folder: str) -> None:
        self.by_rank_id: dict[int, Exited] = {}
        self._path = f"{folder}/exits.v{wire.VERSION}"
        self._file = os.open(self._path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        with open(self._path, "rb") as lines, contextlib.suppress(ValueError):  # a line cut short
            for line in lines:
                exited = wire.decode(line)
                self.by_rank_id[exited.rank_id] = exited
        self._added_bytes = 0
        self._whole = False
        self.rewrite()

    @property
    def safe(self) -> bool:
        """Whether the keeper could go without losing an exit."""
        return self._whole or not self.by_rank_id

    def add(self, exited: Exited, line: bytes) -> None:
        self.by_rank_id[exited.rank_id] = exited
        self._added_bytes += len(line)
        if self._added_bytes > MAX_FILE_BYTES or not self._whole:
            self.rewrite()
            return
        try:
            self._whole = os.write(self._file, line) == len(line)
        except OSError:
            self._whole = False

    def rewrite(self) -> None:
        self._whole = False
        with contextlib.suppress(OSError):  # a full disk: memory has them, and the keeper stays
            with open(f"{self._path}.new", "wb") as fresh:
                fresh.writelines(map(wire.encode, self.by_rank_id.values()))
            os.replace(fresh.name, self._path)
            stale, self._file = self._file, os.open(self._path, os.O_WRONLY | os.O_APPEND)
            os.close(stale)
            self._added_bytes = 0
            self._whole = True
