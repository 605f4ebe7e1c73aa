"""Messages as Kafka records. One that is too large for a record travels in numbered parts."""

import hashlib
from typing import Generic, TypeVar

from msgspec import Struct

from rota.schemas.base import codec

T = TypeVar("T")

PROTOCOL = 1
"""The protocol version of commands, reports and orders. Peers of different versions refuse each other."""

MAX_RECORD_BYTES = 512 * 1024
MAX_MESSAGE_BYTES = 256 * 1024 * 1024
MAX_UNFINISHED_MESSAGES = 64
# A part holds JSON as a JSON string, where quoting at most doubles it.
_PART_BYTES = MAX_RECORD_BYTES // 2 - 1024


class Part(Struct, tag="part.v1"):
    """One piece of a message that is too large for a record. `message` is a digest of the whole."""

    message: str
    index: int
    count: int
    text: str


def split(data: bytes) -> list[str]:
    """Cut encoded JSON into texts that each fit a record, never inside a character."""
    texts = []
    start = 0
    while start < len(data):
        end = start + _PART_BYTES
        while end < len(data) and data[end] & 0xC0 == 0x80:
            end -= 1
        texts.append(data[start:end].decode())
        start = end
    return texts


def pack(message: object) -> list[bytes]:
    """The values of the records that carry a message, to be sent in order to one partition."""
    data = codec.encode(message)
    if len(data) <= MAX_RECORD_BYTES:
        return [data]
    digest = hashlib.sha256(data).hexdigest()[:32]
    texts = split(data)
    return [codec.encode(Part(digest, index, len(texts), text)) for index, text in enumerate(texts)]


class Unpacker(Generic[T]):
    """Turns records back into messages. Parts may repeat, and those of several messages may interleave."""

    def __init__(self, kind: type[T]) -> None:
        self._kind = kind
        self._unfinished: dict[str, dict[int, str]] = {}

    def feed(self, value: bytes) -> T | None:
        """The message that this record completes, if any. Raises `codec.Malformed`."""
        document = codec.parse(value)
        if isinstance(document, dict) and document.get("type") == "part.v1":
            return self._add(codec.from_document(document, Part))
        return codec.from_document(document, self._kind)

    def _add(self, part: Part) -> T | None:
        if not 0 <= part.index < part.count <= MAX_MESSAGE_BYTES // _PART_BYTES:
            raise codec.Malformed(f"part {part.index} of {part.count} is out of range")
        texts = self._unfinished.setdefault(part.message, {})
        texts[part.index] = part.text
        if len(self._unfinished) > MAX_UNFINISHED_MESSAGES:
            del self._unfinished[next(iter(self._unfinished))]  # drop the oldest; it will be resent
        if len(texts) < part.count:
            return None
        del self._unfinished[part.message]
        return codec.decode("".join(text for _, text in sorted(texts.items())), self._kind)
