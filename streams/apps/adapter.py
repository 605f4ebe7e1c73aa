"""Adapts Faust for low latency and fast failover. Every use of its private API, and of aiokafka's, is here.

Both libraries are pinned. `test_adapter.py` and `test_uptime.py` in `tests/integration/` cover each override.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

import faust
import faust.auth
from aiokafka.client import CoordinationType
from aiokafka.errors import InvalidSessionTimeoutError, KafkaError, KafkaTimeoutError
from aiokafka.protocol.admin import DescribeGroupsRequest
from aiokafka.protocol.group import LeaveGroupRequest
from faust.tables import recovery
from faust.tables.manager import TableManager
from faust.transport.drivers import aiokafka as driver
from faust.types import TP
from mode import ServiceT
from mode.utils.futures import maybe_async

from rota.config.kafka import KafkaSettings
from rota.streams.kafka.aiokafka_security import TokenProvider, tls_context

FETCH_WAIT_MS = 1000
PREFETCH_WAIT_SECONDS = 30.0
SAMPLE_GATHER_SECONDS = 0.1
"""The pause between fetches of samples, which lets many share one. A fetch costs as much as several samples."""
METADATA_MAX_AGE_MS = 10_000
"""A standby processor fetches nothing, so only this metadata refresh tells it that a broker has gone."""
_NO_POLL_LIMIT_SECONDS = 100 * 365 * 86_400.0
"""No poll limit in effect. A standby never polls, and past the limit aiokafka would leave the group for good."""
_IDLE_SECONDS = 1.0


class Host(NamedTuple):
    """The processor that a Faust app runs in."""

    name: str
    """The Kafka client id. It must be the same after a restart, and differ from any other live processor's."""
    folder: Path
    """Faust requires a data directory, though it stores nothing there."""
    session_timeout_s: int = 6


class App(faust.App):
    """A Faust app that reports changes to its partition assignment."""

    on_assignment: Callable[[set[str] | None], None] | None = None
    """Called with the assigned topics when a rebalance ends, and with None as soon as one begins."""

    def on_rebalance_start(self) -> None:
        super().on_rebalance_start()
        if self.on_assignment:
            self.on_assignment(None)

    def on_rebalance_end(self) -> None:
        super().on_rebalance_end()
        if self.on_assignment:
            self.on_assignment({partition.topic for partition in self.consumer.assignment()})

    @property
    def was_refused_its_session_timeout(self) -> bool:
        """aiokafka keeps that error for the next fetch, which a worker without partitions never makes."""
        return isinstance(self.consumer, _Consumer) and isinstance(
            self.consumer.group_error, InvalidSessionTimeoutError
        )

    async def evict(self, name: str) -> None:
        """Remove a processor that has ended from the group, and take over its partitions without waiting."""
        if isinstance(self.consumer, _Consumer) and self.rebalancing_count:
            with contextlib.suppress(KafkaError):  # on failure, its session times out instead
                await self.consumer.replace_member(name)

    def _new_transport(self) -> "_Transport":
        return _Transport(self.conf.broker_consumer, self)


def create_app(kafka: KafkaSettings, name: str, host: Host, **overrides: Any) -> App:
    """A Faust app that reads raw records, creates no topic and runs no web server. Call this in the running loop.

    An app without tables reads from the end of its topics after each rebalance, ignoring committed offsets.
    """
    # These libraries log each routine retry as an error. Real failures surface as a crash, or through the watchdog.
    for library in ("faust", "mode", "aiokafka"):
        logging.getLogger(library).setLevel(logging.CRITICAL)
    # Our subclasses of Faust's services log under this package's name.
    logging.getLogger(__package__).setLevel(logging.WARNING)
    settings = {
        "broker": [f"kafka://{server}" for server in kafka.server_list],
        "broker_credentials": _credentials(kafka),
        "broker_commit_interval": 3600,  # nothing is ever committed
        "broker_client_id": host.name,
        "broker_session_timeout": host.session_timeout_s,
        "broker_heartbeat_interval": min(1.0, host.session_timeout_s / 4),
        "broker_max_poll_interval": _NO_POLL_LIMIT_SECONDS,  # the watchdog ends a stuck processor
        "broker_rebalance_timeout": host.session_timeout_s + 4,
        "broker_request_timeout": host.session_timeout_s + 9,
        "consumer_auto_offset_reset": "latest",
        "consumer_metadata_max_age_ms": METADATA_MAX_AGE_MS,
        "datadir": host.folder / name,
        "key_serializer": "raw",
        "value_serializer": "raw",
        "store": "memory://",
        "stream_buffer_maxsize": 100_000,  # a full buffer makes Faust sleep for a second
        "stream_wait_empty": False,
        # With no standby replicas, Faust would assign the single-partition input topics to different workers.
        "table_standby_replicas": 1,
        "topic_allow_declare": False,
        "topic_disable_leader": True,
        "web_enabled": False,
        "Monitor": _Unmonitored,
        "TableManager": _TableManager,
    }
    return App(kafka.group(name), **settings | overrides)


def _credentials(kafka: KafkaSettings) -> Any:
    context = tls_context(kafka)
    if kafka.token_url:
        return faust.auth.OAuthCredentials(oauth_cb=TokenProvider(kafka), ssl_context=context)
    if kafka.user:
        return faust.SASLCredentials(
            username=kafka.user, password=kafka.password, mechanism=kafka.mechanism, ssl_context=context
        )
    return faust.SSLCredentials(context) if context else None


