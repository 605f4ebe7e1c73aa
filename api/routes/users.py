"""Routes that list and remove users."""

import time

from rota.api import auth
from rota.api.queries import users
from rota.api.storage import usage
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.schemas import views
from rota.schemas.messages import commands

routes = Routes()


@routes.get("/v1/users", "admin")
async def list_users(context: RequestContext) -> list[views.User]:
    """List everyone who has a token or has submitted work, by name."""
    auth.require_all_projects(context.actor)
    gateway = context.gateway
    disk = await usage.bytes_by_user(gateway)
    return users.listed(gateway.state, gateway.seen_at, disk, time.time())


@routes.delete("/v1/users/{user}", "admin")
async def remove_user(context: RequestContext) -> views.Changed:
    """Revoke a user's tokens and cancel their work. Their files and history stay."""
    return await context.change(commands.RemoveUser(context.name("user")))
