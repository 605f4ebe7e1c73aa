"""Each rank's usage totals on disk, so that they continue after a restart of the agent."""

import logging
import os
from pathlib import Path

from msgspec import Struct

from rota.agents.samplers.watch import Totals
from rota.fs.permissions import open_private
from rota.schemas.base import codec

log = logging.getLogger(__name__)


class _Saved(Struct, tag="totals.v1"):
    ranks: dict[str, Totals]


class Checkpoint:
    """The file of usage totals.

    Only statistics depend on it, so it is not synced, and I/O errors are only logged.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._written = b""
        self._saved: dict[str, Totals] = {}
        try:
            self._saved = codec.decode(path.read_bytes(), _Saved).ranks
        except FileNotFoundError:
            pass
        except (OSError, codec.Malformed) as error:
            log.warning("Usage totals start again from now, because %s cannot be read: %s", path, error)

    def pop(self, key: str) -> Totals:
        return self._saved.pop(key, None) or Totals()

    def save(self, ranks: dict[str, Totals]) -> None:
        data = codec.encode(_Saved(ranks))
        if data == self._written:
            return
        draft = self._path.with_suffix(".new")
        try:
            with open(draft, "wb", opener=open_private) as file:
                file.write(data)
            os.replace(draft, self._path)
        except OSError as error:
            log.debug("Usage totals were not saved: %s", error)
        else:
            self._written = data
