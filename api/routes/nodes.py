"""The cluster and its nodes."""

from msgspec import Struct

from rota.api.queries import cluster, outputs
from rota.api.queries.paging import At, AtQuery, Paged, PageQuery
from rota.api.web.context import Call
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.base.bounds import Count, Sentence
from rota.schemas.messages import commands

routes = Routes()


class NodesQuery(PageQuery, kw_only=True):
    at: At | None = None


class Draining(Struct, forbid_unknown_fields=True):
    reason: Sentence | None = None
    evacuate: bool = False


class Scaling(Struct, forbid_unknown_fields=True):
    keep: Count


@routes.get("/v1/cluster")
async def show_cluster(call: Call, query: AtQuery) -> views.Cluster:
    """The nodes, the queue, and the jobs of unfinished experiments by state."""
    return await call.ask(query.at, False, cluster.cluster, call.actor)


@routes.get("/v1/nodes")
async def list_nodes(call: Call, query: NodesQuery) -> Paged[views.Node]:
    """List the nodes by name, with their latest readings."""
    return await call.ask(
        query.at, False, cluster.nodes, call.actor, query.limit, call.cursor(query.cursor) or ""
    )


@routes.get("/v1/nodes/{node}")
async def show_node(call: Call, query: AtQuery) -> views.Node:
    """Show one node."""
    return await call.ask(query.at, False, cluster.node, call.actor, call.name("node"))


@routes.delete("/v1/nodes/{node}", "admin")
async def remove_node(call: Call) -> views.Changed:
    """Forget a node that is drained or gone. The answer warns of outputs that only it holds."""
    name = call.name("node")
    changed = await call.change(commands.RemoveNode(name))
    if (held := await call.ask(None, True, outputs.holdings, name)).jobs:
        fix = f"To keep them, start its agent again and run `rota drain {name} --evacuate`."
        changed.message += f" {held.warning(name)} {fix}"
    return changed


@routes.post("/v1/nodes/{node}/drain", "admin")
async def drain(call: Call, body: Draining) -> views.Changed:
    """Place no more work on a node. With `evacuate`, follow the rest in the node's `evacuation`."""
    return await call.change(commands.Drain(call.name("node"), body.reason or "", body.evacuate))


@routes.post("/v1/nodes/{node}/undrain", "admin")
async def undrain(call: Call) -> views.Changed:
    """Let a node take work again."""
    return await call.change(commands.Undrain(call.name("node")))


@routes.post("/v1/scale", "admin")
async def scale(call: Call, body: Scaling) -> views.Changed:
    """Drain all but that many nodes, or take back earlier such drains."""
    return await call.change(commands.Keep(body.keep))
