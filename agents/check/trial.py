"""Running tiny jobs through the agent's real hooks, runtimes and keeper, with no cluster."""

import asyncio
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from rota.agents.host.machine import Machine
from rota.agents.keeper.wire import Event
from rota.agents.keeper_client import KeeperClient
from rota.agents.log_shipper import LogShipper
from rota.agents.ranks.reconciler import Reconciler
from rota.agents.services import Services
from rota.agents.state.directory import StateFolder
from rota.config.agent import AgentSettings
from rota.schemas.messages.orders import Start
from rota.schemas.messages.reports import RankEnded, Report
from rota.schemas.spec.experiment import Launch, Shape, TaskSpec, Workspace

TIMEOUT_SECONDS = 60.0


class Result(NamedTuple):
    """A job's output, and why it failed if it did."""

    output: str
    failure: str


class _Nowhere:
    """Takes the place of the Kafka producer. It confirms nothing, so each log stays in its file."""

    def send(self, *_: object, **__: object) -> None: ...


class Trials:
    """Runs one job at a time on a state folder of its own."""

    def __init__(self, settings: AgentSettings, folder: StateFolder, machine: Machine, user: str) -> None:
        self._folder, self._user, self._loop = folder, user, asyncio.get_running_loop()
        self._state_store = folder.new_state_store()
        self._state_store.rewrite()
        self._keeper = KeeperClient(self._handle_events, lambda: None)
        self._shipper = LogShipper(
            str(folder.logs), self._state_store, _Nowhere(), lambda _: None, settings.log_rate_bytes
        )
        services = Services(
            settings,
            folder,
            self._state_store,
            self._keeper,
            self._shipper,
            machine.sampler,
            machine.workspaces,
            machine.outputs,
            machine.runtimes,
            self._report,
            self._flush_soon,
            self._loop,
            settings.log_cap_bytes,
        )
        self._ranks = Reconciler(services, lambda _: None)
        self._numbers = itertools.count(1)
        self._on_end: Callable[[RankEnded], None] = lambda _: None

    async def __aenter__(self) -> "Trials":
        await self._keeper.connect(self._folder.path)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._keeper.close()
        self._shipper.close()
        self._state_store.close(complete=True)

    async def run(
        self, command: str, shape: Shape, gpus: list[int], image: str | None = None, extra_s: float = 0
    ) -> Result:
        launch = Launch([TaskSpec("main", command)], image=image, grace=0)
        start = Start(
            f"{next(self._numbers)}/check",
            1,
            0,
            index=0,
            user=self._user,
            project="default",
            launch=launch,
            shape=shape,
            workspace=Workspace(),
            gpus=gpus,
        )
        ending: asyncio.Future[RankEnded] = self._loop.create_future()
        self._on_end = ending.set_result
        self._ranks.apply_order(start)
        rank = self._ranks.ranks[start.job, 1, 0]
        self._flush_soon()
        if not (await asyncio.wait([ending], timeout=TIMEOUT_SECONDS + extra_s))[0]:
            self._on_end = lambda _: None
            rank.stop("timeout", at_once=True)
            return Result("", f"It did not end in {TIMEOUT_SECONDS + extra_s:g} s.")
        ended, log = ending.result(), Path(self._shipper.path(rank.context.rank_id))
        output = log.read_text(errors="replace").strip() if log.exists() else ""
        if (ended.reason, ended.exit_code) == ("exit", 0):
            return Result(output, "")
        return Result(output, ended.message or f"It ended with the code {ended.exit_code}: {output[-300:]}")

    def _handle_events(self, events: list[Event]) -> None:
        self._ranks.handle_events(events)

    def _report(self, report: Report) -> None:
        if isinstance(report, RankEnded):
            self._on_end(report)

    def _flush_soon(self) -> None:
        self._loop.call_soon(self._keeper.flush)
