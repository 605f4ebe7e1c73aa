"""The cluster and its nodes."""

from msgspec import Struct

from rota.api.queries import cluster, outputs
from rota.api.queries.overview import Overview
from rota.api.queries.paging import At, AtQuery, Paged, PageQuery
from rota.api.web import kafka_users
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.base.bounds import Count, Sentence
from rota.schemas.messages import commands

routes = Routes()


class NodesQuery(PageQuery, kw_only=True):
    """Pagination for the list of nodes."""

    at: At | None = None


class RemovalQuery(Struct):
    """Whether to shut the node out as well."""

    revoke: bool = False


class Draining(Struct, forbid_unknown_fields=True):
    """Why a node is drained, and whether to copy the files that only it holds to the blob store."""

    reason: Sentence | None = None
    evacuate: bool = False


class Scaling(Struct, forbid_unknown_fields=True):
    """How many nodes to keep undrained."""

    keep: Count


@routes.get("/v1/cluster")
async def show_cluster(context: RequestContext, query: AtQuery) -> Overview:
    """The nodes, the queue, and the jobs of unfinished experiments by state."""
    return await context.run_query(query.at, False, cluster.cluster, context.actor)


@routes.get("/v1/nodes")
async def list_nodes(context: RequestContext, query: NodesQuery) -> Paged[views.Node]:
    """List the nodes by name, with their latest readings."""
    return await context.run_query(
        query.at, False, cluster.nodes, context.actor, query.limit, context.cursor(query.cursor) or ""
    )


@routes.get("/v1/nodes/{node}")
async def show_node(context: RequestContext, query: AtQuery) -> views.Node:
    """Show one node."""
    return await context.run_query(query.at, False, cluster.node, context.actor, context.name("node"))


@routes.delete("/v1/nodes/{node}", "admin")
async def remove_node(context: RequestContext, query: RemovalQuery) -> views.Changed:
    """Remove a node that is drained or gone, or with `revoke` shut one out in any state, at once.

    The answer warns of outputs that exist only on that node.
    """
    name = context.name("node")
    changed = await context.change(commands.RevokeNode(name) if query.revoke else commands.RemoveNode(name))
    if query.revoke:
        changed.message += await kafka_users.apply_now(context.gateway)
    if (at_risk := await context.run_query(None, True, outputs.sole_copies, name)).jobs:
        fix = f" To keep them, start its agent again and run `rota drain {name} --evacuate`."
        changed.message += f" {at_risk.warning(name)}{'' if query.revoke else fix}"
    return changed


@routes.post("/v1/nodes/{node}/drain", "admin")
async def drain(context: RequestContext, body: Draining) -> views.Changed:
    """Place no more jobs on a node. With `evacuate`, the node's `evacuation` field shows the copying's progress."""
    return await context.change(commands.Drain(context.name("node"), body.reason or "", body.evacuate))


@routes.post("/v1/nodes/{node}/undrain", "admin")
async def undrain(context: RequestContext) -> views.Changed:
    """Let a drained node run jobs again."""
    return await context.change(commands.Undrain(context.name("node")))


@routes.post("/v1/scale", "admin")
async def scale(context: RequestContext, body: Scaling) -> views.Changed:
    """Drain all but `keep` nodes, or undo earlier such drains to reach that number."""
    return await context.change(commands.Keep(body.keep))
