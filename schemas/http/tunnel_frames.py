"""The binary messages of a tunnel: one byte for the kind, eight for a number, and then data.

This module imports almost nothing, because a shim loads it before every `rota exec`.
"""

import struct
from enum import IntEnum

HEADER = struct.Struct("!BQ")
LENGTH = struct.Struct("!I")
"""Precedes each frame on a shim's socket, where no WebSocket marks the boundaries."""
MAX_DATA_BYTES = 256 * 1024
MAX_FRAME_BYTES = HEADER.size + MAX_DATA_BYTES
WINDOW_BYTES = 1 << 20
"""How much of one stream a sender may have unacknowledged. This bounds the memory that a stalled reader costs."""


class Kind(IntEnum):
    """What a frame means. An offset counts bytes from the start of a stream; stdout and stderr count as one."""

    READY = 1
    """From the node, first: a `Ready` as JSON. The number is the offset of the input that the command needs next."""
    ERROR = 2
    """From the node or the gateway, last: a sentence. The number is an HTTP status; from 500 up, try again."""
    STDOUT = 3
    """Output at the offset in the number."""
    STDERR = 4
    EXIT = 5
    """From the node, after all output: the exit code as the number, and a sentence if Rota ended the command."""
    STDIN = 6
    """Input at the offset in the number."""
    STDIN_END = 7
    ACK = 8
    """From either side: the stream has been consumed up to the offset in the number."""
    RESIZE = 9
    """The terminal's new size: the number is rows * 65536 + columns."""
    SIGNAL = 10
    """The name of a signal for the command's process group."""
    HANGUP = 11
    """From the client, last: it has received `EXIT`, or it abandons a command that it started."""
    CONNECT = 12
    """From the client: open a TCP connection. Here and below, the number identifies that connection."""
    DATA = 13
    """Bytes of a TCP connection. Empty data ends that direction."""
    CREDIT = 14
    """The receiver has consumed more of a TCP connection: a byte count, packed as `LENGTH`."""
    RESET = 15
    """A TCP connection was refused or broken, with a sentence if the user should know why."""
    HELLO = 16
    """From an agent to a shim, first: a `rota.agents.shim.config.Hello` as JSON."""


def pack(kind: Kind, number: int = 0, data: bytes = b"") -> bytes:
    return HEADER.pack(kind, number) + data


def unpack(frame: bytes) -> tuple[int, int, bytes]:
    """The kind, number and data of a frame. One that is too short reads as the unknown kind 0, which is ignored."""
    if len(frame) < HEADER.size:
        return 0, 0, b""
    kind, number = HEADER.unpack_from(frame)
    return kind, number, frame[HEADER.size :]


def error(status: int, sentence: str) -> bytes:
    return pack(Kind.ERROR, status, sentence.encode(errors="replace"))
