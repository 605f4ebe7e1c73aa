"""The output that a shim keeps, so that a client can resume where its connection broke."""

from collections import deque
from typing import NamedTuple

from rota.schemas.http.tunnel_frames import Kind

_SMALL_BYTES = 4096


class Chunk(NamedTuple):
    """Consecutive bytes of stdout or stderr, and the offset of the first."""

    offset: int
    stream: Kind
    data: bytes


class OutputBuffer:
    """The unacknowledged output, and `history_bytes` before it. It is not thread-safe."""

    def __init__(self, start: int, history_bytes: int) -> None:
        self.acknowledged = self.end = start
        self._history_bytes = history_bytes
        self._chunks: deque[Chunk] = deque()

    def append(self, stream: Kind, data: bytes) -> None:
        last = self._chunks[-1] if self._chunks else None
        if last and last.stream == stream and len(last.data) + len(data) <= _SMALL_BYTES:
            self._chunks[-1] = last._replace(data=last.data + data)
        elif data:
            self._chunks.append(Chunk(self.end, stream, data))
        self.end += len(data)

    def acknowledge(self, offset: int) -> None:
        self.acknowledged = max(self.acknowledged, min(offset, self.end))
        keep_from = self.acknowledged - self._history_bytes
        while self._chunks and self._chunks[0].offset + len(self._chunks[0].data) <= keep_from:
            self._chunks.popleft()

    def since(self, offset: int) -> list[Chunk]:
        """The output from `offset` on, or from the oldest that is kept."""
        found = []
        for chunk in reversed(self._chunks):
            if chunk.offset + len(chunk.data) <= offset:
                break
            skipped = max(0, offset - chunk.offset)
            found.append(Chunk(chunk.offset + skipped, chunk.stream, chunk.data[skipped:]))
        return found[::-1]
