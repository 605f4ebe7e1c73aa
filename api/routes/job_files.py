"""One job's output files over plain HTTP, for browsers and `curl`: a list, one file, or all as a zip archive."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import quote as percent_encode

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from rota.api.problems import Problem
from rota.api.queries import expiry, outputs
from rota.api.queries.view import require_single_job
from rota.api.readers import job_files
from rota.api.web.context import RequestContext
from rota.api.web.routing import BYTES, Routes
from rota.schemas.base.bounds import Name, Positive
from rota.schemas.base.units import quote
from rota.schemas.http.job_files import OutputFile, OutputFiles

routes = Routes()

JOB = "/v1/experiments/{experiment}/jobs/{job}"
ZIP = "application/zip"
MAX_LISTED = 10_000
IMAGES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
}
"""The only types that a file is sent as. None can hold a script, as SVG and HTML can."""


class AttemptQuery(Struct, kw_only=True):
    """Which attempt's files. By default, those of the last that started."""

    attempt: Positive | None = None


class FileQuery(AttemptQuery, kw_only=True):
    """Which file. In a gang, `node` says whose; by default, that of rank 0."""

    path: Annotated[str, Meta(max_length=500)]
    node: Name | None = None
    head: Annotated[int, Meta(ge=1, le=2**53, description="Only this many first bytes.")] | None = None


async def _source(context: RequestContext, query: AttemptQuery) -> job_files.Source:
    ref = await context.ref()
    view = context.gateway.present()
    require_single_job(view.experiment(ref.experiment), ref)
    if ref.experiment in view.history.removed:
        raise Problem(404, f"The files of experiment {ref.experiment} were deleted by `rota rm`; rerun it.")
    expiry.require_unexpired(view, ref)
    found = outputs.locations(view, ref, outputs.Choice(query.attempt), None).items
    if not found:
        what = "has not started" if query.attempt is None else f"has no attempt {query.attempt} that started"
        raise Problem(404, f"{ref} {what}, so it has no files.")
    if found[0].expired_at:
        raise Problem(410, f"The files of {ref} expired at {found[0].expired_at}; rerun it.")
    return job_files.Source(context.gateway, context.actor, found[0], query.attempt is not None)


@routes.get(f"{JOB}/files")
async def list_files(context: RequestContext, query: AttemptQuery) -> OutputFiles:
    """List the first 10,000 files that a job wrote, with their sizes. Links are left out."""
    source = await _source(context, query)
    listing = OutputFiles(attempt=source.outputs.attempt, count=0, size=0, files=[], missing=[])
    for part in source.outputs.parts:
        try:
            async with aclosing(job_files.files(source, part, content=False)) as found:
                async for entry, _ in found:
                    listing.count, listing.size = listing.count + 1, listing.size + entry.size
                    if listing.count <= MAX_LISTED:
                        listing.files.append(OutputFile(job_files.path_of(entry), entry.size, part.node))
        except job_files.Unavailable as problem:
            listing.missing.append(problem.detail)
    listing.files.sort(key=lambda file: file.path)
    return listing


@routes.get(f"{JOB}/file", media=BYTES)
async def read_file(context: RequestContext, query: FileQuery) -> Response:
    """Download one file that a job wrote. A browser never runs it, whatever it holds."""
    source, path = await _source(context, query), PurePosixPath(query.path)
    return await _download(_content(source, query), path.name, IMAGES.get(path.suffix.lower(), BYTES))


@routes.get(f"{JOB}/files.zip", media=ZIP)
async def read_archive(context: RequestContext, query: AttemptQuery) -> Response:
    """Download all the files that a job wrote, as a zip archive. A gang has a folder for each node."""
    source = await _source(context, query)
    name = f"{source.outputs.experiment}-{source.outputs.job}.zip"
    return await _download(job_files.archive(source), name, ZIP)


async def _content(source: job_files.Source, query: FileQuery) -> AsyncGenerator[bytes, None]:
    part = next((each for each in source.outputs.parts if query.node in (None, each.node)), None)
    if part is None:
        raise Problem(404, f"That attempt did not run on {query.node}; leave out `node`.")
    # The pattern only narrows what is sent, so any character that could have a meaning in it matches anything.
    pattern = "/" + re.sub(r"[^\w./-]", "?", query.path.lstrip("/"), flags=re.ASCII)
    async with aclosing(job_files.files(source, part, [pattern])) as found:
        async for entry, content in found:
            if job_files.path_of(entry) == query.path:
                left = query.head or entry.size + 1
                async for piece in content:
                    yield piece[:left]
                    if (left := left - len(piece)) <= 0:
                        break
                return
    raise Problem(404, f"The job wrote no file {quote(query.path)} on {part.node}.")


async def _download(chunks: AsyncGenerator[bytes, None], name: str, media_type: str) -> Response:
    """Wait for the first chunk, so that a missing file is an error status. A later error cuts the connection."""
    first = await anext(chunks, b"")

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(chunks):
            yield first
            async for chunk in chunks:
                yield chunk

    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{percent_encode(name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    return StreamingResponse(body(), headers=headers, media_type=media_type)
