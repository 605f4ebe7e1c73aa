"""The running hash over the journal's facts, from which seals are taken.

It covers each accepted fact's bytes as they were stored, and nothing else. A decoded fact would not do: a later release
encodes it with other fields. Nor would the records: a restore cuts the facts into other batches, under another epoch.
"""

import hashlib
from collections.abc import Iterable

from rota.schemas.base.seals import HASH_CHARACTERS, Seal


class RunningHash:
    """Hashes facts in order, and keeps the seal of each position in `wanted` as it passes."""

    def __init__(self, wanted: Iterable[int] = ()) -> None:
        self.position = 0
        self.seals: dict[int, Seal] = {}
        self._wanted = sorted({position for position in wanted if position > 0}, reverse=True)
        self._hash = hashlib.sha256()

    def add(self, lines: bytes, count: int) -> None:
        """Hash the next `count` facts, each of which is one line."""
        end, start = self.position + count, 0
        while self._wanted and self._wanted[-1] <= end:
            stop, wanted = start, self._wanted.pop()
            for _ in range(wanted - self.position):
                stop = lines.index(b"\n", stop) + 1
            self._hash.update(lines[start:stop])
            self.position, start = wanted, stop
            self.seals[wanted] = self.seal()
        self._hash.update(lines[start:])
        self.position = end

    def seal(self) -> Seal:
        return Seal(self.position, self._hash.hexdigest()[:HASH_CHARACTERS])
