"""A project's synced folders: the nodes' routes for its manifest, and `rota sync`."""

import asyncio
import hashlib
from contextlib import suppress

from rota.api.gateway import Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.routes.files import WAIT_SECONDS, is_reachable
from rota.api.stores import leases
from rota.api.stores.blobs import Blobs
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.live.node import Node
from rota.schemas.base import codec
from rota.schemas.base.units import quote
from rota.schemas.http.manifest import (
    MAX_MANIFEST_BYTES,
    Current,
    Manifest,
    Publication,
    check_path,
    is_under,
)
from rota.schemas.http.transfers import SyncProgress, SyncRequest, SyncStarted
from rota.schemas.messages.commands import PublishFolders, SendFileOperation
from rota.schemas.messages.file_operations import SyncFolders

routes = Routes()

REMOVAL_TRIES = 20


@routes.get("/v1/projects/{project}/sync", access="agent")
async def current(context: RequestContext) -> Current:
    """Get the digest of the blob that lists a project's synced files."""
    project = _project(context)
    # Catch up first: a job must see what earlier jobs published, through any gateway.
    await context.gateway.follower.sync()
    return Current(context.gateway.state.manifests.get(project))


@routes.post("/v1/projects/{project}/sync/manifest", access="agent")
async def publish(context: RequestContext, body: Publication) -> Current:
    """For nodes: replace a project's manifest. 409 means that `base` is no longer the current one."""
    project = _project(context)
    if context.actor.role not in ("agent", "admin"):
        raise Problem(403, f"Only nodes publish a manifest; run `rota sync {project}`.")
    await asyncio.to_thread(_read, context.gateway.blobs, body.manifest)
    await context.command(PublishFolders(project, body.base, body.manifest))
    return Current(body.manifest)


@routes.post("/v1/projects/{project}/sync")
async def start(context: RequestContext, body: SyncRequest) -> SyncStarted:
    """Have every node publish its changes and update its copy, or remove a path from them all.

    Only an admin, or the user who published every file under the path, may remove it.
    """
    project, gateway = _project(context), context.gateway
    await gateway.follower.sync()
    if project not in gateway.state.manifests:
        raise Problem(
            404, f"Project {project} has no synced folders; run an experiment with `sync` in it first."
        )
    removed = 0 if body.remove is None else await _remove(context, project, body.remove)
    operation = SyncFolders(project, context.actor.user if body.remove is None else "")
    nodes = [node.name for node in gateway.state.nodes.values() if not _is_already_pending(node, operation)]
    done = await context.command(SendFileOperation(operation, nodes))
    return SyncStarted(done.id, removed)


def _is_already_pending(node: Node, operation: SyncFolders) -> bool:
    """Whether an unreachable node already has this sync pending, and will run it when it returns.

    A removal is always sent again: the node may have run the earlier one without having reported it yet.
    """
    return bool(operation.user) and node.contact != "heard" and operation in node.errands.values()


async def _remove(context: RequestContext, project: str, text: str) -> int:
    try:
        path = check_path(text)
    except ValueError as error:
        raise Problem(422, f"{error}.") from None
    blobs, removal = context.gateway.blobs, (await context.envelope()).id
    for _ in range(REMOVAL_TRIES):
        base = context.gateway.state.manifests[project]
        try:
            manifest = await asyncio.to_thread(_read, blobs, base)
        except Problem:
            await context.gateway.follower.sync()
            if context.gateway.state.manifests[project] == base:
                raise
            continue  # it was replaced, and collected
        if not any(is_under(path, folder) or is_under(folder, path) for folder in manifest.folders):
            folders = ", ".join(list(manifest.folders)[:8])
            raise Problem(404, f"{quote(path)} is in no synced folder of {project}; they are {folders}.")
        if removal not in manifest.removals.values():  # else this is a retry of a removal that was allowed
            await _require_publisher(context, project, manifest, path)
        removed = await asyncio.to_thread(manifest.remove, path, removal)
        digest, lease = await asyncio.to_thread(_write, blobs, manifest)
        try:
            await context.command(PublishFolders(project, base, digest, removed=path), salt=base)
        except Problem as problem:
            if problem.status != 504:  # else it may yet be published, and the lease is left to expire
                await asyncio.to_thread(blobs.remove, [lease])
            if problem.status != 409:
                raise
        else:
            await asyncio.to_thread(blobs.remove, [lease])
            return removed
    raise Problem(409, f"Nodes kept publishing {project} meanwhile, so nothing was removed; try again.")


async def _require_publisher(context: RequestContext, project: str, manifest: Manifest, path: str) -> None:
    """A member may remove only files that they published, or anything in a project that is theirs alone."""
    user = context.actor.user
    if context.actor.role == "admin" or context.gateway.recorder.store().is_only_user(user, project):
        return
    files = await asyncio.to_thread(list, (name for name in manifest.files if is_under(name, path)))
    if not files:
        raise Problem(
            403,
            f"Nothing is published at {quote(path)}, and what nodes hold there may be another user's; "
            f"run `rota sync {project}` first, or ask an admin.",
        )
    if foreign := next((name for name in files if manifest.publishers.get(name) != user), None):
        if publisher := manifest.publishers.get(foreign):
            raise Problem(
                403, f"{publisher} published {quote(foreign)}, so nothing was removed; ask them, or an admin."
            )
        raise Problem(
            403, f"Who published {quote(foreign)} is not on record, so nothing was removed; ask an admin."
        )


@routes.get("/v1/projects/{project}/sync/errands/{errand}")
async def progress(context: RequestContext) -> SyncProgress:
    """Show each node's progress with a sync, after waiting a few seconds for the nodes to finish."""
    gateway, operation_id = context.gateway, context.name("errand")
    _project(context)
    await gateway.follower.sync()
    with suppress(TimeoutError), gateway.changes.watch(notify.ANY_FACT) as event:
        async with asyncio.timeout(WAIT_SECONDS):
            while _working(gateway, operation_id):
                await notify.changed(event)
    store = gateway.recorder.store()
    ended = {name: done for name in gateway.state.nodes if (done := store.file_operation(operation_id, name))}
    return SyncProgress(
        done=[name for name, done in ended.items() if done.error is None],
        working=_working(gateway, operation_id),
        away=[
            name
            for name in gateway.state.nodes
            if name not in ended and not is_reachable(gateway.state, name)
        ],
        failed={name: done.error for name, done in ended.items() if done.error is not None},
    )


def _working(gateway: Gateway, operation_id: str) -> list[str]:
    return [
        node.name
        for node in gateway.state.nodes.values()
        if node.contact == "heard" and operation_id in node.errands
    ]


def _project(context: RequestContext) -> str:
    project = context.name("project")
    if not context.actor.sees(project):
        raise Problem(403, f"The token is not for project {project}; ask an admin for one that is.")
    return project


def _read(blobs: Blobs, digest: str) -> Manifest:
    try:
        with blobs.open(digest) as blob:
            return codec.decode(blob.read(MAX_MANIFEST_BYTES), Manifest)
    except FileNotFoundError:
        raise Problem(404, f"The manifest {digest} is not in the blob store; upload or restore it.") from None
    except codec.Malformed as error:
        raise Problem(
            422, f"The blob {digest} is no manifest of this release ({error}); upgrade Rota."
        ) from None


def _write(blobs: Blobs, manifest: Manifest) -> tuple[str, str]:
    """Store a manifest, and return its digest and the lease that holds it."""
    content = codec.encode(manifest)
    lease = leases.hold(blobs, [hashlib.sha256(content).hexdigest()])
    return blobs.put(content), lease
