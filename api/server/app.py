"""The Starlette application: every module's routes, bound to one gateway."""

from contextlib import ExitStack
from functools import partial
from importlib import import_module

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route, WebSocketRoute
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from rota.api.gateway import Gateway
from rota.api.problems import Problem
from rota.api.web.routing import Endpoint, Routes
from rota.schemas.base.units import quote

MODULES = [
    "routes.submissions",
    "routes.schedules",
    "routes.experiments",
    "routes.controls",
    "routes.interactive",
    "routes.logs",
    "routes.resources",
    "routes.nodes",
    "routes.maintenance",
    "routes.events",
    "routes.usage",
    "routes.access",
    "routes.blobs",
    "routes.files",
    "routes.outputs",
    "routes.sync",
    "routes.health",
    "routes.simulate",
    "routes.join",
    "routes.users",
    "routes.storage",
    "routes.doctor",
    "routes.notifications",
    "routes.provenance",
    "routes.topics",
    "routes.export",
    "routes.job_files",
    "routes.drafts",
    "routes.lookups",
    "sockets.events",
    "sockets.logs",
    "sockets.resources",
    "sockets.curves",
    "sockets.cluster",
    "sockets.experiments",
    "sockets.problems",
    "sockets.tunnels",
    "dashboard.routes",
]
"""Modules under `rota.api` that each define `routes`. `compat.NAME` is added for each system in the settings."""


def load_routes(compat: tuple[str, ...] = ()) -> list[Routes]:
    names = [*MODULES, *(f"compat.{name}" for name in compat)]
    return [import_module(f"rota.api.{name}").routes for name in names]


def make_app(gateway: Gateway) -> Starlette:
    modules = load_routes(gateway.settings.compat)
    endpoints = [endpoint for module in modules for endpoint in module.endpoints]
    by_path: dict[str, dict[str, Endpoint]] = {}
    sockets: list[BaseRoute] = []
    for endpoint in endpoints:
        if endpoint.method == "SOCKET":
            sockets.append(WebSocketRoute(endpoint.path, partial(endpoint.handle_socket, gateway)))
        else:
            by_path.setdefault(endpoint.path, {})[endpoint.method] = endpoint
    routes = [
        *(Route(path, _Dispatcher(gateway, methods), methods=methods) for path, methods in by_path.items()),
        *sockets,
        WebSocketRoute("/{rest:path}", _no_such_socket),
        *(mount for module in modules for mount in module.mounts),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _refused, Exception: _failed})
    app.router.redirect_slashes = False
    app.state.endpoints, app.state.gateway = endpoints, gateway
    return app


class _Dispatcher:
    """The ASGI application of one path, which passes each request to the endpoint of its method."""

    def __init__(self, gateway: Gateway, methods: dict[str, Endpoint]) -> None:
        self._gateway, self._methods = gateway, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive, send)
        endpoint = self._methods["GET" if request.method == "HEAD" else request.method]
        with ExitStack() as until_sent:
            response = await endpoint.handle(self._gateway, request, until_sent)
            self._gateway.responses[response.status_code] += 1
            await response(scope, receive, send)


async def _no_such_socket(websocket: WebSocket) -> None:
    await websocket.send_denial_response(
        Problem(404, "There is no such socket; /openapi.json lists them.").response()
    )


async def _refused(request: Request, error: Exception) -> Response:
    status, headers = (error.status_code, error.headers) if isinstance(error, HTTPException) else (400, None)
    detail = f"There is no route {request.method} {quote(request.scope['path'])}; /openapi.json lists them."
    return Problem(status, detail, dict(headers or {})).response()


async def _failed(request: Request, error: Exception) -> Response:
    request.app.state.gateway.responses[500] += 1
    return Problem(
        500, "The gateway failed on this request, which is a bug; its log has the details."
    ).response()
