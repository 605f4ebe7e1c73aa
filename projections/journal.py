"""Fencing: the rule for which journal records count. Every reader applies it, so all agree without coordination.

A leader begins by appending a claim, whose offset is its epoch. Its batches carry that epoch and consecutive sequence
numbers. A batch counts only under the latest claim and in sequence, so a deposed leader's writes and duplicates are
ignored. A gap in the sequence voids the rest of the epoch.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar, cast

import msgspec
from msgspec import Raw, Struct

from rota.schemas.base import codec
from rota.schemas.base.errors import FAILED, ReportableError
from rota.schemas.journal.facts import Fact
from rota.schemas.journal.records import BatchPart, Claim, Record

T = TypeVar("T")

RUN_BYTES = 1 << 15
"""Facts are decoded about this many bytes at a time, so that they are used while still in the CPU's cache."""


class _StoredBatch(Struct, tag="batch.v1"):
    """A `Batch` whose facts are left as bytes."""

    epoch: int
    sequence: int
    facts: list[Raw]


_StoredRecord = Claim | _StoredBatch | BatchPart

_decode_record = codec.decoder(cast(type[Record], Record))
_decode_facts = codec.decoder(list[Fact])
_split_record = codec.decoder(cast(type[_StoredRecord], _StoredRecord))
_split_facts = codec.decoder(list[Raw])
_decode_lines = msgspec.json.Decoder(Fact).decode_lines


class StoredFacts(NamedTuple):
    """Consecutive facts, byte for byte as the journal holds them, each followed by a newline.

    Seals and backups are made of these, since decoding a fact and encoding it again may change its bytes.
    """

    lines: bytes
    number: int

    def decode(self) -> list[Fact]:
        """Raises `codec.Malformed`."""
        try:
            facts: list[Fact] = _decode_lines(self.lines)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise codec.Malformed(str(error)) from None
        if len(facts) != self.number:
            raise codec.Malformed("a line does not hold exactly one fact")
        return facts


def in_runs(stored: Iterable[StoredFacts]) -> Iterator[StoredFacts]:
    """Join small batches, since each costs a reader as much as a few facts do. What precedes damage is yielded too."""
    run: list[bytes] = []
    size = number = 0
    try:
        for lines, count in stored:
            run.append(lines)
            size, number = size + len(lines), number + count
            if size >= RUN_BYTES:
                yield StoredFacts(b"".join(run), number)
                run, size, number = [], 0, 0
    except DamagedJournal:
        yield StoredFacts(b"".join(run), number)
        raise
    yield StoredFacts(b"".join(run), number)


class DamagedJournal(ReportableError):
    """Part of the journal is missing or unreadable. The reader must stop: skipping would make its state diverge."""

    exit_status = FAILED


class Acceptor(Struct):
    """Applies the fencing rule to records in order. It is serialisable, to be stored with what was built from them."""

    offset: int = 0
    """The offset of the next record."""
    epoch: int = -1
    sequence: int = 0
    void: bool = False
    """Whether a sequence number was skipped, so that the rest of this epoch does not count."""
    claim: Claim | None = None
    parts: list[str] = []
    ignored: int = 0
    """How many records were duplicates, fenced, or not Rota's."""

    def read(self, offset: int, value: bytes | None) -> list[Fact]:
        """The facts that this record commits. Empty for a claim, an ignored record, or a split batch's early parts."""
        if not self._is_next(offset):
            return []
        facts = self._accept(self._decode(value, _decode_record), _decode_facts)
        self.offset += 1
        return facts

    def read_stored(self, offset: int, value: bytes | None) -> StoredFacts:
        """Like `read`, but the facts are not decoded."""
        if not self._is_next(offset):
            return StoredFacts(b"", 0)
        ignored = self.ignored
        facts = self._accept(self._decode(value, _split_record), _split_facts)
        if self.ignored > ignored:
            self._decode(
                value, _decode_record
            )  # if it is damaged, it stops other readers even though it is fenced
        self.offset += 1
        lines = b"\n".join([*facts, b""])
        # Rota writes no white space, but JSON allows it. One search of a whole batch is faster than counting.
        is_plain = value and value.startswith(b'{"type":"batch.v1"') and b"\n" not in value
        if not is_plain and lines.count(b"\n") > len(facts):
            lines = b"".join(bytes(fact).replace(b"\n", b" ") + b"\n" for fact in facts)
        return StoredFacts(lines, len(facts))

    def skip_own(self, count: int) -> None:
        """Step over a writer's own next records, which Kafka put directly after the last accepted one."""
        self.offset += count
        self.sequence += count

    def _is_next(self, offset: int) -> bool:
        if offset > self.offset:
            raise DamagedJournal(
                f"The journal's records {self.offset} to {offset - 1} are missing: restore it from a backup."
            )
        return offset == self.offset

    def _decode(self, value: bytes | None, decode: Callable[[bytes], T]) -> T | None:
        """Decode a record, or return None for a foreign one. A damaged record of Rota's raises DamagedJournal."""
        try:
            return decode(value or b"")
        except codec.Malformed as error:
            if value and value.startswith((b'{"type":"batch', b'{"type":"claim')):
                raise self._unreadable(error) from None
            return None

    def _accept(
        self, record: Record | _StoredRecord | None, decode_joined: Callable[[str], list[T]]
    ) -> list[T]:
        if isinstance(record, Claim):
            self.epoch, self.sequence, self.void, self.claim, self.parts = self.offset, 0, False, record, []
            return []
        if record is not None and record.epoch == self.epoch and record.sequence > self.sequence + 1:
            self.void = True
        if record is None or self.void or record.epoch != self.epoch or record.sequence <= self.sequence:
            self.ignored += 1
            return []
        self.sequence += 1
        if not isinstance(record, BatchPart):
            return cast("list[T]", record.facts)
        self.parts.append(record.text)
        if not record.last:
            return []
        text, self.parts = "".join(self.parts), []
        try:
            return decode_joined(text)
        except codec.Malformed as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> DamagedJournal:
        return DamagedJournal(
            f"The journal's record {self.offset} is damaged or from a newer release ({error}): "
            "upgrade Rota, or restore a backup."
        )
