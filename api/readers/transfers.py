"""Relay a file stream from a node to the client that asked for it.

Nodes accept no connections, so the gateway joins two incoming ones. The receiver's request is put in the blob store,
and the node is sent a file operation that names it. The node then opens a request of its own, whose body is passed on
through a short queue, and never touches the disk. The stream goes through the blob store only if the node cannot
reach the gateway at which the receiver waits.
"""

import asyncio
import hashlib
import secrets
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from starlette.concurrency import iterate_in_threadpool

from rota.api.gateway import Gateway
from rota.api.problems import Problem
from rota.api.queries.outputs import node_state, root_of
from rota.api.stores import leases, streams
from rota.api.stores.blobs import Blobs
from rota.fs.frames import Failed, Waiting, pack
from rota.projections.live.experiment import Experiment
from rota.schemas.base import codec
from rota.schemas.http.outputs import FileRequest, Transfer
from rota.schemas.journal.facts import FileOperationDone
from rota.schemas.messages.commands import SendFileOperation
from rota.schemas.messages.file_operations import FileOperation, SendFiles, UploadOutputs
from rota.schemas.spec.policy import Actor

MAX_TRANSFERS = 512
MAX_USER_TRANSFERS = 64
"""The most that one user has at a gateway, so that the rest are there for others, and for jobs' inputs."""
MAX_QUEUED_CHUNKS = 4
CHECK_SECONDS = 2.0
"""How often a waiting receiver is sent a `Waiting` frame, and the sending node's connection is checked."""
ANSWER_SECONDS = 300.0
"""How long after a request for files the node may still begin to send them."""


class Relay:
    """One file stream in transit: a short queue between the node's request and the receiver's."""

    def __init__(self, user: str | None = None) -> None:
        self.user = user
        """Who receives it. None for a node."""
        self.has_sender = False
        self._chunks: asyncio.Queue[bytes] = asyncio.Queue(MAX_QUEUED_CHUNKS)
        """The chunks not yet passed to the receiver. An empty chunk ends the stream."""
        self._is_closed = False

    async def send(self, chunks: AsyncIterator[bytes]) -> None:
        self.has_sender = True
        try:
            async for chunk in chunks:
                if self._is_closed:
                    raise Problem(410, "The receiver of these files has gone.")
                if chunk:
                    await self._chunks.put(chunk)
        finally:
            if not self._is_closed:
                await self._chunks.put(b"")

    async def receive(self) -> bytes:
        return await self._chunks.get()

    def close(self) -> None:
        """End the stream for both sides, at once."""
        self._is_closed = True
        while not self._chunks.empty():
            self._chunks.get_nowait()
        self._chunks.put_nowait(b"")


RELAYS: dict[str, Relay] = {}
"""The streams in transit through this gateway, by the digest of each one's `Transfer` blob."""
_WATCHES: set["asyncio.Task[str | Failed]"] = set()
"""Tasks that still wait for a file operation after its receiver has gone. asyncio holds tasks only weakly."""


async def from_node(
    gateway: Gateway, actor: Actor, experiment: Experiment, request: FileRequest
) -> AsyncIterator[bytes]:
    """Stream the requested files from a node. A failure before the first file is sent as a `Failed` frame."""
    user = None if actor.role == "agent" else actor.user
    if refusal := _refusal(gateway, request.node, user):
        yield pack(refusal)
        return
    root, operation_id = root_of(experiment, request.loose_files), secrets.token_hex(12)
    transfer = Transfer(operation_id, request, time.time() + ANSWER_SECONDS, list(root.groups))
    encoded = codec.encode(transfer)
    digest = hashlib.sha256(encoded).hexdigest()
    about = (experiment.id, root.outputs, root.user, root.submitted_at)
    inventory = gateway.state.nodes[request.node].inventory
    can_stream, folder = inventory.streams_files, Path(root.outputs or inventory.outputs, str(experiment.id))
    operation: FileOperation = SendFiles(*about, transfer=digest)
    if not can_stream:
        operation = UploadOutputs(*about, [] if request.loose_files else [each.job for each in request.jobs])
    relay = RELAYS[digest] = Relay(user)  # before the first await, so that the limits count this one
    try:
        await asyncio.to_thread(gateway.blobs.put, encoded)
    except BaseException:
        del RELAYS[digest]
        raise
    watch = asyncio.create_task(
        _run_file_operation(gateway, actor, operation_id, operation, request.node, relay)
    )
    try:
        async for chunk in _relayed(relay):
            yield chunk
        if relay.has_sender:
            return
        ending = await watch
        if isinstance(ending, Failed):
            yield pack(ending)
        else:
            content = _from_blob(gateway, ending, transfer, None if can_stream else folder)
            async for chunk in iterate_in_threadpool(content):
                yield chunk
    finally:
        # Nothing is awaited here, because the receiver's disconnection cancels this generator.
        del RELAYS[digest]
        relay.close()
        _WATCHES.add(watch)
        watch.add_done_callback(partial(_delete_stream, gateway))
        asyncio.get_running_loop().run_in_executor(None, gateway.blobs.delete, digest)


