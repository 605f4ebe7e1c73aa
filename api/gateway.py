"""The `Gateway` object, which holds a gateway's components and runs their background tasks."""

import asyncio
import logging
import secrets
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Hashable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from rota.api import auth
from rota.api.commands.access_log import AccessLog
from rota.api.commands.sender import Commands
from rota.api.health.monitor import Monitor
from rota.api.ingest import notify
from rota.api.ingest.feeds import Feed
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.logs import LogIngest
from rota.api.ingest.notify import Signals
from rota.api.ingest.samples import Readings
from rota.api.problems import CannotStart, Problem
from rota.api.queries.events import Events
from rota.api.queries.forecasts import Forecasts
from rota.api.queries.view import ClusterView
from rota.api.queries.workers import Workers
from rota.api.search.driver import Searches
from rota.api.stores.blobs import Blobs
from rota.api.stores.database import checkpoint_wal
from rota.api.user_limits import OpenCount, Slots
from rota.config.gateway import GatewaySettings
from rota.config.kafka import KafkaSettings
from rota.config.up import JoinSettings
from rota.projections.live.state import State
from rota.schemas.journal.facts import AttemptEnded, Fact, FileOperationDone, TokenRevoked
from rota.schemas.messages.commands import CreateToken
from rota.schemas.spec.policy import Actor, Token
from rota.streams.kafka.producer import Producer
from rota.streams.memory import keep_releasing_memory

log = logging.getLogger(__name__)

CHECKPOINT_SECONDS = 5.0
AGENT_USER = "agent"

BackgroundTask = Callable[["Gateway"], Coroutine[Any, Any, None]]