class _Unmonitored(faust.Monitor):
    """A monitor that does nothing. Faust's would wake each second to sample metrics that nobody reads."""

    async def start(self) -> None: ...


class _Recovery(recovery.Recovery):
    """Faust's post-rebalance recovery, but retried when a step times out. The original would stop for good."""

    logger = logging.getLogger(recovery.__name__)

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        try:
            await super()._wait(coro, timeout)
        except (recovery.ServiceStopped, KafkaTimeoutError, TimeoutError):
            if self.should_stop:
                raise
            self.signal_recovery_start.set()
            raise recovery.RebalanceAgain from None


class _TableManager(TableManager):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._recovery = _Recovery(self.app, self, beacon=self.beacon, loop=self.loop)

    async def on_start(self) -> None:
        """Faust's start-up without its one-second sleep, which is needless since all tables are declared beforehand."""
        await self._update_channels()
        await self.recovery.start()


class _InlineConsumerThread(driver.AIOKafkaConsumerThread):
    """Runs aiokafka on the app's own event loop instead of on a thread.

    That saves two thread handoffs per record. It also stops the group heartbeats when the loop is stuck, so that a
    standby takes over.
    """

    async def maybe_start(self) -> bool:
        await self.on_start()
        fetcher = self._ensure_consumer()._fetcher
        fetcher._fetch_max_wait_ms = FETCH_WAIT_MS
        fetcher._fetcher_timeout = _IDLE_SECONDS
        _refresh_metadata_on_offset_errors(fetcher)
        if not self.app.tables:
            # A fetch for only the idle partition would block in the broker and delay the busy one's next fetch.
            fetcher._prefetch_backoff = PREFETCH_WAIT_SECONDS
        with contextlib.suppress(KafkaError):  # on failure, the old session times out instead
            await self.evict(self.app.conf.broker_client_id)  # this processor's previous process
        return True

    async def stop(self) -> None:
        if self._consumer is not None:
            await self._consumer.stop()

    async def call_thread(self, fun: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return await maybe_async(fun(*args, **kwargs))

    async def seek_to_committed(self) -> Mapping[TP, int]:
        if self.app.tables:
            return await super().seek_to_committed()
        await self._ensure_consumer().seek_to_end()
        return {}

    async def evict(self, name: str) -> None:
        """Remove the members with this client id from the consumer group, so that no rebalance waits for them."""
        client, group = self._ensure_consumer()._client, self.app.conf.id
        coordinator = await client.coordinator_lookup(CoordinationType.GROUP, group)
        described = await client.send(coordinator, DescribeGroupsRequest([group]))
        for member, client_id, *_ in described.groups[0][5]:
            if client_id == name:
                await client.send(coordinator, LeaveGroupRequest(group, member))


def _refresh_metadata_on_offset_errors(fetcher: Any) -> None:
    """Refresh metadata when an offset request fails, or aiokafka would keep asking a partition's former leader."""
    request_offsets = fetcher._proc_offset_request

    async def request_or_refresh(node_id: int, partitions: Any) -> Any:
        try:
            return await request_offsets(node_id, partitions)
        except KafkaError:
            fetcher._client.force_metadata_update()
            raise

    fetcher._proc_offset_request = request_or_refresh


class _Consumer(driver.Consumer):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._resumed = asyncio.Event()

    def _new_consumer_thread(self) -> driver.AIOKafkaConsumerThread:
        return _InlineConsumerThread(self, loop=self.loop, thread_loop=self.loop, beacon=self.beacon)

    @property
    def group_error(self) -> BaseException | None:
        consumer = getattr(self._thread, "_consumer", None)
        return consumer._coordinator._pending_exception if consumer and consumer._coordinator else None

    async def replace_member(self, name: str) -> None:
        thread = cast(_InlineConsumerThread, self._thread)
        await thread.evict(name)
        if not self.app.rebalancing:
            thread._ensure_consumer()._coordinator.request_rejoin()  # or it would wait for its next heartbeat

    def resume_partitions(self, tps: Iterable[TP]) -> None:
        super().resume_partitions(tps)
        self._resumed.set()

    async def seek_wait(self, partitions: Mapping[TP, int | None]) -> None:
        """Skip partitions with no offset. A rebalance during a table's recovery adds them, and Faust would crash."""
        await super().seek_wait({tp: offset for tp, offset in partitions.items() if offset is not None})

    async def _drain_messages(self, fetcher: ServiceT) -> None:
        """A cheaper fetch loop. Faust's creates three tasks per record, and tracks offsets that only tables need."""
        if self.app.tables:
            await super()._drain_messages(fetcher)
            return
        while not (self.should_stop or fetcher.should_stop):
            async for _, message in self.getmany(timeout=_IDLE_SECONDS):
                await self.callback(message)
            await asyncio.sleep(0)

    async def _wait_next_records(self, timeout: float) -> Any:
        """Wake as soon as partitions resume. With none active, Faust sleeps a second at a time, delaying a failover."""
        if self._get_active_partitions():
            if self.app.tables and not self.app.rebalancing:
                await asyncio.sleep(SAMPLE_GATHER_SECONDS)
            return await super()._wait_next_records(timeout)
        self._resumed.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._resumed.wait(), _IDLE_SECONDS)
        return None, None


class _Transport(driver.Transport):
    Consumer = _Consumer