def _delete_stream(gateway: Gateway, watch: "asyncio.Task[str | Failed]") -> None:
    """Delete the blob of a stream, which a node may finish uploading after the receiver has gone."""
    _WATCHES.discard(watch)
    if not watch.cancelled() and isinstance(blob := watch.result(), str):
        watch.get_loop().run_in_executor(None, gateway.blobs.delete, blob)


async def _relayed(relay: Relay) -> AsyncIterator[bytes]:
    chunk = None
    while chunk is None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECK_SECONDS):
                chunk = await relay.receive()
        if chunk is None:
            yield pack(Waiting())
    while chunk:
        yield chunk
        chunk = await relay.receive()


def _refusal(gateway: Gateway, node: str, user: str | None) -> Failed | None:
    if node_state(gateway.state, node) != "up":
        return Failed(f"Node {node} is away; start its agent, and ask again.", "away")
    if len(RELAYS) >= MAX_TRANSFERS:
        return Failed(f"The gateway is at its limit of {MAX_TRANSFERS} transfers.", "interrupted")
    if user and sum(relay.user == user for relay in RELAYS.values()) >= MAX_USER_TRANSFERS:
        return Failed(f"{user} has the limit of {MAX_USER_TRANSFERS} transfers under way.", "interrupted")
    return None


def is_result_of(blobs: Blobs, digest: str, operation_id: str) -> bool:
    """Whether a blob was made for this file operation: both a file stream and a tar archive begin with its id.

    A node says which blob it uploaded, and must not have any other one streamed and deleted. This blocks.
    """
    try:
        with blobs.open(digest) as blob:
            return operation_id.encode() in blob.read(2048)
    except FileNotFoundError:
        return False


async def _run_file_operation(
    gateway: Gateway, actor: Actor, operation_id: str, operation: FileOperation, node: str, relay: Relay
) -> str | Failed:
    """Send a node the file operation, and return the digest of the blob that it uploaded, or why there is none.

    The relay is closed if the node has gone, or has finished without connecting to it.
    """
    envelope = gateway.commands.envelope(operation_id, actor)
    done: FileOperationDone | None = None
    try:
        await gateway.commands.send(envelope, envelope.pack(SendFileOperation(operation, [node])))
        while done is None and node_state(gateway.state, node) == "up":
            done = await gateway.wait_for_file_operation(operation_id, node, CHECK_SECONDS)
    except Problem as problem:
        if not relay.has_sender:
            relay.close()
        return Failed(problem.detail, "interrupted")
    if done is None or not relay.has_sender:
        relay.close()
    if done is None:
        return Failed(f"{node} went away while it was sending outputs; try again when it is back.", "away")
    if done.blob and not await asyncio.to_thread(is_result_of, gateway.blobs, done.blob, operation_id):
        return Failed(f"{node} named a blob that does not hold these outputs.", "interrupted")
    return done.blob or Failed(f"{node} could not send its outputs. {done.error or ''}", "interrupted")


def _from_blob(gateway: Gateway, digest: str, transfer: Transfer, archived: Path | None) -> Iterator[bytes]:
    """Stream a blob, and then delete it.

    `archived` is set for an older agent that cannot stream files. The blob is then a tar archive of that folder.
    """
    try:
        with leases.holding(gateway.blobs, [digest]), gateway.blobs.open(digest) as blob:
            yield from streams.from_tar(blob, transfer, archived) if archived else streams.blocks(blob)
    finally:
        gateway.blobs.delete(digest)