class Gateway:
    """The components that routes use: the replicated state, the stores, the command sender and the workers."""

    def __init__(
        self, kafka: KafkaSettings, settings: GatewaySettings, join: JoinSettings, folder: Path
    ) -> None:
        """Blocks while it loads the history and series databases."""
        self.kafka, self.settings, self.join, self.folder = kafka, settings, join, folder
        self.changes = Signals()
        self.follower = JournalFollower(kafka, folder / "history.db", self.changes)
        self.recorder = self.follower.recorder
        self.readings = Readings(self.follower, folder / "series.db", settings.series_megabytes << 20)
        self.output = LogIngest(self.follower, folder / "logs", settings.logs_megabytes << 20)
        self.events = Events(self.recorder)
        self.blobs = Blobs.of(settings)
        self.workers = Workers()
        self.forecasts = Forecasts(self.state)
        self._producer = Producer(kafka)
        self.commands = Commands(self.follower, self._producer)
        self.monitor = Monitor(kafka, settings, folder, self.follower, self.readings)
        self.commands.blocked_by = self.monitor.blocker
        self.access_log = AccessLog(self.commands)
        self.searches = Searches(self.follower, self.readings, self.commands, self.changes)
        self.feeds: dict[Hashable, Feed] = {}
        self.sockets = 0
        self.user_sockets = OpenCount(settings.max_user_connections, "WebSockets open")
        self.user_requests = OpenCount(settings.max_user_connections, "requests in progress")
        self.user_workers = Slots(1)
        """A member uses one worker process at a time, which leaves the others to other users."""
        self.user_large_bodies = Slots(2)
        self.seen_at: dict[str, float] = {}
        """When each user last made a request of this gateway."""
        self.slow_clients = 0
        self.auditing = asyncio.Lock()
        """Audits run one at a time, so that they never occupy every worker process."""
        self.ready = False
        """True once the journal has been read, and holds the tokens that this gateway's settings name."""
        self.stopping = False
        self.responses: Counter[int] = Counter()
        """The number of HTTP responses sent, by status code."""
        self.follower.listeners.append(self._notify_revocations)

    @property
    def state(self) -> State:
        return self.recorder.state

    def present(self) -> ClusterView:
        """A view of the live state. It is not a copy, so do not keep it across an await."""
        recorder, now = self.recorder, max(time.time(), self.state.now)
        return ClusterView(self.state, recorder.history, recorder.store, self.readings, self.forecasts, now)

    def history_path(self) -> Path:
        """Flush the history database, and return its path for another process or thread to read."""
        self.recorder.flush()
        return self.recorder.path

    async def wait_for_file_operation(
        self, operation_id: str, node: str, timeout_s: float
    ) -> FileOperationDone | None:
        """Wait until a node reports a file operation as done. Returns None after the timeout."""
        ended: asyncio.Future[FileOperationDone] = asyncio.get_running_loop().create_future()

        def on_facts(batch: list[Fact]) -> None:
            for fact in batch:
                if (
                    type(fact) is FileOperationDone
                    and (fact.id, fact.node) == (operation_id, node)
                    and not ended.done()
                ):
                    ended.set_result(fact)

        if stored := self.recorder.store().file_operation(operation_id, node):
            return stored
        with suppress(TimeoutError), notify.subscribed(self.follower.listeners, on_facts):
            return await asyncio.wait_for(ended, timeout_s)
        return None

    def own_tokens(self) -> list[Token]:
        """The admin and agent tokens that this gateway's settings name."""
        settings = self.settings
        wanted = {
            settings.admin_token: Actor(settings.admin_user, "admin"),
            settings.agent_token: Actor(AGENT_USER, "agent"),
        }
        return [auth.token_for(secret, actor) for secret, actor in wanted.items() if secret]

    async def run(self, once_ready: Iterable[BackgroundTask]) -> None:
        """Run the background tasks until this is cancelled, or one of them fails."""
        keep_releasing_memory()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.follower.run())
            tasks.create_task(self.monitor.run())
            tasks.create_task(self._checkpoint_databases())
            tasks.create_task(self.readings.follow_latest(self.kafka))
            with self.changes.watch(notify.ANY_FACT) as event:
                while not (self.follower.caught_up and self.state.timeline):
                    await notify.changed(event)
            for work in self._once_caught_up():
                tasks.create_task(work)
            await asyncio.gather(*map(self._create, self.own_tokens()))
            if not self.state.tokens:
                raise CannotStart("No token exists yet, so no one could sign in; set ROTA_ADMIN_TOKEN.")
            self.ready = True
            self.changes.fire(notify.ANY_FACT)
            for task in once_ready:
                tasks.create_task(task(self))

    def _once_caught_up(self) -> list[Coroutine[Any, Any, None]]:
        return [
            self.output.run(self.kafka),
            self.output.clean_up(),
            self.readings.follow_samples(self.kafka),
            self.searches.run(),
        ]

    async def _create(self, token: Token) -> None:
        while token.hash not in self.state.tokens:
            if token.hash in self.state.revoked:
                log.warning("The %s token in this gateway's settings was revoked.", token.actor.role)
                return
            envelope = self.commands.envelope(secrets.token_hex(12), Actor(self.settings.admin_user, "admin"))
            try:
                await self.commands.send(envelope, envelope.pack(CreateToken(token)))
            except Problem as problem:
                # A refusal is harmless if another gateway has just created the same token.
                if problem.status < 500 and token.hash not in self.state.tokens.keys() | self.state.revoked:
                    raise CannotStart(f"The {token.actor.role} token was refused: {problem}") from None

    async def _checkpoint_databases(self) -> None:
        while True:
            await asyncio.sleep(CHECKPOINT_SECONDS)
            self.events.drop_caches_if_idle()
            for path in (self.recorder.path, self.readings.path):
                with suppress(sqlite3.OperationalError):  # a full disk; the writers log that themselves
                    await asyncio.to_thread(checkpoint_wal, path)

    def _notify_revocations(self, batch: list[Fact]) -> None:
        if self.changes:
            for fact in batch:
                if type(fact) is TokenRevoked:
                    self.changes.fire(notify.token(fact.id))
                elif type(fact) is AttemptEnded:
                    self.changes.fire(notify.token(auth.job_token_id(fact.job, fact.attempt)))

    def stop(self) -> None:
        """Begin to shut down: long-polling requests stop waiting and answer now."""
        self.stopping = True
        self.changes.fire(notify.STOPPING)

    async def close(self) -> None:
        await self.workers.close()
        await self.searches.workers.close()
        await self.access_log.finish()
        self._producer.close(0)
        self.follower.close()
        self.readings.close()
