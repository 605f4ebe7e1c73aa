"""Maintenance windows, drains by label, and the task that watches for idle GPUs."""

import time

from msgspec import Struct

from rota.api.problems import Problem
from rota.api.readers import idle_gpus
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.base.bounds import Name, Seconds, Sentence
from rota.schemas.base.units import parse_future_time
from rota.schemas.messages import commands

routes = Routes()
routes.background(idle_gpus.watch)


class NodeSelection(Struct, forbid_unknown_fields=True):
    """One node by name, or every node that has all these labels."""

    node: Name | None = None
    labels: commands.Labels = {}

    @property
    def selector(self) -> str | dict[str, str]:
        if (self.node is None) == (not self.labels):
            raise Problem(422, "Give either `node` or `labels`.")
        return self.node or self.labels


class DrainRequest(NodeSelection, forbid_unknown_fields=True):
    """Nodes to drain. With `at`, `duration` or `evict`, it is for a maintenance window."""

    reason: Sentence = ""
    at: Sentence | None = None
    """The window's start: RFC 3339, or a delay such as `+2h`. By default, now."""
    duration: Seconds | None = None
    """By default, the window lasts until the nodes are undrained."""
    evict: bool = False


class UndrainRequest(NodeSelection, forbid_unknown_fields=True):
    """Nodes to undrain. `keep_later` keeps their maintenance windows that have not started."""

    keep_later: bool = False


@routes.post("/v1/drain", "admin")
async def drain_nodes(context: RequestContext, body: DrainRequest) -> views.Changed:
    """Drain a node, or the nodes with some labels, now or for a maintenance window."""
    nodes = body.selector
    if body.at is not None or body.duration is not None or body.evict:
        window = commands.ScheduleMaintenance(nodes, _start(body.at), body.duration, body.evict, body.reason)
        return await context.change(window)
    if isinstance(nodes, str):
        return await context.change(commands.Drain(nodes, body.reason))
    return await context.change(commands.DrainLabelled(nodes, body.reason))


@routes.post("/v1/undrain", "admin")
async def undrain_nodes(context: RequestContext, body: UndrainRequest) -> views.Changed:
    """Let a node, or the nodes with some labels, run jobs again, and cancel their maintenance windows."""
    if isinstance(nodes := body.selector, str):
        return await context.change(commands.Undrain(nodes, body.keep_later))
    return await context.change(commands.UndrainLabelled(nodes, body.keep_later))


def _start(text: str | None) -> float | None:
    try:
        # A time before 1970 becomes one that the scheduler can decode, and refuses as past.
        return None if text in (None, "now") else max(1.0, parse_future_time(text or "", time.time()))
    except ValueError as error:
        raise Problem(422, f"`at`: {error}.") from None
