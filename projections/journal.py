"""Which journal records count. Every reader uses this, so all agree without talking to each other."""

from typing import cast

from msgspec import Struct

from rota.schemas.base import codec
from rota.schemas.base.errors import FAILED, ReportableError
from rota.schemas.journal.facts import Fact
from rota.schemas.journal.records import Batch, Claim, Record

_decode_record = codec.decoder(cast(type[Record], Record))
_decode_facts = codec.decoder(list[Fact])


class DamagedJournal(ReportableError):
    """History cannot be read whole. A reader stops: skipping would give it a past of its own."""

    exit_status = FAILED


class Acceptor(Struct):
    """A reader's place in the journal. It can be stored with whatever was built from it."""

    offset: int = 0
    """Of the next record."""
    epoch: int = -1
    sequence: int = 0
    void: bool = False
    """A gap was seen, so the rest of this epoch does not count."""
    claim: Claim | None = None
    parts: list[str] = []
    ignored: int = 0
    """Records that were repeated, fenced off or not Rota's."""

    def read(self, offset: int, value: bytes | None) -> list[Fact]:
        """The facts that this record makes true."""
        if offset < self.offset:
            return []
        if offset > self.offset:
            raise DamagedJournal(
                f"The journal's records {self.offset} to {offset - 1} are missing: restore it from a backup."
            )
        facts = self._accept(self._decode(value))
        self.offset += 1
        return facts

    def skip_own(self, count: int) -> None:
        """Step over a writer's own next records, which Kafka put directly after the last accepted one."""
        self.offset += count
        self.sequence += count

    def _decode(self, value: bytes | None) -> Record | None:
        """None for a stray record. One that says it is Rota's and cannot be read stops the reader."""
        try:
            return _decode_record(value or b"")
        except codec.Malformed as error:
            if value and value.startswith((b'{"type":"batch', b'{"type":"claim')):
                raise self._unreadable(error) from None
            return None

    def _accept(self, record: Record | None) -> list[Fact]:
        if isinstance(record, Claim):
            self.epoch, self.sequence, self.void, self.claim, self.parts = self.offset, 0, False, record, []
            return []
        if record is not None and record.epoch == self.epoch and record.sequence > self.sequence + 1:
            self.void = True
        if record is None or self.void or record.epoch != self.epoch or record.sequence <= self.sequence:
            self.ignored += 1
            return []
        self.sequence += 1
        if isinstance(record, Batch):
            return record.facts
        self.parts.append(record.text)
        if not record.last:
            return []
        text, self.parts = "".join(self.parts), []
        try:
            return _decode_facts(text)
        except codec.Malformed as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> DamagedJournal:
        return DamagedJournal(
            f"The journal's record {self.offset} is damaged or from a newer release ({error}): "
            "upgrade Rota, or restore a backup."
        )
