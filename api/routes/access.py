"""Tokens, browser sessions and policy."""

import time
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import asdict, replace
from starlette.responses import Response

from rota.api import auth
from rota.api.problems import Problem
from rota.api.queries import users
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.api.web.websocket import session_of
from rota.scheduler.policy.parsing import PolicyValue, read_value
from rota.schemas import views
from rota.schemas.base import codec
from rota.schemas.base.bounds import MAX_SECONDS, Name
from rota.schemas.base.ids import Role
from rota.schemas.messages import commands
from rota.schemas.spec.policy import CLUSTER, Actor, Policy, project_scope, user_scope

routes = Routes()

MAX_PROJECTS = 100
SESSION_SECONDS = 30 * 86_400


class TokenRequest(Struct, forbid_unknown_fields=True):
    """The token to create. An empty `projects` allows all projects."""

    user: Name
    role: Role
    projects: Annotated[list[Name], Meta(max_length=MAX_PROJECTS)] = []
    lifetime: Annotated[float, Meta(gt=0, le=MAX_SECONDS)] | None = None
    """How long the token is valid, in seconds. By default it never expires."""


class PolicyChange(Struct, forbid_unknown_fields=True):
    """Policy keys to set for a user, for a project, or with neither for the cluster."""

    set: dict[str, str | int | float | None]
    """The policy values by key, each as a user types it, such as `2h` or `8G`. Null unsets the key."""
    user: Name | None = None
    project: Name | None = None


@routes.get("/v1/tokens", "admin")
async def list_tokens(context: RequestContext) -> list[views.TokenInfo]:
    """List the tokens that are not revoked. Their secrets are not stored, so they are not shown."""
    auth.require_all_projects(context.actor)
    return list(map(users.token_info, context.gateway.state.tokens.values()))


@routes.post("/v1/tokens", "admin", status=201)
async def create_token(context: RequestContext, body: TokenRequest) -> views.NewToken:
    """Create a token. Its secret is in this answer only."""
    envelope = await context.envelope()
    secret = f"rota_{context.derive_secret(envelope)}"
    token = auth.token_for(secret, Actor(body.user, body.role, tuple(dict.fromkeys(body.projects))))
    token = replace(token, expires_at=body.lifetime and time.time() + body.lifetime)
    await context.gateway.commands.send(envelope, envelope.pack(commands.CreateToken(token)))
    if token.hash not in context.gateway.state.tokens:
        raise Problem(
            409, "This Idempotency-Key made a token that is revoked or was another's; use a new key."
        )
    return views.NewToken(token=secret, **asdict(users.token_info(context.gateway.state.tokens[token.hash])))


@routes.delete("/v1/tokens/{token}", "admin")
async def revoke_token(context: RequestContext) -> views.Changed:
    """Revoke a token by its id, and close its sockets."""
    return await context.change(commands.RevokeToken(context.name("token")))


@routes.post("/v1/session", "viewer", status=204)
async def sign_in(context: RequestContext) -> Response:
    """Sign a browser in: set a session cookie for this token, valid on this origin only."""
    response, request = Response(status_code=204), context.request
    response.set_cookie(
        auth.cookie_name(request),
        auth.secret_of(request),
        SESSION_SECONDS,
        path="/v1",
        secure=request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:"),
        httponly=True,
        samesite="strict",
    )
    return response


@routes.delete("/v1/session", "viewer", status=204)
async def sign_out(context: RequestContext) -> Response:
    """Sign a browser out, by deleting its session cookie, and close the sockets of its other tabs."""
    context.gateway.changes.fire(session_of(context.token.id))
    response = Response(status_code=204)
    response.delete_cookie(auth.cookie_name(context.request), path="/v1", httponly=True, samesite="strict")
    return response


@routes.get("/v1/policy")
async def show_policy(context: RequestContext) -> views.Policies:
    """The policy keys that are set, for the cluster, each user and each project."""
    policies, actor = context.gateway.state.policies, context.actor

    def of(prefix: str) -> dict[str, Policy]:
        return {
            scope.removeprefix(prefix): policy
            for scope, policy in policies.items()
            if scope.startswith(prefix)
        }

    return views.Policies(
        policies.get(CLUSTER, Policy()),
        {
            user: policy
            for user, policy in of(user_scope("")).items()
            if not actor.projects or user == actor.user
        },
        {project: policy for project, policy in of(project_scope("")).items() if actor.sees(project)},
    )


@routes.post("/v1/policy", "admin")
async def set_policy(context: RequestContext, body: PolicyChange) -> views.Changed:
    """Set or unset policy keys for the cluster, or for one user or project."""
    if body.user and body.project:
        raise Problem(422, "A policy is for a user or for a project; name only one.")
    scope = user_scope(body.user) if body.user else project_scope(body.project) if body.project else CLUSTER
    values = {key: _policy_value(key, value) for key, value in body.set.items()}
    unset = [key for key, value in values.items() if value is None]
    return await context.change(commands.SetPolicy(scope, codec.from_document(values, Policy), unset))


def _policy_value(key: str, typed: str | float | None) -> PolicyValue | None:
    try:
        return read_value(key, None if typed is None else str(typed))
    except ValueError as error:
        raise Problem(422, str(error)) from None
