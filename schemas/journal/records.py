"""The records of the Kafka topic `rota.journal`. Readers drop a deposed leader's: see `rota.projections.journal`."""

from msgspec import Struct

from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact
from rota.schemas.messages import parts


class Claim(Struct, tag="claim.v1", omit_defaults=True):
    """A processor announces that it is now the leader. The record's offset is that leader's epoch."""

    leader: str
    at: float
    metrics_url: str | None = None
    tick_key: str | None = None
    """The secret that signs this leader's ticks. Nodes can write to their topic, but cannot read the journal."""


class Batch(Struct, tag="batch.v1"):
    """Facts that take effect together, written by the leader of `epoch`."""

    epoch: int
    sequence: int
    """Numbers the epoch's records from 1, each `BatchPart` included, so that readers notice a gap or a repeat."""
    facts: list[Fact]


class BatchPart(Struct, tag="batch_part.v1"):
    """A piece of the JSON list of facts of a batch too large for one record. The batch takes effect at the last."""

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
    return _in_parts(epoch, sequence, codec.encode(facts))


def pack_stored(epoch: int, sequence: int, facts: list[bytes]) -> list[bytes]:
    """Like `pack`, for facts that are already encoded. Their bytes stay as they are, so that seals still hold."""
    listed = b"[%s]" % b",".join(facts)
    data = b"%s%s}" % (codec.encode(Batch(epoch, sequence, [])).removesuffix(b"[]}"), listed)
    return [data] if len(data) <= parts.MAX_RECORD_BYTES else _in_parts(epoch, sequence, listed)


def _in_parts(epoch: int, sequence: int, listed: bytes) -> list[bytes]:
    texts = parts.split(listed)
    return [
        codec.encode(BatchPart(epoch, sequence + index, index == len(texts) - 1, text))
        for index, text in enumerate(texts)
    ]
