"""The processor: the scheduler and telemetry apps, the exporter and the metrics port, in one role."""

import asyncio
import contextlib
import secrets
import signal
import socket
import sys
import tempfile
from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any

import uvloop
from prometheus_client import CollectorRegistry, ProcessCollector

from rota.config.kafka import KafkaSettings
from rota.config.processor import ProcessorSettings
from rota.scheduler.nodes.liveness import Timeouts
from rota.schemas.messages.reports import TICK_SECONDS
from rota.streams.apps.adapter import App, Host, create_app
from rota.streams.apps.scheduler import scheduler_app
from rota.streams.apps.telemetry import Telemetry
from rota.streams.export_process import keep_exporting
from rota.streams.health import Health
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.producer import Producer
from rota.streams.leadership.dispatch import Dispatcher
from rota.streams.leadership.election import LeaderElection
from rota.streams.leadership.exit_watch import watch_leader
from rota.streams.leadership.inputs import Inputs
from rota.streams.leadership.leader import LeaderContext
from rota.streams.leadership.poison import Poison
from rota.streams.memory import collect_garbage_rarely, keep_releasing_memory
from rota.streams.metrics.gauges import Gauges
from rota.streams.metrics.server import MetricsServer
from rota.streams.shutdown import begin_shutdown, bounded_shutdown
from rota.streams.watchdog import ProcessorFailed, watch

ORDER_TIMEOUT_SECONDS = 10.0
HAND_OVER_SECONDS = 2.0
LEAVE_SECONDS = 3.0


def run(kafka: KafkaSettings, settings: ProcessorSettings) -> None:
    """Serve until SIGTERM or SIGINT. Raises ProcessorFailed, DamagedJournal or KafkaProblem."""
    collect_garbage_rarely()
    keep_releasing_memory()
    sys.setswitchinterval(0.001)  # bounds a delivery callback's wait for the GIL
    with bounded_shutdown(), contextlib.ExitStack() as resources:
        uvloop.run(_serve(kafka, settings, resources))


async def _serve(kafka: KafkaSettings, settings: ProcessorSettings, resources: contextlib.ExitStack) -> None:
    health, registry = Health(), CollectorRegistry()
    registry.register(health)
    ProcessCollector(registry=registry)
    metrics = resources.enter_context(_listen(settings, registry, health))
    port = metrics.port
    # The name must be unique and survive a restart. The metrics port makes it so on this host.
    name = f"{socket.gethostname()}:{port}"
    folder = resources.enter_context(tempfile.TemporaryDirectory(prefix="rota-faust-"))
    host = Host(name, Path(folder), settings.failover_seconds)

    journal = resources.enter_context(Producer(kafka))
    orders = resources.enter_context(Producer(kafka, delivery_timeout_s=ORDER_TIMEOUT_SECONDS))
    timeouts = Timeouts(
        round(settings.unreachable_seconds / TICK_SECONDS), round(settings.lost_seconds / TICK_SECONDS)
    )
    tick_key = secrets.token_hex(32)
    inputs, dispatcher = Inputs(health, tick_key), Dispatcher(orders, health, tick_key)
    apps = [
        scheduler_app(kafka, host, inputs),
        create_app(kafka, "telemetry", host, broker_heartbeat_interval=host.session_timeout_s / 3),
    ]
    gauges = Gauges(
        registry, lambda: election.leading_state, Telemetry(apps[1], kafka, lambda: election.state)
    )
    context = LeaderContext(inputs, dispatcher, Poison(), health, Admin(kafka), timeouts, gauges.observe)
    metrics_url = _metrics_url(settings.metrics_listen, port)
    election: LeaderElection = LeaderElection(kafka, journal, context, name, metrics_url)
    metrics.add_text(gauges.text)
    if "jqueuer" in settings.compat:
        from rota.streams.metrics.jqueuer import JQueuerGauges

        resources.enter_context(JQueuerGauges(kafka, registry, leads=lambda: health.leading))

    async def take_over_from(leader: str) -> None:
        await asyncio.gather(*(app.evict(leader) for app in apps))

    background = [
        watch(apps, health, context.admin),
        watch_leader(lambda: election.other_leader, take_over_from),
        keep_exporting(kafka, settings, health),
        _stop_signal(),
    ]
    await _run_until_one_ends(election, apps, background)


async def _run_until_one_ends(
    election: LeaderElection, apps: list[App], background: list[Coroutine[Any, Any, None]]
) -> None:
    scheduling = asyncio.create_task(election.run())
    tasks = [scheduling, *map(asyncio.create_task, background)]
    starts = [asyncio.create_task(_start(app)) for app in apps]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in ended:
            task.result()
    finally:
        begin_shutdown()
        # Commit the last batch before giving up the partitions, so that the next leader has nothing to redo.
        election.retire()
        if election.leading_state is not None:
            await asyncio.wait([scheduling], timeout=HAND_OVER_SECONDS)
        await _cancel(tasks + starts)
        await asyncio.gather(*map(_leave, apps))


async def _stop_signal() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()


async def _start(app: App) -> None:
    try:
        await app.start()
    except Exception as error:
        await app.crash(error)  # for the watchdog to find


async def _cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    await asyncio.gather(*(task for task in tasks if task.cancel()), return_exceptions=True)


async def _leave(app: App) -> None:
    with contextlib.suppress(Exception):  # on failure, its group session times out instead
        await asyncio.wait_for(app.stop(), LEAVE_SECONDS)


def _listen(settings: ProcessorSettings, registry: CollectorRegistry, health: Health) -> MetricsServer:
    host, port = settings.metrics_listen, settings.metrics_port
    try:
        return MetricsServer(host, port, registry, health.unready)
    except OSError as error:
        raise ProcessorFailed(
            f"The processor cannot listen on {host} port {port} ({error.strerror}); "
            "choose another with --metrics-port or --metrics-listen."
        ) from None


def _metrics_url(listen: str, port: int) -> str:
    host = socket.gethostname() if listen in ("0.0.0.0", "::") else listen
    return f"http://[{host}]:{port}/metrics" if ":" in host else f"http://{host}:{port}/metrics"
