"""Run a gateway: lock its folder, open its port, and serve until a signal arrives."""

import asyncio
import gc
import ipaddress
import logging
import resource
import signal
import socket
import sqlite3
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import uvicorn
import uvloop

from rota.api.gateway import Gateway
from rota.api.problems import CannotStart, Problem
from rota.api.server.app import load_routes, make_app
from rota.api.server.uvicorn_protocols import BoundedHeads, BundledMessages
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.load import home_folder
from rota.config.up import JoinSettings
from rota.schemas.http.tunnel_frames import MAX_FRAME_BYTES
from rota.streams.shutdown import begin_shutdown, bounded_shutdown

log = logging.getLogger(__name__)

BACKLOG = 4096
KEEP_ALIVE_SECONDS = 75
STOP_SECONDS = 1
"""At shutdown, how long requests in progress may take to finish. Clients retry those that are cut off."""


def run(kafka: KafkaSettings, settings: GatewaySettings, join: JoinSettings | None = None) -> None:
    """Serve until SIGTERM or SIGINT. Raises CannotStart, KafkaProblem or DamagedJournal."""
    folder = settings.gateway_dir or home_folder() / "gateway"
    _check_tls(settings)
    allow_many_files()
    with bounded_shutdown(), _locked(folder), _listen(settings) as listener:
        try:
            gateway = Gateway(kafka, settings, join or JoinSettings(), folder)
        except sqlite3.OperationalError as error:
            raise CannotStart(
                f"The gateway's databases in {folder} cannot be written ({error}); check that its disk has room."
            ) from None
        uvloop.run(_serve(gateway, listener))


async def _serve(gateway: Gateway, listener: socket.socket) -> None:
    try:
        if gateway.settings.blobs:
            gateway.blobs.check()
        server = _Server(gateway)
        # Facts are numerous and have no reference cycles. Collecting garbage less often, and never scanning the
        # objects from start-up, saves much of the cost of applying them.
        gc.freeze()
        gc.set_threshold(20_000, 20, 100)
        log.info("The gateway listens on %s:%d.", *listener.getsockname()[:2])
        await _serve_until_stopped(gateway, server, listener)
    except Problem as problem:
        raise CannotStart(problem.detail) from None
    finally:
        await gateway.close()


async def _serve_until_stopped(gateway: Gateway, server: "_Server", listener: socket.socket) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, server.stop.set)
    tasks = [task for module in load_routes(gateway.settings.compat) for task in module.tasks]
    working = asyncio.create_task(gateway.run(tasks))
    working.add_done_callback(lambda _: server.stop.set())
    try:
        await server.serve([listener])
    finally:
        working.cancel()
        try:
            with suppress(asyncio.CancelledError):
                await working
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None


class _Server(uvicorn.Server):
    """A uvicorn server that sleeps until it is stopped, instead of polling ten times a second."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__(_config(gateway))
        self._gateway = gateway
        self.stop = asyncio.Event()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    async def main_loop(self) -> None:
        await self.stop.wait()
        begin_shutdown()
        self._gateway.stop()


def _config(gateway: Gateway) -> uvicorn.Config:
    # At lower log levels uvicorn logs each WebSocket's URL, which may hold a token.
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    return uvicorn.Config(
        make_app(gateway),
        http=BoundedHeads,
        ws=BundledMessages,
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=STOP_SECONDS,
        ssl_certfile=gateway.settings.tls_certificate,
        ssl_keyfile=gateway.settings.tls_key,
    )


def _check_tls(settings: GatewaySettings) -> None:
    if settings.tls_certificate is None:
        if not _is_loopback(settings.listen):
            raise CannotStart(
                f"Tokens would cross the network unencrypted on {settings.listen}; "
                "set tls_certificate and tls_key, or use `rota up --listen`, which makes them."
            )
        return
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        raise CannotStart(
            f"{settings.tls_certificate} and {settings.tls_key} are not a PEM certificate and its unencrypted key "
            f"({error}); check both paths."
        ) from None


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def allow_many_files() -> None:
    """Raise the limit on open files. Each client needs one, and the usual soft limit is only 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CannotStart(f"Another gateway is using {folder}; give each its own gateway_dir.") from None
    try:
        yield
    finally:
        lock.release()


def _listen(settings: GatewaySettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.listen else socket.AF_INET
    try:
        return socket.create_server((settings.listen, settings.port), family=family, backlog=BACKLOG)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise CannotStart(
            f"The gateway cannot listen on {settings.listen}:{settings.port} ({cause}); change --port or --listen."
        ) from None
