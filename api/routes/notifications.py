"""Routes about notification channels, and the tasks that send to them."""

import asyncio
import math
import time
from contextlib import suppress

from msgspec import Struct

from rota.api.gateway import Gateway
from rota.api.notifications import transport, watches
from rota.api.notifications.channels import channels_of, public_url
from rota.api.notifications.delivery import Deliveries
from rota.api.notifications.message import Message
from rota.api.problems import Problem
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.live.notifications import CLUSTER, SECONDS_A_MESSAGE, Allowance
from rota.schemas import views
from rota.schemas.base.bounds import Name
from rota.schemas.http import notifications as http
from rota.schemas.messages import commands
from rota.schemas.spec.notifications import ClusterEvent, Notify, WorkEvent

routes = Routes()


class NewDefault(Struct, forbid_unknown_fields=True):
    """A channel, and the events of the caller's experiments that it is told of. With none, that is `end`."""

    channel: Name
    on: list[WorkEvent] = []


class Subscription(Struct, forbid_unknown_fields=True):
    """All the events of the cluster that a channel is told of. An empty list unsubscribes it."""

    on: list[ClusterEvent]


@routes.get("/v1/notifications")
async def show_notifications(context: RequestContext) -> http.Notifications:
    """List the channels with the state of their delivery, and show the caller's default."""
    channels = channels_of(context.gateway)
    await channels.checked.wait()
    own = context.gateway.state.notifications.defaults.get(context.actor.user)
    default = http.NotifyDefault(own.channel, list(own.on), own.projects) if own else None
    return http.Notifications(channels.views(), default)


@routes.put("/v1/notifications/default")
async def set_notify_default(context: RequestContext, body: NewDefault) -> views.Changed:
    """Choose the channel for the caller's experiments that have no `notify`, in the projects of this token."""
    channels_of(context.gateway).require(body.channel)
    on = tuple(dict.fromkeys(body.on)) or Notify().on
    return await context.change(commands.SetNotifyDefault(Notify(body.channel, on)))


@routes.delete("/v1/notifications/default")
async def clear_notify_default(context: RequestContext) -> views.Changed:
    """Leave the caller without a default channel."""
    return await context.change(commands.SetNotifyDefault(Notify()))


@routes.put("/v1/channels/{channel}/subscription", "admin")
async def subscribe_channel(context: RequestContext, body: Subscription) -> views.Changed:
    """Choose the events of the cluster that a channel is told of."""
    name = context.name("channel")
    if body.on or name not in context.gateway.state.notifications.subscriptions:
        channels_of(context.gateway).require(name, 404)
    return await context.change(commands.SubscribeChannel(name, list(dict.fromkeys(body.on))))


@routes.post("/v1/channels/{channel}/test")
async def test_channel(context: RequestContext) -> views.Changed:
    """Send a test message now, from this gateway. The status is 424 if the channel does not take it."""
    gateway, actor, name = context.gateway, context.actor, context.name("channel")
    channels = channels_of(gateway)
    channels.require(name, 404)
    if actor.role != "admin":
        _spend(channels.tests.setdefault((name, actor.user), Allowance()))
    lines = [f"{actor.user} tested the channel {name}.", f"{public_url(gateway.settings).rstrip('/')}/#/"]
    async with gateway.user_workers.take(actor):
        error = await transport.send(channels.urls[name], Message("A test message from Rota", lines))
    if error:
        raise Problem(
            424, f"The channel {name} fails, as {error}; an admin should check its service and its URL."
        )
    if (found := gateway.state.notifications.channels.get(name)) and found.failures:
        with suppress(Problem):  # without a scheduler, the next retry finds that the channel works
            await channels.command(commands.FinishDelivery(name, channels.gateway_name, CLUSTER, 0))
    return views.Changed(f"The channel {name} took a test message.", 1, gateway.state.position, [])


def _spend(allowance: Allowance) -> None:
    if allowance.left(now := time.time()) <= 0:
        wait = {"Retry-After": str(math.ceil(SECONDS_A_MESSAGE))}
        raise Problem(429, "You have sent this channel too many test messages; wait a minute.", wait)
    allowance.spend(now)


@routes.background
async def send_notifications(gateway: Gateway) -> None:
    channels = channels_of(gateway)
    gateway.monitor.other_checks.append(channels.problems)
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(channels.check_urls())
        tasks.create_task(Deliveries(gateway).run())
        if channels.urls:
            tasks.create_task(watches.report_deadlines(gateway))
            tasks.create_task(watches.ProblemWatch(gateway).run())
