"""A role's `/healthz`, `/readyz` and `/metrics`, served on threads so that no client can hold up its loop."""

import contextlib
import socket
import threading
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Self

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

CLIENT_TIMEOUT_SECONDS = 10
_TEXT = "text/plain; charset=utf-8"


class MetricsServer:
    """An HTTP server for health checks and Prometheus scrapes, running on background threads."""

    def __init__(
        self, listen: str, port: int, registry: CollectorRegistry, unready: Callable[[], str | None]
    ) -> None:
        """Binds at once. `unready` gives the reason why the role cannot work yet, or None."""
        self._server = _Server(listen, port, registry, unready)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.25,), name="metrics", daemon=True).start()

    def add_text(self, text: Callable[[], bytes]) -> None:
        """Begin each scrape with these lines, which may raise TimeoutError."""
        self._server.texts.append(text)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server(ThreadingHTTPServer):
    def __init__(
        self, listen: str, port: int, registry: CollectorRegistry, unready: Callable[[], str | None]
    ) -> None:
        self.address_family = socket.AF_INET6 if ":" in listen else socket.AF_INET
        self.registry = registry
        self.unready = unready
        self.texts: list[Callable[[], bytes]] = []
        super().__init__((listen, port), _Handler)

    def server_bind(self) -> None:
        """Bind without HTTPServer's reverse DNS look-up, which can take seconds."""
        TCPServer.server_bind(self)


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = CLIENT_TIMEOUT_SECONDS

    def do_GET(self) -> None:
        match self.path.partition("?")[0]:
            case "/healthz":
                self._answer(HTTPStatus.OK, b"ok\n")
            case "/readyz":
                reason = self.server.unready()
                status = HTTPStatus.OK if reason is None else HTTPStatus.SERVICE_UNAVAILABLE
                self._answer(status, f"{reason or 'ready'}\n".encode())
            case "/metrics":
                self._scrape()
            case _:
                self._answer(HTTPStatus.NOT_FOUND, b"Ask for /healthz, /readyz or /metrics.\n")

    def _scrape(self) -> None:
        encode, content_type = choose_encoder(self.headers.get("Accept", ""))
        try:
            body = b"".join([*(text() for text in self.server.texts), encode(self.server.registry)])
        except TimeoutError:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"The process is too busy to be measured.\n")
        else:
            self._answer(HTTPStatus.OK, body, content_type)

    def _answer(self, status: HTTPStatus, body: bytes, content_type: str = _TEXT) -> None:
        with contextlib.suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Log no requests: a line for each scrape would bury the rest of the log."""
