"""What the ranks of one node share."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from rota.agents.files.outputs import Outputs
from rota.agents.files.workspace import Workspaces
from rota.agents.keeper_client import KeeperClient
from rota.agents.log_shipper import LogShipper
from rota.agents.runtimes.base import Runtime
from rota.agents.samplers.sampler import Sampler
from rota.agents.state.directory import StateFolder
from rota.agents.state.store import StateStore
from rota.config.agent import AgentSettings
from rota.schemas.messages.reports import Report
from rota.schemas.spec import experiment

T = TypeVar("T")


@dataclass(slots=True)
class Services:
    settings: AgentSettings
    folder: StateFolder
    state_store: StateStore
    keeper: KeeperClient
    shipper: LogShipper
    sampler: Sampler
    workspaces: Workspaces
    outputs: Outputs
    runtimes: dict[experiment.Runtime, Runtime]
    report: Callable[[Report], None]
    changed: Callable[[], None]
    """Has the ledger saved, and then what is waiting sent, at the end of this turn of the loop."""
    loop: asyncio.AbstractEventLoop
    log_cap_bytes: int


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Unlike a pool's, this thread waits for no other, and a pull or a download cannot delay the exit."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def settle(setter: Callable[..., None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def run() -> None:
        outcome: tuple[Callable[..., None], object]
        try:
            outcome = future.set_result, work()
        except Exception as error:
            outcome = future.set_exception, error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(settle, *outcome)

    threading.Thread(target=run, daemon=True).start()
    return future
