"""The agent's event loop for one incarnation of a node, and the order in which it saves, starts and reports."""

import asyncio
import contextlib
import logging
import math
import os
import time
from collections import Counter
from typing import TYPE_CHECKING

from rota.agents.errors import DISK_IS_FULL, AgentError, StartError
from rota.agents.files.operations import FileOperations
from rota.agents.host.machine import Machine
from rota.agents.keeper import family
from rota.agents.keeper.wire import Event, Exited
from rota.agents.keeper_client import KeeperClient
from rota.agents.log_shipper import LogShipper
from rota.agents.owner import Owner
from rota.agents.ranks.reconciler import Reconciler
from rota.agents.runtimes.context import account_for
from rota.agents.runtimes.image import NOBODY
from rota.agents.services import Services
from rota.agents.state.directory import StateFolder
from rota.agents.state.session import Session
from rota.agents.state.store import StateStore
from rota.agents.threads import in_thread
from rota.agents.tunnels.target import find_target
from rota.config.agent import AgentSettings
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.file_operations import Evacuate
from rota.schemas.messages.orders import Dispatch, OpenTunnel, RunFileOperation, Sync
from rota.schemas.messages.reports import FileOperationDone, InventoryChanged, RankEnded, Report
from rota.streams.kafka import topics
from rota.streams.kafka.producer import Producer

if TYPE_CHECKING:
    from rota.agents.tunnels.service import TunnelService

log = logging.getLogger(__name__)

MAX_QUEUED_RECORDS = 5000
"""Above this producer backlog no report or sample is queued: in a Kafka outage it would only delay fresh ones."""
REPORT_BATCH_SECONDS = 0.1
"""How long reports are batched while jobs are prefetched. The delay idles no slot, as the next job is here."""
LEAVE_POLL_SECONDS = 0.1


