"""Files by their SHA-256: shipped code, synced folders and fetched outputs. Both directions are streamed."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from starlette.responses import Response, StreamingResponse

from rota.api.problems import Problem
from rota.api.storage import uploads
from rota.api.stores.blobs import MAX_BLOB_BYTES
from rota.api.web.context import RequestContext
from rota.api.web.routing import BYTES, Routes
from rota.schemas.http import attachments

routes = Routes()

_BLOCK_BYTES = 1 << 20


def path_digest(context: RequestContext) -> str:
    if not re.fullmatch(r"[0-9a-f]{64}", digest := context.path("digest")):
        raise Problem(422, "A blob is named by its SHA-256; give 64 hexadecimal digits in lower case.")
    return digest


@routes.put("/v1/blobs/{digest}", "agent", status=201, max_bytes=MAX_BLOB_BYTES, accepts=BYTES)
async def put_blob(context: RequestContext) -> Response:
    """Store a blob under its SHA-256. Members, admins and agents may do so, but not viewers."""
    if context.actor.role == "viewer":
        raise Problem(403, "A viewer's token cannot store files; ask an admin for a member's.")
    await _store(context, b"", path_digest(context))
    return Response(status_code=201)


@routes.post("/v1/attachments", status=201, max_bytes=attachments.MAX_ATTACHMENT_BYTES, accepts=BYTES)
async def attach(context: RequestContext) -> attachments.Attached:
    """Store the body as a blob that only the caller's jobs are given, for `submission.attachments`."""
    return attachments.Attached(await _store(context, attachments.header(context.actor.user), None))


async def _store(context: RequestContext, header: bytes, digest: str | None) -> str:
    """Store the request's body behind `header`, and return the blob's digest, which must be `digest` if given."""
    found = hashlib.sha256()

    def keep(file: IO[bytes], chunk: bytes) -> None:
        found.update(chunk)
        file.write(chunk)

    async with uploads.arriving(context, digest) as upload:
        with tempfile.TemporaryFile(dir=context.gateway.folder) as file:
            keep(file, header)
            async for chunk in context.chunks():
                await upload.reserve(
                    file.tell() - len(header) + len(chunk)
                )  # a chunked body declares no size
                await asyncio.to_thread(keep, file, chunk)
            if digest not in (None, found.hexdigest()):
                raise Problem(
                    422, f"The body's SHA-256 is {found.hexdigest()}, not that of the path; send it again."
                )
            await uploads.lease(context, found.hexdigest(), file.tell())
            file.seek(0)
            await asyncio.to_thread(context.gateway.blobs.store, found.hexdigest(), file)
    return found.hexdigest()


@routes.get("/v1/blobs/{digest}", "agent", media=BYTES)
async def get_blob(context: RequestContext) -> Response:
    """Fetch a blob, or check with HEAD whether it exists. Any token that knows the digest may read it.

    An attachment is given only to its owner, the nodes and admins. A blob that HEAD has found for anyone but a
    viewer is not collected for an hour, so that they can name it in a submission.
    """
    digest, blobs = path_digest(context), context.gateway.blobs
    missing = Problem(
        404, f"There is no blob {digest}; with several gateways, give them the same `blobs` setting."
    )
    if (size := await asyncio.to_thread(blobs.size, digest)) is None:
        raise missing

    def opened() -> IO[bytes]:
        try:
            return blobs.open(digest)
        except FileNotFoundError:  # it has just been collected
            raise missing from None

    def attachment_owner() -> str | None:
        with opened() as file:
            return attachments.owner_of(file.read(attachments.MAX_HEADER_BYTES))

    actor = context.actor
    if actor.role not in ("agent", "admin") or actor.projects:
        owner = await asyncio.to_thread(attachment_owner)
        if owner is not None and (owner != actor.user or actor.role == "viewer"):
            raise Problem(
                403, "This blob is another user's attachment; only they and their jobs may read it."
            )

    if context.request.method == "HEAD" and actor.role != "viewer":
        await uploads.lease(context, digest, size)
        if await asyncio.to_thread(blobs.size, digest) is None:
            raise missing

    # The blob is opened before the status is sent, so that one collected meanwhile is a 404 and not a cut-off body.
    content = iter(()) if context.request.method == "HEAD" else _blocks(await asyncio.to_thread(opened))
    return StreamingResponse(content, headers={"Content-Length": str(size)}, media_type=BYTES)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        while block := file.read(_BLOCK_BYTES):
            yield block
