"""Routes as plain functions. Their annotations drive both the checking of requests and `/openapi.json`."""

import asyncio
import codecs
import re
import sqlite3
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, get_type_hints
from urllib.parse import quote, urlencode

import msgspec
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.routing import BaseRoute
from starlette.websockets import WebSocket

from rota.api import auth, user_limits
from rota.api.auth import Access
from rota.api.gateway import BackgroundTask, Gateway
from rota.api.ingest import notify
from rota.api.problems import Problem
from rota.api.queries.paging import Paged
from rota.api.web import disconnects, node_rights
from rota.api.web.context import RequestContext
from rota.api.web.websocket import Socket
from rota.schemas.base import codec

H = TypeVar("H", bound=Callable[..., Awaitable[Any]])

JSON = "application/json"
BYTES = "application/octet-stream"
MAX_BODY_BYTES = 64 * 1024
MAX_QUERY_BYTES = 8 * 1024
MAX_SOCKETS = 10_000
"""Past this many, only admins and nodes may open a socket."""
START_SECONDS = 10.0
"""How long a request waits for a gateway that is starting."""

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


@dataclass
class Endpoint:
    """One route: its handler, the role that it requires, and its limits."""

    method: str
    """The HTTP method, or `SOCKET` for a WebSocket."""
    path: str
    handler: Callable[..., Awaitable[Any]]
    access: Access
    status: int = 200
    max_bytes: int = MAX_BODY_BYTES
    accepts: str | None = None
    """The media type of a body that the handler reads itself."""
    media: str = JSON
    """The media type of a Response that the handler builds itself."""
    when_broken: bool = False
    """Whether the route still answers after the gateway has stopped at a fact that breaks an invariant."""
    hints: dict[str, Any] = field(init=False)

    def __post_init__(self) -> None:
        self.hints = get_type_hints(self.handler, include_extras=True)

    async def handle(self, gateway: Gateway, request: Request, until_sent: ExitStack) -> Response:
        """The caller must close `until_sent` once the response has been sent, which for a stream is much later."""
        context = RequestContext(gateway, request, self.max_bytes)
        try:
            arguments = await self._authorize_and_parse(context)
            if self.access != "open":
                until_sent.enter_context(gateway.user_requests.hold(context.actor))
            if "body" in self.hints:
                arguments["body"] = _parse_body(await context.body(), self.hints["body"])
            # Cancel a GET if its client disconnects. Other requests may write, so they run to their end.
            async with disconnects.cancelling(request.scope) if self.method == "GET" else nullcontext():
                result = await self.handler(context, **arguments)
            response = self._respond(context, result)
        except Problem as problem:
            response = problem.response()
        except ClientDisconnect:
            response = Problem(400, "The request was cut short; send it again.").response()
        except asyncio.CancelledError:
            if not gateway.stopping:
                raise
            # uvicorn would answer 500, which clients do not retry.
            response = Problem(504, "The gateway stopped before it had an answer; try again.").response()
        except (sqlite3.OperationalError, OSError) as error:
            response = _storage_problem(gateway, error).response()
        for name, value in _PRIVATE.items():
            response.headers.setdefault(name, value)
        return response

    async def handle_socket(self, gateway: Gateway, websocket: WebSocket) -> None:
        socket = Socket(gateway, websocket)
        gateway.sockets += 1
        try:
            arguments = await self._authorize_and_parse(socket)
            if gateway.sockets > MAX_SOCKETS and user_limits.is_bounded(socket.actor):
                raise Problem(
                    503, f"This gateway has its limit of {MAX_SOCKETS:,} sockets open; use another."
                )
            with gateway.user_sockets.hold(socket.actor):
                await socket.serve(lambda: self.handler(socket, **arguments))
        except Problem as problem:
            await socket.refuse(problem)
        finally:
            gateway.sockets -= 1

    async def _authorize_and_parse(self, context: RequestContext) -> dict[str, Any]:
        if self.access != "open":
            secret = auth.secret_of(context.connection)
            if not context.gateway.ready or context.gateway.follower.broken:
                await self._until_ready(context.gateway)
            await context.sign_in(self.access, secret)
            if context.actor.role == "agent":
                await node_rights.check(context, self.method, self.path)
        return (
            {"query": _parse_query(context.connection, self.hints["query"])} if "query" in self.hints else {}
        )

    async def _until_ready(self, gateway: Gateway) -> None:
        with suppress(TimeoutError), gateway.changes.watch(notify.ANY_FACT) as event:
            async with asyncio.timeout(START_SECONDS):
                while not (gateway.ready or gateway.follower.broken):
                    await notify.changed(event)
        if (why := unready(gateway)) and not (gateway.follower.broken and self.when_broken):
            raise Problem(503, why)

    def _respond(self, context: RequestContext, result: object) -> Response:
        if isinstance(result, Response):
            return result
        headers = {}
        if isinstance(result, Paged):
            if result.next is not None:
                query = dict(context.request.query_params) | {"cursor": context.make_cursor(result.next)}
                headers["Link"] = f'<{quote(context.request.scope["path"])}?{urlencode(query)}>; rel="next"'
            result = result.items
        return Response(codec.encode(result), self.status, headers, JSON)


