"""Routes for an experiment's shipped code, and for fetching its outputs as tar archives through the blob store."""

import asyncio
import tarfile
from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial
from itertools import islice, takewhile
from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response, StreamingResponse

from rota.api.problems import Problem
from rota.api.queries import expiry
from rota.api.queries.paging import Paged, whole_number
from rota.api.queries.view import ClusterView, select, single_job
from rota.api.readers.transfers import is_result_of
from rota.api.storage import uploads
from rota.api.stores import leases
from rota.api.stores.blobs import Blobs
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.fs.tarball import MAX_CODE_BYTES
from rota.fs.unpacking import CHUNK_BYTES
from rota.projections.live.state import State
from rota.schemas.base.ids import Ref
from rota.schemas.http.transfers import Collection, File, Source
from rota.schemas.messages.commands import SendFileOperation
from rota.schemas.messages.file_operations import UploadOutputs

routes = Routes()

WAIT_SECONDS = 5.0
"""How long one request waits for a node. The client then asks again, and is told if the node has gone."""
HEAVY_JOBS = 1000
TAR = "application/x-tar"


class CodeQuery(Struct):
    """Pagination for the list of shipped files."""

    limit: Annotated[int, Meta(ge=1, le=10_000)] = 1000
    cursor: str | None = None


@routes.get("/v1/experiments/{experiment}/code")
async def code(context: RequestContext, query: CodeQuery) -> Paged[File]:
    """List the files of the shipped code."""
    ref, start = await context.ref(), whole_number(context.cursor(query.cursor) or "0")
    digest = context.gateway.present().experiment(ref.experiment).spec.workspace.code
    stop = start + query.limit
    files = (
        await asyncio.to_thread(_list_code, context.gateway.blobs, digest, start, stop + 1) if digest else []
    )
    return Paged(files[: query.limit], str(stop) if len(files) > query.limit else None)


def _list_code(blobs: Blobs, digest: str, start: int, stop: int) -> list[File]:
    try:
        with blobs.open(digest) as blob, tarfile.open(fileobj=blob, mode="r|*") as archive:
            members = takewhile(
                lambda member: member.offset_data + member.size <= 4 * MAX_CODE_BYTES, archive
            )
            files = (File(_text(member.name), member.size) for member in members if not member.isdir())
            return list(islice(files, start, stop))
    except FileNotFoundError:
        raise Problem(
            404, "The shipped code is no longer in the blob store, as after `rota rm`; submit it again."
        ) from None
    except tarfile.TarError:
        raise Problem(422, "The shipped code is not a tar archive; submit it with `rota submit`.") from None


def _text(name: str) -> str:
    return name.encode(errors="replace").decode()


@routes.post("/v1/experiments/{experiment}[/jobs/{job}]/outputs", access="viewer")
async def collect(context: RequestContext) -> Collection:
    """Ask the nodes for the outputs of an experiment, a grid or a job."""
    ref = await context.ref()
    present = context.gateway.present()
    experiment = present.experiment(ref.experiment)
    if ref.experiment in present.history.removed:
        raise Problem(404, f"The files of experiment {ref.experiment} were deleted by `rota rm`; rerun it.")
    expiry.require_unexpired(present, ref)
    heavy = sum(stop - start for _, start, stop in select(experiment, ref)) > HEAVY_JOBS
    sources = await context.run_query(None, heavy, find_sources, ref)
    if not sources:
        raise Problem(409, f"{ref} has not started, so it has no outputs; `rota why {ref}` says why.")
    reachable = [source for source in sources if is_reachable(context.gateway.state, source.node)]
    away = [source.node for source in sources if source not in reachable]
    envelope = await context.envelope()
    # The id includes the experiment's, so that the right to read one experiment gives no access to another's file
    # operation.
    envelope = envelope._replace(id=f"{envelope.id}.{ref.experiment}")
    if reachable:
        jobs, nodes = [ref.job] if ref.job else [], [source.node for source in reachable]
        workspace = experiment.spec.workspace
        operation = UploadOutputs(
            ref.experiment, workspace.outputs, experiment.user, workspace.submitted_at, jobs
        )
        sizes = await context.run_query(None, heavy, reported_bytes, ref)
        await uploads.admit_archives(context, envelope.id, {node: sizes[node] for node in nodes})
        await context.gateway.commands.send(envelope, envelope.pack(SendFileOperation(operation, nodes)))
    folder = ref.job if single_job(experiment, ref) else None
    return Collection(
        experiment=ref.experiment, errand=envelope.id, folder=folder, sources=reachable, away=away
    )


