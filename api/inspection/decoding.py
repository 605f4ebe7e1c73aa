"""Turn a topic's records into messages that an admin can read: decrypted, verified, joined and with secrets hidden.

What cannot be parsed is never shown, since its secrets could not be found.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from rota.api.inspection.fencing import Fencing, header_of
from rota.api.inspection.masking import masked
from rota.projections.journal import Acceptor
from rota.projections.live.credentials import Credentials
from rota.schemas.base import codec
from rota.schemas.base.units import format_size
from rota.schemas.http.topics import TopicRecord
from rota.schemas.messages.parts import Part
from rota.schemas.views import timestamp
from rota.streams.kafka import encryption, signatures, topics
from rota.streams.kafka.tail import Record

MAX_SHOWN_BYTES = 8 << 20
MAX_UNFINISHED = 16


@dataclass
class Message:
    """A whole message, still encoded, since most that are read only to find the last are never shown."""

    shown: TopicRecord
    data: bytes | None


@dataclass
class _Parts:
    texts: dict[int, str] = field(default_factory=dict)
    size: int = 0
    verified: bool = True

    def add(self, index: int, text: str, shown: TopicRecord) -> None:
        if index not in self.texts:
            self.size += shown.size
            self.texts[index] = text if self.size <= MAX_SHOWN_BYTES else ""
            self.verified &= shown.verified

    def join(self, shown: TopicRecord) -> bytes:
        shown.size, shown.parts, shown.verified = self.size, len(self.texts), self.verified
        return "".join(text for _, text in sorted(self.texts.items())).encode()


class Decoder:
    """Reads one topic's records, in each partition's order."""

    def __init__(self, topic: str, full_name: str, credentials: Credentials, journal: Acceptor) -> None:
        """`credentials` and `journal` are the gateway's own, which hold the keys of nodes and of the leader."""
        self._topic, self._full_name, self._credentials, self._journal = (
            topic,
            full_name,
            credentials,
            journal,
        )
        self._fencing = Fencing()
        self._unfinished: dict[object, _Parts] = {}

    def feed(self, record: Record) -> Message | None:
        """The message that this record completes, if any."""
        shown = TopicRecord(
            topic=self._full_name,
            partition=record.partition,
            offset=record.offset,
            time=timestamp(record.time),
            key=None if record.key is None else record.key.decode(errors="backslashreplace"),
            size=len(record.value),
        )
        if self._topic == topics.JOURNAL:
            return self._of_journal(record, shown)
        if not record.value:
            return _without_value(
                shown, "deleted", "it has no value, which removes its key from a compacted topic"
            )
        if record.signature is not None:
            self._verify(record, record.signature, shown)
        shown.encrypted = encryption.is_encrypted(record.value)
        if (value := self._decrypt(record.value, shown.key) if shown.encrypted else record.value) is None:
            return _without_value(
                shown, "unreadable", "it is encrypted with a key that its node no longer has"
            )
        return (
            self._of_part(value, shown) if value.startswith(b'{"type":"part.v1"') else Message(shown, value)
        )

    def render(self, message: Message) -> TopicRecord:
        shown = message.shown
        if shown.size > MAX_SHOWN_BYTES:
            shown.note = shown.note or f"a message over {format_size(MAX_SHOWN_BYTES)} is not shown"
        elif message.data is not None:
            try:
                document = codec.parse(message.data)
                if isinstance(document, dict) and "text" in document and _is_piece(document.get("type")):
                    document["text"] = f"[{len(str(document['text'])):,} characters, hidden]"
                shown.value = document if self._topic == topics.EVENTS else masked(document)
                codec.dump(shown.value)  # it fails on nesting that no record of Rota's has
            except (codec.Malformed, RecursionError, TypeError):
                shown.value = None
                if shown.status == "ok":
                    shown.status, shown.note = "malformed", "it is not JSON that can be shown"
        return shown

    def _of_journal(self, record: Record, shown: TopicRecord) -> Message | None:
        header = header_of(record.value)
        shown.status, shown.note = self._fencing.judge(record.offset, record.value, header)
        if header is None or header.type != "batch_part.v1" or shown.status == "repeated":
            return Message(shown, record.value)
        parts = self._parts_of(header.epoch)
        parts.add(header.sequence, header.text or "", shown)
        if not header.last:
            return None
        facts = self._unfinished.pop(header.epoch).join(shown)
        start = b'{"type":"batch.v1","epoch":%d,"sequence":%d,"facts":' % (header.epoch, header.sequence)
        return Message(shown, b"%s%s}" % (start, facts))

    def _of_part(self, value: bytes, shown: TopicRecord) -> Message | None:
        try:
            part = codec.decode(value, Part)
        except codec.Malformed:
            return _without_value(shown, "malformed", "it is not a whole part")
        parts = self._parts_of((shown.key, part.message))
        parts.add(part.index, part.text, shown)
        if len(parts.texts) >= part.count:
            return Message(shown, self._unfinished.pop((shown.key, part.message)).join(shown))
        if part.index == part.count - 1:
            return _without_value(
                shown, "incomplete", f"only {len(parts.texts)} of its {part.count} parts were found"
            )
        return None

    def _parts_of(self, name: object) -> _Parts:
        if name not in self._unfinished and len(self._unfinished) >= MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        return self._unfinished.setdefault(name, _Parts())

    def _verify(self, record: Record, signature: bytes, shown: TopicRecord) -> None:
        shown.signer = signature.partition(b" ")[0][:256].decode(errors="backslashreplace")
        if shown.signer == signatures.LEADER:
            key = claim.tick_key if (claim := self._journal.claim) else None
            shown.verified = bool(key) and signatures.is_tick_of(key or "", record.value, signature)
            return
        with suppress(signatures.Forged):
            signatures.sender(self._credentials, self._topic, record.value, signature, record.time)
            shown.verified = True

    def _decrypt(self, value: bytes, node: str | None) -> bytes | None:
        for credential in self._credentials.of(node or ""):
            with suppress(codec.Malformed):
                return encryption.decrypt(credential.key, value)
        return None


def _without_value(shown: TopicRecord, status: str, note: str) -> Message:
    shown.status, shown.note = status, note
    return Message(shown, None)


def _is_piece(kind: object) -> bool:
    """Whether a type of record holds a piece of other JSON as text, in which no secret can be found."""
    return kind in ("part.v1", "batch_part.v1", "snapshot_part.v1")
