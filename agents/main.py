"""The node agent: runs what the scheduler orders, and reports what happens."""

import asyncio
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

from rota.agents.credentials import Access, wait_for_change
from rota.agents.errors import AgentError, Revoked, StartError
from rota.agents.host.machine import LEAVE_SECONDS, Machine
from rota.agents.keeper.launch import end_keeper
from rota.agents.node import Node
from rota.agents.runtimes.context import account_for
from rota.agents.state.directory import StateFolder
from rota.agents.state.session import HistoryDiverged
from rota.agents.state.store import StateStore
from rota.agents.threads import in_thread
from rota.config.agent import SUBMITTER, AgentSettings
from rota.config.kafka import KafkaSettings
from rota.schemas.base import codec
from rota.schemas.messages.orders import EVERY_NODE, Dispatch
from rota.schemas.messages.parts import Unpacker
from rota.streams.kafka import encryption, topics
from rota.streams.kafka.errors import KafkaRefused, KafkaUnreachable
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import LONG_WAIT_SECONDS, Tail
from rota.streams.shutdown import begin_shutdown, bounded_shutdown

log = logging.getLogger(__name__)

ORDERS_SILENCE_SECONDS = 30.0
"""The scheduler answers every heartbeat, so after this long with no order the Kafka client is replaced.

A client has been seen to fetch nothing after a broker's restart, with no error, while the node's heartbeats went out.
"""


def run(kafka: KafkaSettings, settings: AgentSettings, access: Access) -> bool:
    """Run the agent until SIGTERM or SIGINT. Tasks keep running, and the next agent on this folder adopts them.

    A node with a `lifetime` instead leaves the cluster, then or when its time is over. Returns True if the node's
    credential has changed, so that the agent must start again.
    """
    folder = StateFolder(settings)
    with folder.locked():
        state_store = folder.own_state_store()
        try:
            try:
                return _run_incarnations(kafka, settings, access, folder, state_store)
            except (AgentError, KafkaRefused):
                # Kafka and the scheduler refuse a credential that has ended. Only a gateway can say what follows.
                if access.recheck(is_stuck=True) != "changed":
                    raise
                return True
        except Revoked:
            end_keeper(folder.path)
            raise


def _run_incarnations(
    kafka: KafkaSettings,
    settings: AgentSettings,
    access: Access,
    folder: StateFolder,
    state_store: StateStore | None,
) -> bool:
    replaces = None
    with Producer(kafka, signer=(settings.node_name, access.key) if access.key else None) as producer:
        while True:
            try:
                with bounded_shutdown():
                    return asyncio.run(
                        _serve(kafka, settings, access, folder, state_store, producer, replaces)
                    )
            except HistoryDiverged as cause:
                log.warning("The node ends its tasks and starts afresh, as %s.", cause)
                state_store, replaces = None, cause.session


def check_settings(settings: AgentSettings) -> None:
    if sys.platform != "linux":
        raise AgentError("The agent runs on Linux only; use --no-agent here, and add a Linux node.")
    if settings.run_as and os.geteuid() != 0:
        raise AgentError("--run-as needs root; start the agent as root, or leave it out.")
    if settings.run_as != SUBMITTER:
        try:
            account_for("", settings.run_as)
        except StartError as error:
            raise AgentError(f"For --run-as, {error}.") from None