def find_sources(view: ClusterView, ref: Ref) -> list[Source]:
    """The nodes to ask for outputs. A job's outputs are on the nodes of its last attempt that started."""
    lowest_rank: dict[str, int] = {}
    superseded: dict[str, set[str]] = {}
    for group, start, stop in select(view.experiment(ref.experiment), ref):
        for index, attempts in view.attempts(group, start, stop).items():
            started = [attempt for attempt in attempts if any(rank.tasks for rank in attempt.ranks)]
            last = [rank.node for attempt in started[-1:] for rank in attempt.ranks]
            for rank, node in enumerate(last):
                lowest_rank[node] = min(rank, lowest_rank.get(node, rank))
            for node in {rank.node for attempt in started for rank in attempt.ranks}.difference(last):
                superseded.setdefault(node, set()).add(group.spec.job_name(group.name, index))
    nodes = sorted(lowest_rank, key=lambda node: (lowest_rank[node], node))
    return [Source(node, sorted(superseded.get(node, ()))) for node in nodes]


def reported_bytes(view: ClusterView, ref: Ref) -> Counter[str]:
    """The size of the outputs on each node, as far as ended attempts have reported it."""
    sizes: Counter[str] = Counter()
    for group, start, stop in select(view.experiment(ref.experiment), ref):
        for attempts in view.attempts(group, start, stop).values():
            sizes.update(
                {rank.node: rank.outputs.size for each in attempts for rank in each.ranks if rank.outputs}
            )
    return sizes


def is_reachable(state: State, name: str) -> bool:
    return name in state.nodes and state.nodes[name].contact == "heard"


@routes.get("/v1/experiments/{experiment}/outputs/{errand}/{node}", media=TAR)
async def outputs(context: RequestContext) -> Response:
    """Fetch one node's outputs, once. 202 means that the node is still sending them: ask again."""
    gateway, ref = context.gateway, await context.ref()
    operation_id, node = context.path("errand"), context.name("node")
    unknown = Problem(
        404, "These outputs were never asked for, or were fetched already; run `rota get` again."
    )
    if not (operation_id.isascii() and operation_id.endswith(f".{ref.experiment}")):
        raise unknown
    await gateway.follower.sync()
    waiting = node in gateway.state.nodes and operation_id in gateway.state.nodes[node].errands
    done = await gateway.wait_for_file_operation(operation_id, node, WAIT_SECONDS if waiting else 0)
    if done is None and not waiting:
        raise unknown
    if done is None and not is_reachable(gateway.state, node):
        raise Problem(409, f"{node} went away while it was sending outputs; try again when it is back.")
    if done is None:
        return Response(status_code=202)
    on_fetched = partial(uploads.archive_fetched, gateway, context.actor.user, operation_id, node)
    if done.blob is None:
        await asyncio.to_thread(on_fetched)
        raise Problem(409, f"{node} could not send its outputs. {done.error}")
    size = await asyncio.to_thread(gateway.blobs.size, done.blob)
    if size is None or not await asyncio.to_thread(is_result_of, gateway.blobs, done.blob, operation_id):
        raise unknown
    chunks = _stream_blob(
        gateway.blobs, done.blob, size, on_fetched if context.request.method == "GET" else None
    )
    return StreamingResponse(chunks, headers={"Content-Length": str(size)}, media_type=TAR)


async def _stream_blob(
    blobs: Blobs, digest: str, size: int, on_fetched: Callable[[], None] | None
) -> AsyncIterator[bytes]:
    """Stream a blob, and with `on_fetched` delete it. One that nobody fetches is collected after an hour.

    It is deleted before the last chunk is sent: a client that has all the bytes disconnects, which cancels this.
    """
    lease = await asyncio.to_thread(leases.hold, blobs, [digest])
    try:
        with await asyncio.to_thread(blobs.open, digest) as blob:
            while size and (chunk := await asyncio.to_thread(blob.read, CHUNK_BYTES)):
                size -= len(chunk)
                if on_fetched and not size:
                    await asyncio.to_thread(blobs.delete, digest)
                    await asyncio.to_thread(on_fetched)
                yield chunk
    finally:
        asyncio.get_running_loop().run_in_executor(None, blobs.remove, [lease])
