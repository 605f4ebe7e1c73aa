"""Jobs' output on `rota.logs`, keyed by the job's reference."""

import base64

from msgspec import Struct

MAX_CHUNK_BYTES = 64 * 1024
"""The most output in one chunk. It fits a Kafka record even if every byte is escaped in JSON."""


class Chunk(Struct, tag="log.v1", omit_defaults=True, gc=False):
    """Bytes of one rank's output. Chunks may repeat or overlap; the offsets say where each belongs."""

    timeline: str
    job: str
    attempt: int
    rank: int
    offset: int
    text: str | None = None
    base64: str | None = None

    @classmethod
    def of(cls, timeline: str, job: str, attempt: int, rank: int, offset: int, data: bytes) -> "Chunk":
        try:
            return cls(timeline, job, attempt, rank, offset, text=data.decode())
        except UnicodeDecodeError:
            return cls(timeline, job, attempt, rank, offset, base64=base64.b64encode(data).decode())

    @property
    def data(self) -> bytes:
        return self.text.encode() if self.text is not None else base64.b64decode(self.base64 or "")