class Node:
    """Connects the scheduler's orders, the keeper's events and the sampler to the node's ranks.

    Handlers change state in memory and call `_changed`. `_commit` then runs once for that iteration of the
    event loop: it saves the state store, and only afterwards starts tasks and sends reports.
    """

    def __init__(
        self,
        settings: AgentSettings,
        folder: StateFolder,
        state_store: StateStore,
        machine: Machine,
        producer: Producer,
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._state_store = state_store
        self._machine = machine
        self._producer = producer
        self._loop = asyncio.get_running_loop()
        self._keeper_lost = asyncio.Event()
        self._keeper = KeeperClient(self._handle_events, self._keeper_lost.set)
        self._shipper = LogShipper(
            str(folder.logs), state_store, producer, self._handle_shipped, settings.log_rate_bytes
        )
        self._file_operation_ids: set[str] = set()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = self._batch_until = 0.0
        self._commit_is_scheduled = False
        self._is_listening = self._is_ready = self._is_evacuated = False
        header = state_store.header
        self._rebooted = header.boot != folder.boot
        self._complete = header.closed or not self._rebooted
        header.starts += 1
        header.closed = False
        if not state_store.rewrite():
            raise AgentError(f"{folder.state_store} cannot be written; free some space on its disk.")
        self._session = Session(
            header.node,
            header.incarnation,
            header.starts,
            machine.inventory(),
            state_store.outbox,
            time.monotonic(),
        )
        self._tunnels: TunnelService | None = None
        self._services = Services(
            settings,
            folder,
            state_store,
            self._keeper,
            self._shipper,
            machine.sampler,
            machine.workspaces,
            machine.outputs,
            machine.runtimes,
            self._report,
            self._changed,
            self._loop,
            settings.log_cap_bytes,
        )
        self._ranks = Reconciler(self._services, self._run_file_operation)

    @property
    def is_busy(self) -> bool:
        return bool(self._ranks.live)

    @property
    def is_in_contact(self) -> bool:
        return self._session.synced

    async def start(self, replaces: str | None) -> None:
        """Adopt the tasks that are already running, and take the first sample."""
        self._session.replaces = replaces
        for rank in list(self._ranks.live.values()):
            rank.adopt()
        await self._connect_keeper(self._rebooted)
        await in_thread(lambda: self._machine.poll_docker(self._state_store.starts))
        await self._machine.watch_disk(self._state_store)
        await in_thread(self._machine.check_health)
        await self._sample()
        self._session.inventory = self._machine.inventory()
        if any(isinstance(report, InventoryChanged) for report in self._state_store.outbox.reports):
            # Or replaying the older, unsent report would overwrite this inventory.
            self._report(InventoryChanged(self._session.inventory))

    def listen(self) -> None:
        """Start sending reports. Call this only once the orders topic is open, so that no reply is missed."""
        log.info("Waiting for the scheduler to accept the node %s.", self._state_store.header.node)
        self._is_listening = True
        self._changed()

    async def watch_keeper(self) -> None:
        while await self._keeper_lost.wait():
            self._keeper_lost.clear()
            log.warning("The keeper has died. Its tasks are ended, and reported lost.")
            await self._connect_keeper(rebooted=False)

    async def sample_periodically(self) -> None:
        interval = self._settings.sample_seconds
        while True:
            await asyncio.sleep(interval - time.monotonic() % interval)
            await self._sample()
            self._report_changed_inventory()

    async def check_health_periodically(self) -> None:
        while self._settings.health_check:
            await asyncio.sleep(self._settings.health_check_seconds)
            await in_thread(self._machine.check_health)
            self._report_changed_inventory()

    async def watch_docker(self) -> None:
        """Poll Docker in a loop of its own, so that an engine that hangs does not delay the samples."""
        while True:
            await asyncio.sleep(self._settings.sample_seconds)
            if self._machine.engine.may_be_available:
                await in_thread(lambda: self._machine.poll_docker(self._state_store.starts))

    def handle_dispatches(self, dispatches: list[Dispatch]) -> None:
        for dispatch in dispatches:
            orders = self._session.receive(dispatch, time.monotonic())
            if isinstance(orders, Sync):
                self._handle_sync(orders)
            else:
                for order in orders:
                    if isinstance(order, OpenTunnel):
                        self._open_tunnel(order)
                    else:
                        self._ranks.apply_order(order)
            self._ranks.forget_confirmed()  # last, since an order to start a successor refers to the rank before it
        self._changed()

    async def leave(self) -> None:
        """End the node's ranks as lost, so that they are requeued, and wait until its outputs are evacuated.

        The scheduler drains a node that reports this, and removes it once it is silent.
        """
        log.info("The node %s is leaving the cluster.", self._state_store.header.node)
        self._machine.is_leaving = True
        self._shipper.bytes_a_second = math.inf  # what is not shipped now is lost
        self._session.inventory = self._machine.inventory()
        self._report(InventoryChanged(self._session.inventory))
        self._ranks.prefetched.return_jobs()
        while not self._is_evacuated or self._state_store.outbox.reports or self._shipper.backlog_bytes:
            for rank in list(self._ranks.live.values()):
                if rank.rank_state.reason is None:
                    rank.stop("node_lost", f"{self._state_store.header.node} is leaving the cluster.")
            await asyncio.sleep(LEAVE_POLL_SECONDS)

    def close(self) -> None:
        self._ranks.prefetched.return_jobs()
        self._commit()
        self._is_listening = False
        if self._tunnels:
            self._tunnels.close()
        self._keeper.close()
        self._shipper.close()
        self._state_store.close(complete=self._complete)

    async def _connect_keeper(self, rebooted: bool) -> None:
        unsent = {spawn.rank_id for spawn in self._keeper.spawns}
        ranks = self._ranks.live.items()
        unsure = [
            rank for rank_id, rank in ranks if rank.rank_state.phase == "running" and rank_id not in unsent
        ]
        replayed = await self._keeper.connect(self._folder.path)
        await self._ranks.recover(replayed, unsure, rebooted=rebooted)
        self._changed()

    def _open_tunnel(self, order: OpenTunnel) -> None:
        if self._tunnels is None:  # most nodes are never entered, and save the thread and the imports
            from rota.agents.tunnels.service import TunnelService

            node, gateway = self._state_store.header.node, self._machine.workspaces.gateway
            self._tunnels = TunnelService(gateway, node, self._settings.max_streams)
        target = find_target(
            self._services, self._ranks.ranks.get((order.job, order.attempt, order.rank)), order
        )
        # This runs after the commit, so that a restarted agent knows of any command that the tunnel starts.
        self._loop.call_soon(self._tunnels.open, order, target)

    def _handle_sync(self, sync: Sync) -> None:
        self._ranks.apply_sync(sync, complete=self._complete)
        if not self._is_ready:
            self._become_ready()

    def _become_ready(self) -> None:
        self._is_ready = True
        self._record_boot()
        with contextlib.suppress(OSError):
            self._folder.ready.write_text(str(os.getpid()))
        log.info("The node %s is ready.", self._state_store.header.node)

    def _record_boot(self) -> None:
        """After a reboot, save the new boot id, but only once every rank that may have run before it is resolved."""
        header = self._state_store.header
        if self._is_ready and header.boot != self._folder.boot and not self._ranks.prefetched.in_doubt:
            self._complete, header.boot = True, self._folder.boot
            self._state_store.rewrite()

    def _handle_events(self, events: list[Event]) -> None:
        self._ranks.handle_events(events)

    def _handle_shipped(self, rank_id: int) -> None:
        self._ranks.forget_shipped(rank_id)

    async def _sample(self) -> None:
        outbox = self._state_store.outbox
        unsent_bytes = 0 if self._session.synced or not outbox.reports else len(codec.encode(outbox.reports))
        backlog_bytes = self._shipper.backlog_bytes + unsent_bytes
        if self._ranks.live:
            await self._set_sample_targets()
        sample = await asyncio.to_thread(self._machine.sampler.sample, outbox.timeline, backlog_bytes)
        if self._is_ready and self._producer.pending < MAX_QUEUED_RECORDS:
            self._producer.send(topics.RESOURCES, codec.encode(sample), key=sample.node)
        ranks = list(self._ranks.live.values())
        holders = Counter(index for rank in ranks for index in rank.start.gpus)
        for rank in ranks:
            rank.check_memory(shares_gpu=any(holders[index] > 1 for index in rank.start.gpus))

    async def _set_sample_targets(self) -> None:
        live = self._ranks.live
        rank_ids: set[int] = set()
        inner: set[int] = set()
        for rank_id, rank in live.items():
            own = (rank_id, family.exec_rank_id(rank_id)) if rank.rank_state.has_execs else (rank_id,)
            rank_ids.update(own)
            runtime = rank.start.shape.runtime
            if runtime == "container" or (runtime == "image" and not self._machine.engine.limits_memory):
                inner.update(map(family.inner_rank_id, own))
        pids = await asyncio.to_thread(
            family.pids_by_rank_id, rank_ids | inner, self._keeper.pid, bool(inner)
        )
        for rank in live.values():
            rank.set_sample_targets(pids)

    def _run_file_operation(self, order: RunFileOperation) -> None:
        unsent = (
            report for report in self._state_store.outbox.reports if isinstance(report, FileOperationDone)
        )
        if order.id in self._file_operation_ids or any(report.errand == order.id for report in unsent):
            return

        def done(work: "asyncio.Future[FileOperationDone]") -> None:
            self._file_operation_ids.remove(order.id)
            self._report(work.result())
            self._is_evacuated = isinstance(order.errand, Evacuate) or self._is_evacuated
            if isinstance(order.errand, Evacuate) and self._machine.is_leaving and self._machine.disk:
                self._machine.disk.record_departure(evacuated=work.result().error is None)

        self._file_operation_ids.add(order.id)
        operations = FileOperations(
            self._machine.workspaces,
            self._machine.outputs,
            self._owner_of,
            self._report_from_thread,
            self._machine.disk,
        )
        position = self._state_store.outbox.position
        in_thread(lambda: operations.run(order, position)).add_done_callback(done)

    def _owner_of(self, user: str) -> Owner | None:
        try:
            return account_for(user, self._settings.run_as).owner
        except StartError:
            return NOBODY  # such a user's jobs never ran here

    def _report_changed_inventory(self) -> None:
        if (inventory := self._machine.inventory()) != self._session.inventory:
            self._session.inventory = inventory
            self._report(InventoryChanged(inventory))

    def _report(self, report: Report) -> None:
        if type(report) is RankEnded and report.gpu_fault:
            self._report_changed_inventory()  # first, or the job would be placed on the same GPU again
        self._session.report(report, time.monotonic())
        self._changed()

    def _report_from_thread(self, report: Report) -> None:
        self._loop.call_soon_threadsafe(self._report, report)

    def _changed(self) -> None:
        if not self._commit_is_scheduled:
            self._commit_is_scheduled = True
            self._loop.call_soon(self._commit)

    def _commit(self) -> None:
        """Save the state store, then start tasks and send reports: a restarted agent must know of all of them."""
        self._commit_is_scheduled = False
        self._record_boot()
        if not self._state_store.save():
            cause = f"the disk of {self._folder.path} {DISK_IS_FULL}"
            while spawns := self._keeper.withdraw_spawns():  # failing one start may promote a prefetched job
                now = time.monotonic()
                self._handle_events([Exited(each.rank_id, each.task, now, error=cause) for each in spawns])
        self._keeper.flush()
        if self._is_listening:
            self._send_reports()

    def _send_reports(self) -> None:
        now, lines = time.monotonic(), self._ranks.prefetched
        if now >= self._batch_until or not lines:
            self._batch_until = now + REPORT_BATCH_SECONDS
            if (record := self._session.record(now)) and self._producer.pending < MAX_QUEUED_RECORDS:
                for value in parts.pack(record):
                    self._producer.send(topics.REPORTS, value, key=record.node)
        due_at = self._batch_until if lines else self._session.due_at
        # The timer is replaced only if it would fire too late, since firing early does no harm.
        if self._timer is None or due_at < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = due_at
            self._timer = self._loop.call_later(due_at - now, self._wake)

    def _wake(self) -> None:
        self._timer = None
        self._ranks.prefetched.expire(time.monotonic())
        self._changed()
