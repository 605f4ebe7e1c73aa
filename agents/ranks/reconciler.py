"""Keeping the node's real ranks in step with the scheduler's orders and with the keeper's processes."""

import random
import time
from collections.abc import Callable

from rota.agents.errors import DISK_IS_FULL, StartError
from rota.agents.hooks.runner import HookRunner
from rota.agents.keeper import family
from rota.agents.keeper.wire import Event, Exited, Forget, Greeting, Orphaned, Started, Wrote
from rota.agents.ranks import ports
from rota.agents.ranks.runner import RankRunner
from rota.agents.ranks.table import RankTable
from rota.agents.runtimes import environment
from rota.agents.runtimes.context import NodeDirs, RankContext
from rota.agents.services import Services
from rota.agents.state.store import RankState
from rota.agents.threads import in_thread
from rota.schemas.messages.orders import (
    RunFileOperation,
    Start,
)
from rota.schemas.messages.reports import MASTER_PORT, PortsChosen
from rota.schemas.spec.experiment import WHOLE

KILL_SECONDS = 30.0


class Reconciler(RankTable[RankRunner]):
    """The rank table with real ranks: it keeps them in the state store, and hands them the keeper's events."""

    def __init__(self, services: Services, run_file_operation: Callable[[RunFileOperation], None]) -> None:
        state_store, settings = services.state_store, services.settings
        super().__init__(state_store.outbox, services.report, run_file_operation, time.monotonic)
        self._services = services
        self._hooks = HookRunner(services)
        self._node_dirs = NodeDirs(
            str(settings.outputs_folder), str(services.folder.metrics), settings.run_as
        )
        self.live: dict[int, RankRunner] = {}
        """The ranks that have not ended, by rank id."""
        self._serial = random.randrange(len(services.folder.rank_ids))
        for rank_id, rank_state in sorted(
            state_store.rank_states.items(), key=lambda each: each[1].last_report
        ):
            self.restore(self._runner(rank_id, state_store.starts[rank_id], rank_state))
            if rank_state.phase == "ended":
                services.shipper.finish(rank_id)

    async def recover(self, replayed: list[Event], unsure: list[RankRunner], *, rebooted: bool) -> None:
        """Compare the keeper's tasks with the state store, after connecting to the keeper.

        `replayed` has the keeper's events for the tasks that it knows, and `unsure` the ranks stored as running.
        Such a rank is lost if the keeper does not know its task. A task that belongs to no rank is killed.
        """
        known = {(event.rank_id, event.task) for event in replayed if isinstance(event, Started | Exited)}
        lost = [rank for rank in unsure if (rank.context.rank_id, rank.rank_state.task) not in known]
        for rank in lost:
            rank.rank_state.paused_at = None
        self.handle_events(replayed, rebooted=rebooted)
        unknown = {event.rank_id for event in replayed if isinstance(event, Started)} - self.live.keys()
        if rank_ids := unknown | {rank.context.rank_id for rank in lost}:
            await in_thread(lambda: family.kill_all(rank_ids, KILL_SECONDS, self._services.keeper.pid))
        cause = "the machine was restarted" if rebooted else "the keeper of its task died"
        for rank in lost:
            if rank.rank_state.phase == "running":
                rank.lose(cause, rebooted=rebooted)
        for rank in list(self.live.values()) if rebooted else []:
            if rank.rank_state.phase == "waiting":
                rank.lose(cause, rebooted=True)

    def handle_events(self, events: list[Event], *, rebooted: bool = False) -> None:
        for event in events:
            if isinstance(event, Greeting):
                continue
            rank = self.live.get(event.rank_id)
            if rank is None or rank.rank_state.phase in ("finishing", "ended"):
                self._services.keeper.send(Forget(event.rank_id))
            elif isinstance(event, Wrote):
                rank.on_wrote()
            elif event.task != rank.rank_state.task or rank.rank_state.phase != "running":
                continue
            elif isinstance(event, Started):
                rank.on_started(event)
            elif isinstance(event, Orphaned):
                rank.on_orphaned()
            else:
                rank.on_exited(event, rebooted=rebooted)

    def forget_shipped(self, rank_id: int) -> None:
        """A rank's log is fully shipped. The state store drops the rank once the journal also has its end."""
        state_store = self._services.state_store
        start = state_store.starts[rank_id]
        if (start.job, start.attempt, start.rank) not in self.ranks:
            state_store.forget(rank_id)
            self._services.changed()

    def _create(self, start: Start) -> RankRunner:
        rank_ids, state_store = self._services.folder.rank_ids, self._services.state_store
        while (rank_id := rank_ids[self._serial % len(rank_ids)]) in state_store.starts:
            self._serial += 1
        self._serial += 1
        return self._runner(rank_id, start, state_store.add(rank_id, start))

    def _runner(self, rank_id: int, start: Start, rank_state: RankState) -> RankRunner:
        rank = RankRunner(
            self._services,
            self._hooks,
            RankContext(rank_id, start, rank_state, self._node_dirs),
            self.report_end,
        )
        self.live[rank_id] = rank
        return rank

    def _on_ended(self, rank: RankRunner) -> None:
        del self.live[rank.context.rank_id]

    def _on_forgotten(self, rank: RankRunner) -> None:
        if rank.context.rank_id not in self._services.shipper:
            self._services.state_store.forget(rank.context.rank_id)

    def _begin(self, rank: RankRunner) -> None:
        try:
            if not self._services.state_store.has_disk_space():
                raise StartError(f"the disk of {self._services.folder.path} {DISK_IS_FULL}")
            environment.check(rank.start.launch)
            self._check_gpus(rank.start)
            self._choose_ports(rank)
        except StartError as error:
            rank.fail_to_start(error)
        else:
            rank.begin()

    def _check_gpus(self, start: Start) -> None:
        """Refuse a GPU that is missing or already allocated here. Lost ranks that are being killed do not count."""
        for index in start.gpus:
            if all(gpu.index != index for gpu in self._services.sampler.offered()):
                raise StartError(f"there is no GPU {index}")
            holders = [
                rank.start
                for rank in self.live.values()
                if index in rank.start.gpus and rank.rank_state.reason != "node_lost"
            ]
            if sum(holder.shape.gpu_millis for holder in holders) > WHOLE:
                other = next(holder for holder in holders if holder is not start)
                raise StartError(f"GPU {index} is already held by {other.job}")

    def _choose_ports(self, rank: RankRunner) -> None:
        start = rank.start
        names = (
            [MASTER_PORT, *start.launch.ports]
            if start.master_address and not start.rank
            else start.launch.ports
        )
        if names and rank.rank_state.ports is None:
            assigned = {
                port for other in self.live.values() for port in (other.rank_state.ports or {}).values()
            }
            rank.rank_state.ports = ports.choose(names, assigned)
            self._services.state_store.mark_dirty(rank.context.rank_id)
            self._services.report(PortsChosen(*rank.key, rank.rank_state.ports))
