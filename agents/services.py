"""The dependencies that all ranks of a node share, and a way to run blocking work beside the event loop."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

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
