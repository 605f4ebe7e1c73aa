"""Say which of the journal's records count, by the readers' own rule, for a reader that starts in the middle."""

from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from rota.projections.journal import Acceptor, DamagedJournal
from rota.schemas.base import codec


class Header(Struct):
    """What a journal record says of itself."""

    type: str
    epoch: int = -1
    sequence: int = 0
    last: bool = True
    text: str | None = None


class Verdict(NamedTuple):
    """A record's status, and the reason for it."""

    status: str
    note: str = ""


_read_header = codec.decoder(Header)


def header_of(value: bytes) -> Header | None:
    with suppress(codec.Malformed):
        if (header := _read_header(value)).type in ("claim.v1", "batch.v1", "batch_part.v1"):
            return header
    return None


class Fencing:
    """Judges records in order.

    The rule needs the latest claim, which may be millions of records back. Until it meets one, this relies on how
    leaders write: a leader sends a batch only after its last was accepted. So a batch that is directly followed by the
    next of its epoch counted, and the rule can go on from there.
    """

    def __init__(self) -> None:
        self._acceptor: Acceptor | None = None
        self._before: Header | None = None

    def judge(self, offset: int, value: bytes, header: Header | None) -> Verdict:
        if (acceptor := self._acceptor or self._begin(offset, header)) is None:
            return Verdict("unknown", "too little before it was read to tell whether it counts")
        ignored, sequence = acceptor.ignored, acceptor.sequence
        try:
            acceptor.read_stored(offset, value)
        except DamagedJournal as error:
            self._acceptor = None
            return Verdict("malformed", str(error))
        self._acceptor = acceptor
        if acceptor.ignored == ignored:
            return Verdict("ok")
        if header is None or header.type == "claim.v1":
            return Verdict("malformed", "it is not one of Rota's records, and readers skip it")
        if header.epoch != acceptor.epoch:
            latest = (
                f"the latest claim is {acceptor.epoch}" if acceptor.epoch >= 0 else "no claim precedes it"
            )
            return Verdict("fenced", f"its epoch is {header.epoch}, and {latest}")
        if header.sequence <= sequence:
            return Verdict("repeated", f"record {header.sequence} of this epoch was accepted before")
        return Verdict("fenced", f"record {sequence + 1} of this epoch is missing, which voids the rest")

    def _begin(self, offset: int, header: Header | None) -> Acceptor | None:
        before, self._before = self._before, header
        if offset == 0 or (header and header.type == "claim.v1"):
            return Acceptor(offset)
        if (
            before
            and header
            and before.last
            and (before.epoch, before.sequence + 1) == (header.epoch, header.sequence)
        ):
            return Acceptor(offset, before.epoch, before.sequence)
        return None