async def _serve(
    kafka: KafkaSettings,
    settings: AgentSettings,
    access: Access,
    folder: StateFolder,
    state_store: StateStore | None,
    producer: Producer,
    replaces: str | None,
) -> bool:
    loop = asyncio.get_running_loop()
    finished: asyncio.Future[None] = loop.create_future()

    def end(error: BaseException | None = None) -> None:
        if not finished.done():
            begin_shutdown()
            finished.set_exception(error) if error else finished.set_result(None)

    def on_error(_: object, context: dict[str, Any]) -> None:
        """Exit on any unexpected error.

        Memory may now be inconsistent, and the next start reads the state store.
        """
        end(context.get("exception") or AgentError(context["message"]))

    async def work() -> None:
        await node.start(replaces)
        receiving = _receive_orders(kafka, settings.node_name, access.key, node)
        await asyncio.gather(
            receiving,
            node.watch_keeper(),
            node.sample_periodically(),
            node.watch_docker(),
            node.check_health_periodically(),
        )

    async def leave_in_time(ends_at: float) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(is_stopped.wait(), ends_at - time.time())
        try:
            await asyncio.wait_for(node.leave(), LEAVE_SECONDS)
        except TimeoutError:
            raise AgentError(
                "The node could not hand over its jobs and outputs in time; see `rota nodes`."
            ) from None

    def on_signal() -> None:
        # Slurm and srun may each send TERM, so only a second Ctrl-C ends a node that is leaving.
        is_stopped.set() if settings.lifetime else end()

    loop.set_exception_handler(on_error)
    is_stopped = asyncio.Event()
    loop.add_signal_handler(signal.SIGTERM, on_signal)
    loop.add_signal_handler(signal.SIGINT, lambda: end() if is_stopped.is_set() else on_signal())
    machine = Machine(settings, folder)
    node = Node(settings, folder, state_store or folder.new_state_store(), machine, producer)
    changed = asyncio.create_task(wait_for_change(access, lambda: node.is_in_contact))
    tasks = [asyncio.create_task(work()), changed]
    if machine.ends_at is not None:
        tasks.append(asyncio.create_task(leave_in_time(machine.ends_at)))
    for each in tasks:
        each.add_done_callback(lambda task: end(None if task.cancelled() else task.exception()))
    await finished
    node.close()
    return changed.done()


async def _receive_orders(kafka: KafkaSettings, name: str, key: str | None, node: Node) -> None:
    """Pass this node's orders from Kafka to the node loop. They are read and decoded on a separate thread."""
    loop = asyncio.get_running_loop()
    stop = threading.Event()
    tail = await _open_orders(kafka, name, node)
    node.listen()
    try:
        await in_thread(
            lambda: _read_orders(
                tail, key, stop, lambda batch: loop.call_soon_threadsafe(node.handle_dispatches, batch)
            )
        )
    finally:
        stop.set()
        tail.close()


async def _open_orders(kafka: KafkaSettings, name: str, node: Node) -> Tail:
    """Open the orders topic. If Kafka is unreachable, retry when the node has running ranks, and otherwise fail."""
    was_busy = node.is_busy
    while True:
        try:
            return await in_thread(
                lambda: Tail(kafka, topics.ORDERS, "end", key=name, also_key=EVERY_NODE, lossy=True)
            )
        except KafkaUnreachable as problem:
            if not was_busy:
                raise
            log.warning("%s Tasks go on meanwhile.", problem)
            await asyncio.sleep(1)


def _read_orders(
    tail: Tail, key: str | None, stop: threading.Event, deliver: Callable[[list[Dispatch]], object]
) -> None:
    unpacker = Unpacker(cast(type[Dispatch], Dispatch))
    malformed = 0
    while not stop.is_set():
        batch, before, give_up_at = [], dict(tail.offsets), time.monotonic() + ORDERS_SILENCE_SECONDS
        while not (records := tail.read(LONG_WAIT_SECONDS)) and tail.offsets == before and not stop.is_set():
            if time.monotonic() > give_up_at:
                tail.reconnect()
                break
        for record in records:
            try:
                value = record.value
                if encryption.is_encrypted(value):
                    value = encryption.decrypt(key or "", value)
                if (dispatch := unpacker.feed(value)) is not None:
                    batch.append(dispatch)
            except codec.Malformed as error:
                malformed += 1
                log.warning(
                    "Skipped the malformed order record %d (%d so far): %s", record.offset, malformed, error
                )
        if batch:
            deliver(batch)
