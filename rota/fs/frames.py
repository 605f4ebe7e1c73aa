"""The file stream: how output folders travel from a node or the blob store to a node or a user.

A stream is a sequence of frames. Each is four bytes of length, big-endian, and then that much msgpack.

    (Folder | Missing | Waiting)... (End | Failed)
    Folder is followed by its Items, parents first.
    An Item that is a file is followed by its bytes from `offset` on, and then by one byte of `Integrity`.

Unlike tar, it can begin in the middle of a file, and it says when a file changed while it was being read.
"""

import hashlib
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Literal

import msgspec
from msgspec import Struct

from rota.schemas.base.bounds import Count
from rota.schemas.http.outputs import Entry

MEDIA_TYPE = "application/vnd.rota.files"
CHUNK_BYTES = 1 << 20
MAX_FRAME_BYTES = 1 << 16


class Folder(Struct, tag=1, array_like=True):
    """The frame that starts one job's files."""

    job: str


class Item(Struct, tag=2, array_like=True, gc=False):
    """The frame for one file, folder or link. A file's content follows it."""

    entry: Entry
    offset: Count = 0
    """The leading bytes of the file that are not sent, because the receiver has them or wants only a listing.
    """


class Missing(Struct, tag=3, array_like=True):
    """The sender does not have this job's files."""

    job: str


class Waiting(Struct, tag=4, array_like=True):
    """A keep-alive frame, sent until the files begin. It may carry the transfer's id."""

    id: str = ""


class End(Struct, tag=5, array_like=True):
    """The last frame of a complete stream."""


class Failed(Struct, tag=6, array_like=True):
    """The last frame of a stream that the sender could not complete."""

    message: str
    cause: Literal["away", "interrupted", "refused"]
    """`away`: the node is not connected. `interrupted`: asking again may work. `refused`: it will not."""


class Integrity(IntEnum):
    """The byte after a file's content, which says whether the sender read it consistently."""

    INTACT = 0
    CHANGED = 1
    """The file was written to while it was read."""
    TRUNCATED = 2
    """The file shrank, and zeros were sent in place of the rest."""
    UNREADABLE = 3
    """The sender's disk gave an error, and zeros were sent in place of the rest."""


Frame = Folder | Item | Missing | Waiting | End | Failed

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Frame).decode


class StreamCutShort(Exception):
    """The stream ended before its `End` frame. What has arrived is kept, so asking again resumes."""


class BadStream(ValueError):
    """The stream is malformed, or would write outside its folder. The message is a phrase that says how."""


def pack(frame: Frame) -> bytes:
    data = _encode(frame)
    return len(data).to_bytes(4) + data


def file_key(job: str, path: bytes, size: int, mtime_ns: int) -> str:
    """A key for one version of a file. As in rsync, the same path, size and mtime mean the same content."""
    return hashlib.sha256(b"%s/%s %d %d" % (job.encode(), path, size, mtime_ns)).hexdigest()[:20]


class Reader:
    """Reads frames and file contents from a file stream."""

    def __init__(self, read_some: Callable[[int], bytes]) -> None:
        """`read_some` returns the bytes that have arrived, up to the given length, and `b""` at the end."""
        self._read_some = read_some
        self._buffer = memoryview(b"")

    def frame(self) -> Frame:
        if (length := int.from_bytes(self.exactly(4))) > MAX_FRAME_BYTES:
            raise BadStream("it is not a stream of files")
        try:
            frame: Frame = _decode(self.exactly(length))
        except msgspec.DecodeError as error:
            raise BadStream(f"it is not a stream of files ({error})") from None
        return frame

    def exactly(self, length: int) -> memoryview | bytes:
        if length > len(self._buffer):
            return b"".join(self.pieces(length))
        data, self._buffer = self._buffer[:length], self._buffer[length:]
        return data

    def pieces(self, length: int) -> Iterator[memoryview]:
        """The next `length` bytes, as they arrive."""
        while length:
            if not self._buffer:
                self._buffer = memoryview(self._read_some(CHUNK_BYTES))
                if not self._buffer:
                    raise StreamCutShort("the connection broke")
            piece, self._buffer = self._buffer[:length], self._buffer[length:]
            length -= len(piece)
            yield piece
