"""Attachments: blobs that only their owner and the nodes may read, such as a function's arguments.

The gateway begins each with a line that names the owner, so that the blob itself says who may have it.
"""

from msgspec import Struct

MAX_ATTACHMENT_BYTES = 1 << 30
MAX_HEADER_BYTES = 1024
_PREFIX = b"rota-attachment.v1 "


class Attached(Struct):
    """The gateway's answer to an upload: the digest with which a submission names the attachment."""

    blob: str


def header(user: str) -> bytes:
    return _PREFIX + user.encode() + b"\n"


def owner_of(start: bytes) -> str | None:
    """The owner of the blob that starts with these bytes, or None if it is no attachment."""
    line = start[:MAX_HEADER_BYTES].partition(b"\n")[0]
    return line.removeprefix(_PREFIX).decode(errors="replace") if line.startswith(_PREFIX) else None
