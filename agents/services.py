"""The dependencies that all ranks of a node share, and a way to run blocking work beside the event loop."""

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
    """The parts of the agent that every rank runner and hook is given."""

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
    """Call after changing state.

    It schedules a save of the state store, and then the sending of what is buffered.
    """
    loop: asyncio.AbstractEventLoop
    log_cap_bytes: int


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    """Run blocking work on a new daemon thread.

    Unlike in a pool, the work never queues behind other work, and an image pull or a download cannot delay the
    agent's exit.
    """
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def resolve(setter: Callable[..., None], outcome: object) -> None:
        if not future.cancelled():
            setter(outcome)

    def run() -> None:
        outcome: tuple[Callable[..., None], object]
        try:
            outcome = future.set_result, work()
        except Exception as error:
            outcome = future.set_exception, error
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(resolve, *outcome)

    threading.Thread(target=run, daemon=True).start()
    return future