def unready(gateway: Gateway) -> str | None:
    """Why the gateway cannot answer, if it cannot."""
    if gateway.follower.broken or gateway.ready:
        return gateway.follower.broken
    if gateway.follower.caught_up:
        return "The gateway is waiting for a scheduler to lead; start `rota processor`, and try again."
    return "The gateway is still reading the journal; try again shortly."


def _storage_problem(gateway: Gateway, error: Exception) -> Problem:
    """A 503 for a storage error.

    An error without a file name, such as SQLite's, is put down to the gateway's folder.
    """
    path = getattr(error, "filename", None) or gateway.folder
    cause = getattr(error, "strerror", None) or error
    return Problem(503, f"The gateway's storage failed at {path} ({cause}); an admin must check that disk.")


def _parse_query(connection: HTTPConnection, kind: type) -> Any:
    if len(connection.scope["query_string"]) > MAX_QUERY_BYTES:
        raise Problem(414, f"The query is over {MAX_QUERY_BYTES} bytes; shorten it.")
    # Ignore empty parameters, since an HTML form sends its blank fields too.
    given = {name: value for name, value in connection.query_params.items() if value}
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise Problem(
            422, f"The query is wrong: {_plain(error)}; /openapi.json lists what it takes."
        ) from None


def _parse_body(body: bytes, kind: type) -> Any:
    try:
        return codec.decode(body.removeprefix(codecs.BOM_UTF8) or b"{}", kind)
    except codec.Malformed as error:
        raise Problem(
            422, f"The body is wrong: {_plain(error)}; /openapi.json lists what it takes."
        ) from None


def _plain(error: Exception) -> str:
    text = re.sub(r" - at `\$\.?", " at `", codec.in_words(error))
    return text[:1].lower() + text[1:]


class Routes:
    """The routes of one module."""

    def __init__(self) -> None:
        self.endpoints: list[Endpoint] = []
        self.mounts: list[BaseRoute] = []
        """Plain Starlette routes, for paths that are not part of the API, such as the dashboard's."""
        self.tasks: list[BackgroundTask] = []

    def background(self, task: BackgroundTask) -> BackgroundTask:
        """Register a task that runs from when the gateway is ready. If it raises, the gateway stops."""
        self.tasks.append(task)
        return task

    def get(self, path: str, access: Access = "viewer", **options: Any) -> Callable[[H], H]:
        return self._add("GET", path, access, options)

    def post(self, path: str, access: Access = "member", **options: Any) -> Callable[[H], H]:
        return self._add("POST", path, access, options)

    def put(self, path: str, access: Access = "member", **options: Any) -> Callable[[H], H]:
        return self._add("PUT", path, access, options)

    def delete(self, path: str, access: Access = "member", **options: Any) -> Callable[[H], H]:
        return self._add("DELETE", path, access, options)

    def socket(self, path: str, access: Access = "viewer") -> Callable[[H], H]:
        return self._add("SOCKET", path, access, {})

    def _add(self, method: str, path: str, access: Access, options: dict[str, Any]) -> Callable[[H], H]:
        """A decorator that registers a handler. A part of the path in square brackets is optional."""

        def register(handler: H) -> H:
            for each in dict.fromkeys((re.sub(r"\[.*\]", "", path), re.sub(r"[\[\]]", "", path))):
                self.endpoints.append(Endpoint(method, each, handler, access, **options))
            return handler

        return register
