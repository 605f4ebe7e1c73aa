"""Read one job's output files at the gateway, from the blob store or from the node that has them."""

import time
import zipfile
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from contextlib import aclosing
from typing import IO, NamedTuple, cast

import msgspec
from starlette.concurrency import iterate_in_threadpool

from rota.api.gateway import Gateway
from rota.api.problems import Problem
from rota.api.readers import transfers
from rota.api.stores import streams
from rota.fs import frames
from rota.schemas.http.outputs import Entry, FileRequest, JobAttempt, JobOutputs, Part
from rota.schemas.spec.policy import Actor

_decode = msgspec.msgpack.Decoder(frames.Frame).decode
_ZIP_SECONDS = (315_619_200, 4_354_732_800)
"""The times that a zip archive can hold: from 1980 to 2107."""


class Unavailable(Problem):
    """One node's files cannot be read now."""

    def __init__(self, message: str) -> None:
        super().__init__(409, message)


class Source(NamedTuple):
    """An attempt's outputs, and who reads them. With `exact`, a later attempt's files never stand in for them."""

    gateway: Gateway
    actor: Actor
    outputs: JobOutputs
    exact: bool


class File(NamedTuple):
    """A file of a stream. Its content must be read to the end before the next file is asked for."""

    entry: Entry
    content: AsyncIterator[bytes]


class _Reader:
    def __init__(self, chunks: AsyncIterator[bytes], node: str) -> None:
        self._chunks, self._node = chunks, node
        self._buffer = memoryview(b"")

    async def pieces(self, length: int) -> AsyncIterator[bytes]:
        while length:
            while not self._buffer:
                if (chunk := await anext(self._chunks, None)) is None:
                    raise Unavailable(f"The connection to {self._node} broke; try again.")
                self._buffer = memoryview(chunk)
            piece, self._buffer = self._buffer[:length], self._buffer[length:]
            length -= len(piece)
            yield bytes(piece)

    async def exactly(self, length: int) -> bytes:
        return b"".join([piece async for piece in self.pieces(length)])

    async def frame(self) -> frames.Frame:
        length = int.from_bytes(await self.exactly(4))
        try:
            if length <= frames.MAX_FRAME_BYTES:
                frame: frames.Frame = _decode(await self.exactly(length))
                return frame
        except msgspec.DecodeError:
            pass
        raise Unavailable(f"{self._node} sent something other than files; see its agent's log.")

    async def content(self, item: frames.Item) -> AsyncIterator[bytes]:
        async for piece in self.pieces(item.entry.size - item.offset):
            yield piece
        if (await self.exactly(1))[0] > frames.Integrity.CHANGED:
            raise Unavailable(f"A file shrank, or could not be read, on {self._node}; try again.")


async def _chunks(source: Source, part: Part, request: FileRequest) -> AsyncGenerator[bytes, None]:
    gateway, outputs = source.gateway, source.outputs
    if request.stored:
        stored = streams.from_stored(gateway.blobs, {outputs.job: part.manifest}, request)
        async for chunk in iterate_in_threadpool(stored):
            yield chunk
        return
    experiment = gateway.present().experiment(outputs.experiment)
    relayed = cast(
        AsyncGenerator[bytes, None], transfers.from_node(gateway, source.actor, experiment, request)
    )
    async with aclosing(relayed):
        async for chunk in relayed:
            yield chunk


def _is_read_from_store(source: Source, part: Part) -> bool:
    overwritten = source.exact and part.overwritten
    if part.stored == "final" or (part.stored and (overwritten or part.node_state != "up")):
        return True
    if overwritten:
        raise Unavailable(f"A later attempt went on in the same folder on {part.node}; `persist` keeps each.")
    if part.node_state == "removed":
        raise Unavailable(f"Node {part.node} was removed, and the files went with it.")
    return False


async def files(
    source: Source, part: Part, only: Sequence[str] = (), *, content: bool = True
) -> AsyncGenerator[File, None]:
    """The regular files that the attempt wrote on one node. Raises `Unavailable`."""
    if part.files == 0:
        return
    request = FileRequest(
        node=part.node,
        jobs=[JobAttempt(source.outputs.job, source.outputs.attempt)],
        stored=_is_read_from_store(source, part),
        exact=source.exact,
        only=list(only),
        content=content,
    )
    async with aclosing(_chunks(source, part, request)) as chunks:
        reader = _Reader(chunks, part.node)
        while not isinstance(frame := await reader.frame(), frames.End):
            if isinstance(frame, frames.Failed):
                raise Unavailable(frame.message)
            if isinstance(frame, frames.Missing):
                place = "The blob store" if request.stored else f"Node {part.node}"
                raise Unavailable(f"{place} no longer has what attempt {source.outputs.attempt} wrote.")
            if isinstance(frame, frames.Item) and frame.entry.kind == "file":
                yield File(frame.entry, pieces := reader.content(frame))
                async for _ in pieces:
                    pass


def path_of(entry: Entry) -> str:
    return entry.path.decode(errors="replace")


class _Sink:
    """What `zipfile` writes to. It cannot seek, so each file's size and checksum follow its content."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes) -> int:
        self._pieces.append(bytes(data))
        return len(data)

    def flush(self) -> None:
        """Nothing is buffered but what `take` returns."""

    def take(self) -> bytes:
        data, self._pieces = b"".join(self._pieces), []
        return data


def _member(name: str, entry: Entry) -> zipfile.ZipInfo:
    seconds = min(max(entry.mtime_ns // 10**9, _ZIP_SECONDS[0]), _ZIP_SECONDS[1])
    member = zipfile.ZipInfo(name, time.gmtime(seconds)[:6])
    member.file_size, member.external_attr = entry.size, (0o100000 | entry.mode) << 16
    return member


async def archive(source: Source) -> AsyncGenerator[bytes, None]:
    """The attempt's files as a zip archive, uncompressed. A gang's nodes each have a folder in it."""
    sink, parts = _Sink(), source.outputs.parts
    with zipfile.ZipFile(cast(IO[bytes], sink), "w") as zipped:
        for part in parts:
            async with aclosing(files(source, part)) as found:
                async for entry, content in found:
                    # A node names the paths, and none may lead out of the folder where the archive is unpacked.
                    steps = [step for step in path_of(entry).split("/") if step not in ("", ".", "..")]
                    name = "/".join([part.node] * (len(parts) > 1) + steps)
                    with zipped.open(_member(name, entry), "w") as member:
                        async for piece in content:
                            member.write(piece)
                            yield sink.take()
    yield sink.take()
