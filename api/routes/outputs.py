"""Where jobs' outputs are, and streams of their files, for users and for nodes."""

import asyncio
import hashlib
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from rota.api.problems import Problem
from rota.api.queries import expiry, outputs
from rota.api.queries.paging import Cursor, Number, Paged
from rota.api.readers import transfers
from rota.api.routes.blobs import path_digest
from rota.api.routes.experiments import REF
from rota.api.stores import streams
from rota.api.stores.blobs import MAX_BLOB_BYTES, Blobs
from rota.api.web.context import RequestContext
from rota.api.web.routing import BYTES, Routes
from rota.fs.frames import MEDIA_TYPE
from rota.fs.listing import Selection
from rota.projections.expiry import expired_at
from rota.schemas.base import codec
from rota.schemas.base.bounds import Positive
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import LOOSE_FILES, Delivered, FileRequest, JobOutputs, NodeOutputs, Transfer

routes = Routes()

_FOR_USERS = "`rota get` or `rota ls-files`"

MAX_REQUEST_BYTES = 48 << 20
"""The limit on a file request's body: enough for a receiver to list a million files that it already has."""


class PositionQuery(Struct, kw_only=True):
    """The journal position that the answer must reflect."""

    position: Annotated[Number, Meta(description="Answer only once the journal has been read this far.")] = 0


class CursorQuery(PositionQuery, kw_only=True):
    """A journal position to wait for, and a page's cursor."""

    cursor: Cursor | None = None


class LocationsQuery(CursorQuery, kw_only=True):
    """Which attempt to locate: number `attempt`, or the last one that started before number `before`."""

    attempt: Positive | None = None
    before: Positive | None = None


@routes.get(f"{REF}/locations", "agent")
async def locations(context: RequestContext, query: LocationsQuery) -> Paged[JobOutputs]:
    """Locate each job's outputs.

    By default these are of its last attempt that started. `attempt` names another, and `before` the last one before
    that number.
    """
    await _catch_up(context, query.position)
    ref = await context.ref()
    _require_kept(context, ref)
    if context.actor.role != "agent":  # a node goes on without them, or says which inputs are gone
        expiry.require_unexpired(context.gateway.present(), ref)
    choice = outputs.Choice(query.attempt, query.before)
    return outputs.locations(context.gateway.present(), ref, choice, context.cursor(query.cursor))


@routes.get("/v1/experiments/{experiment}/jobs/{job}/inputs", "agent")
async def inputs(context: RequestContext, query: CursorQuery) -> Paged[NodeOutputs]:
    """Say where the inputs of a job are. For nodes and admins."""
    context.require_node(_FOR_USERS)
    await _catch_up(context, query.position)
    ref = await context.ref()
    return outputs.inputs(context.gateway.present(), ref, context.cursor(query.cursor))


@routes.get("/v1/nodes/{node}/outputs", "agent")
async def only_on_node(context: RequestContext, query: CursorQuery) -> Paged[NodeOutputs]:
    """List the outputs that only this node holds. For nodes and admins. An empty page may not be the last."""
    context.require_node(_FOR_USERS)
    await _catch_up(context, query.position)
    return outputs.only_on_node(context.gateway.present(), context.name("node"), context.cursor(query.cursor))


@routes.post("/v1/experiments/{experiment}/files", "agent", max_bytes=MAX_REQUEST_BYTES, media=MEDIA_TYPE)
async def files(context: RequestContext, query: PositionQuery, body: FileRequest) -> Response:
    """Stream what some attempts wrote on one node, from that node or from the blob store."""
    await _catch_up(context, query.position)
    gateway, ref = context.gateway, await context.ref()
    _require_kept(context, ref)
    experiment = gateway.present().experiment(ref.experiment)
    try:
        Selection(body.only)
    except ValueError as error:
        raise Problem(422, f"A pattern is malformed ({error}); write it like *.json or logs/.") from None
    for each in body.jobs:
        if Ref.of(0, each.job).group not in experiment.groups:
            raise Problem(404, f"Experiment {ref} has no job {each.job}; `rota show {ref}` lists them.")
    content: AsyncIterator[bytes] | Iterator[bytes]
    if body.stored:
        store, wanted = gateway.recorder.store(), [(each.job, each.attempt) for each in body.jobs]
        wanted += [(LOOSE_FILES, 1)] * body.loose_files
        copies = {
            job: store.stored_outputs(ref.experiment, job, attempt, body.node) for job, attempt in wanted
        }
        expiries = gateway.recorder.history.expired.get(ref.experiment, ())
        manifests = {
            job: copy.manifest if copy and expired_at(expiries, job, copy.at) is None else None
            for job, copy in copies.items()
        }
        content = streams.from_stored(gateway.blobs, manifests, body)
    elif body.node not in experiment.nodes:
        raise Problem(
            404, f"Experiment {ref} has not run on {body.node}; `rota show {ref}` says where it has."
        )
    else:
        content = transfers.from_node(gateway, context.actor, experiment, body)
    return StreamingResponse(content, media_type=MEDIA_TYPE)


@routes.get("/v1/transfers/{digest}", "agent", status=204)
async def find_receiver(context: RequestContext) -> Response:
    """Answer 204 if the receiver of a transfer waits at this gateway. For nodes."""
    context.require_node(_FOR_USERS)
    if path_digest(context) not in transfers.RELAYS:
        raise Problem(404, "No receiver of this transfer waits at this gateway; try the others.")
    return Response(status_code=204)


@routes.put("/v1/transfers/{digest}", "agent", max_bytes=MAX_BLOB_BYTES, accepts=BYTES)
async def deliver(context: RequestContext) -> Delivered:
    """Pass a file stream on to its receiver, or store it for one that waits at another gateway. For nodes."""
    context.require_node(_FOR_USERS)
    digest, blobs = path_digest(context), context.gateway.blobs
    if (relay := transfers.RELAYS.get(digest)) and not relay.has_sender:
        await relay.send(context.chunks())
        return Delivered()
    if relay or not await asyncio.to_thread(_is_awaited, blobs, digest):
        raise Problem(410, "The receiver of these files has gone.")
    with tempfile.TemporaryFile(dir=context.gateway.folder) as file:
        async for chunk in context.chunks():
            await asyncio.to_thread(file.write, chunk)
        file.seek(0)
        stream = (await asyncio.to_thread(hashlib.file_digest, file, "sha256")).hexdigest()
        file.seek(0)
        await asyncio.to_thread(blobs.store, stream, file)
    return Delivered(stream)


def _is_awaited(blobs: Blobs, digest: str) -> bool:
    try:
        with blobs.open(digest) as file:
            return time.time() < codec.decode(file.read(MAX_REQUEST_BYTES), Transfer).expires_at
    except (FileNotFoundError, codec.Malformed):
        return False


async def _catch_up(context: RequestContext, position: int) -> None:
    """Read the journal up to `position`, or raise 425. A node can learn of a job's end before this gateway does."""
    gateway = context.gateway
    if gateway.state.position < position:
        await gateway.follower.sync()
    if gateway.state.position < position:
        raise Problem(425, f"The gateway has not read the journal to position {position} yet; try again.")


def _require_kept(context: RequestContext, ref: Ref) -> None:
    if ref.experiment in context.gateway.recorder.history.removed:
        raise Problem(404, f"The files of experiment {ref.experiment} were deleted by `rota rm`; rerun it.")
