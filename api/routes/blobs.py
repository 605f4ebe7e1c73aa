"""Files by their SHA-256: shipped code, synced folders and fetched outputs. Both directions are streamed."""

import asyncio
import hashlib
import re
import tempfile
from collections.abc import Iterator
from typing import IO

from starlette.responses import Response, StreamingResponse

from rota.api.problems import Problem
from rota.api.stores.blobs import MAX_BLOB_BYTES
from rota.api.web.context import RequestContext
from rota.api.web.routing import BYTES, Routes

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
    digest, found = path_digest(context), hashlib.sha256()

    def keep(file: IO[bytes], chunk: bytes) -> None:
        found.update(chunk)
        file.write(chunk)

    with tempfile.TemporaryFile(dir=context.gateway.folder) as file:
        async for chunk in context.chunks():
            await asyncio.to_thread(keep, file, chunk)
        if found.hexdigest() != digest:
            raise Problem(
                422, f"The body's SHA-256 is {found.hexdigest()}, not that of the path; send it again."
            )
        file.seek(0)
        await asyncio.to_thread(context.gateway.blobs.store, digest, file)
    return Response(status_code=201)


@routes.get("/v1/blobs/{digest}", "agent", media=BYTES)
async def get_blob(context: RequestContext) -> Response:
    """Fetch a blob, or check with HEAD whether it exists. Any token that knows the digest may read it."""
    digest, blobs = path_digest(context), context.gateway.blobs
    if (size := await asyncio.to_thread(blobs.size, digest)) is None:
        raise Problem(
            404, f"There is no blob {digest}; with several gateways, give them the same `blobs` setting."
        )

    def blocks() -> Iterator[bytes]:
        with blobs.open(digest) as file:
            while block := file.read(_BLOCK_BYTES):
                yield block

    content = iter(()) if context.request.method == "HEAD" else blocks()
    return StreamingResponse(content, headers={"Content-Length": str(size)}, media_type=BYTES)
