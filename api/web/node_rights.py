"""What a node's token may ask of a gateway: only what its own jobs and file operations need.

`RULES` has the routes that are open to nodes, and any other is refused. The shared agent token does not say which
node has it. So it may ask anything while it admits new nodes, and afterwards what any of its remaining nodes may.
"""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from rota.api import auth
from rota.api.problems import Problem
from rota.api.web import sync_versions, tunnels
from rota.api.web.context import RequestContext
from rota.api.web.node_work import NodeWork
from rota.schemas.base import codec
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import JobAttempt

Rule = Callable[[RequestContext, list[str]], Awaitable[bool]]
"""Whether one of these nodes may make the request."""


async def check(context: RequestContext, method: str, path: str) -> None:
    """Raise Problem unless the calling node may make this request. `path` is the route's pattern."""
    gateway = context.gateway
    credentials = gateway.state.credentials
    if (own := credentials.holders.get(context.token.hash)) is None:
        if credentials.shared == "open" and context.token.hash in gateway.state.tokens:
            return
        if credentials.shared != "closed" or context.token.hash not in gateway.state.tokens:
            raise Problem(
                401,
                "The token that nodes shared is retired; join this node with a token from `rota join-token`.",
                auth.CHALLENGE,
            )
    if rule := RULES.get((method, path)):
        nodes = [own] if own else credentials.sharing(gateway.state.nodes)
        if await rule(context, nodes):
            return
        # A node may hear of its work before this gateway does.
        is_current = await gateway.follower.sync()
        if await rule(context, nodes):
            return
        if not is_current:
            raise Problem(503, "The gateway is behind the journal; try again.")
    raise Problem(
        403, f"No job or file operation of {own or 'this node'} needs this, so it may not ask for it."
    )


def _work(context: RequestContext, nodes: list[str]) -> list[NodeWork]:
    known = context.gateway.state.nodes
    return [NodeWork(context.gateway, known[name]) for name in nodes if name in known]


def _ref(context: RequestContext, job: str) -> Ref | None:
    try:
        return Ref.parse(f"{context.path('experiment')}/{job}")
    except ValueError:
        return None


def _may_read(context: RequestContext, nodes: list[str], jobs: list[str]) -> bool:
    readable = {ref for work in _work(context, nodes) for ref in work.readable_outputs()}
    refs = [_ref(context, job) for job in jobs]
    return bool(refs) and all(
        ref and (ref in readable or ref._replace(cell=None) in readable) for ref in refs
    )


async def _always(context: RequestContext, nodes: list[str]) -> bool:
    return True


async def _blob(context: RequestContext, nodes: list[str]) -> bool:
    if context.request.method == "HEAD":  # a node asks this before each upload, and learns no content
        return True
    digest = context.path("digest")
    if any(work.is_given(digest) for work in _work(context, nodes)):
        return True
    versions = sync_versions.of(context.gateway)
    for project in {project for work in _work(context, nodes) for project in work.synced_projects()}:
        if await versions.includes(context.token.id, project, digest):
            return True
    return any(work.lists_own_outputs(digest) for work in _work(context, nodes))


async def _own_project(context: RequestContext, nodes: list[str]) -> bool:
    return any(context.path("project") in work.synced_projects() for work in _work(context, nodes))


async def _own_job(context: RequestContext, nodes: list[str]) -> bool:
    ref = _ref(context, context.path("job"))
    return any(job.ref == ref for work in _work(context, nodes) for job in work.jobs())


async def _locations(context: RequestContext, nodes: list[str]) -> bool:
    return _may_read(context, nodes, [context.path("job")])


class _FilesWanted(Struct):
    """The fields of a `FileRequest` that say whose files it asks for."""

    jobs: list[JobAttempt]
    loose_files: bool = False


_read_files_wanted = codec.decoder(_FilesWanted)


async def _files(context: RequestContext, nodes: list[str]) -> bool:
    try:
        wanted = _read_files_wanted(await context.body())
    except codec.Malformed:
        return False
    return not wanted.loose_files and _may_read(context, nodes, [each.job for each in wanted.jobs])


async def _itself(context: RequestContext, nodes: list[str]) -> bool:
    return context.path("node") in nodes


async def _own_transfer(context: RequestContext, nodes: list[str]) -> bool:
    return any(context.path("digest") in work.transfers() for work in _work(context, nodes))


async def _own_tunnel(context: RequestContext, nodes: list[str]) -> bool:
    if (entry := tunnels.ENTRIES.get(context.path("tunnel"))) is None:
        return True  # the route answers 404, and the node asks the next gateway
    rank = context.connection.query_params.get("rank") or "0"
    return any(str(number) == rank and each.node in nodes for number, each in entry.ranks.items())


RULES: dict[tuple[str, str], Rule] = {
    ("GET", "/v1/status"): _always,
    ("PUT", "/v1/blobs/{digest}"): _always,  # a blob is stored before any fact names it
    ("GET", "/v1/blobs/{digest}"): _blob,
    ("GET", "/v1/projects/{project}/sync"): _own_project,
    ("POST", "/v1/projects/{project}/sync/manifest"): _own_project,
    ("GET", "/v1/experiments/{experiment}/jobs/{job}/inputs"): _own_job,
    ("GET", "/v1/experiments/{experiment}/jobs/{job}/locations"): _locations,
    ("POST", "/v1/experiments/{experiment}/files"): _files,
    ("GET", "/v1/nodes/{node}/outputs"): _itself,
    ("GET", "/v1/transfers/{digest}"): _own_transfer,
    ("PUT", "/v1/transfers/{digest}"): _own_transfer,
    ("SOCKET", "/v1/ws/tunnels/{tunnel}"): _own_tunnel,
}
