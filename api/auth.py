"""Authentication and role checks: a request is identified by a bearer token, or by a browser's session cookie."""

import hashlib
from typing import Literal
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from rota.api.problems import Problem
from rota.schemas.base.ids import Role
from rota.schemas.spec.policy import Actor, Token

Access = Literal["open", "agent", "viewer", "member", "admin"]
"""The lowest role that a route requires. An `open` route needs no token."""

CHALLENGE = {"WWW-Authenticate": "Bearer"}

_ROLES: tuple[Role, ...] = ("agent", "viewer", "member", "admin")


def hash_of(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def token_for(secret: str, actor: Actor) -> Token:
    """The record of a token that the journal stores. Its id is public, so the id must reveal none of the hash."""
    hashed = hash_of(secret)
    return Token(hash_of(hashed)[:12], hashed, actor)


def job_token_id(job: str, attempt: int) -> str:
    return f"{job} {attempt}"


def cookie_name(connection: HTTPConnection) -> str:
    """The session cookie's name, which depends on the host and port.

    Browsers share cookies between ports, and two clusters on one host must not sign each other out.
    """
    return f"rota-{hash_of(connection.headers.get('host', ''))[:8]}"


def secret_of(connection: HTTPConnection) -> str:
    scheme, _, secret = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() in ("bearer", "token") and secret.strip():
        return secret.strip()
    if connection.scope["type"] == "websocket" and (in_query := connection.query_params.get("token")):
        return in_query
    if cookie := connection.cookies.get(cookie_name(connection)):
        _require_own_origin(connection)
        return cookie
    raise Problem(
        401, "This needs a token: send `Authorization: Bearer TOKEN`, or run `rota login`.", CHALLENGE
    )


def _require_own_origin(connection: HTTPConnection) -> None:
    """Refuse a session cookie that a page of another origin sent.

    `SameSite` is not enough: a job's own web page, on another port of this host, counts as the same site.
    """
    headers = connection.headers
    if "origin" in headers:
        own = _host_of(headers["origin"]) == headers.get("host")
    else:
        # Browsers send `Origin` with every WebSocket, and with every request other than GET and HEAD.
        own = connection.scope.get("method") in ("GET", "HEAD")
    if not own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise Problem(403, "A page of another origin cannot use this browser's session; send a bearer token.")


def _host_of(origin: str) -> str | None:
    try:
        return urlsplit(origin).netloc
    except ValueError:
        return None


def require(actor: Actor, access: Access) -> None:
    if access != "open" and _ROLES.index(actor.role) < _ROLES.index(access):
        raise Problem(
            403, f"This needs the role {access}, and the token has {actor.role}; ask an admin for another."
        )


def require_all_projects(actor: Actor) -> None:
    if actor.projects:
        raise Problem(403, "This spans all projects, and the token is limited to some; use one that is not.")
