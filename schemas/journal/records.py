"""The records of `rota.journal`. `rota.projections.journal` says which of them count."""

from msgspec import Struct

from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact
from rota.schemas.messages import parts


class Claim(Struct, tag="claim.v1", omit_defaults=True):
    """A new leader. The record's offset is its epoch."""

    leader: str
    at: float
    metrics_url: str | None = None


class Batch(Struct, tag="batch.v1"):
    epoch: int
    sequence: int
    """Counts the epoch's records, parts too, from 1."""
    facts: list[Fact]


class BatchPart(Struct, tag="batch_part.v1"):
    """A piece of the JSON list of a batch's facts. The batch takes effect at the last piece."""

    epoch: int
    sequence: int
    last: bool
    text: str


Record = Claim | Batch | BatchPart


def pack(epoch: int, sequence: int, facts: list[Fact]) -> list[bytes]:
    """The records that carry one batch, numbered from `sequence` on."""
    data = codec.encode(Batch(epoch, sequence, facts))
    if len(data) <= parts.MAX_RECORD_BYTES:
        return [data]
    texts = parts.split(codec.encode(facts))
    return [
        codec.encode(BatchPart(epoch, sequence + index, index == len(texts) - 1, text))
        for index, text in enumerate(texts)
    ]
