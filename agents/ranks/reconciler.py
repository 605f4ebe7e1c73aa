"""Bring the node's ranks into line with what the scheduler wants and what the keeper holds."""

import random
import time
from collections import deque
from collections.abc import Callable

from rota.agents.errors import StartError
from rota.agents.hooks.runner import HookRunner
from rota.agents.keeper import family
from rota.agents.keeper.wire import Event, Exited, Forget, Greeting, Orphaned, Started, Wrote
from rota.agents.ranks import ports
from rota.agents.ranks.prefetch import PrefetchQueues
from rota.agents.ranks.runner import RankRunner
from rota.agents.runtimes import environment
from rota.agents.runtimes.context import NodeDirs, RankContext
from rota.agents.services import Services, in_thread
from rota.agents.state.store import RankState
from rota.schemas.messages.orders import (
    Order,
    Pause,
    RunFileOperation,
    SetTimeLimit,
    Start,
    Stop,
    Sync,
    Unpause,
    Wanted,
)
from rota.schemas.messages.reports import MASTER_PORT, PortsChosen, PrefetchReturned, RankEnded
from rota.schemas.spec.experiment import WHOLE

KILL_SECONDS = 30.0

Key = tuple[str, int, int]
"""A rank's job, attempt and number."""


class Reconciler:
    def __init__(self, services: Services, run_file_operation: Callable[[RunFileOperation], None]) -> None:
        self._services = services
        self._run_file_operation = run_file_operation
        self._hooks = HookRunner(services)
        settings = services.settings
        self._node_dirs = NodeDirs(
            str(settings.outputs_folder), str(services.folder.metrics), settings.run_as
        )
        self._ranks: dict[Key, RankRunner] = {}
        """Ended ones stay until the journal has their end, so that no order starts them again."""
        self.live: dict[int, RankRunner] = {}
        """Those that have not ended, by mark."""
        self._ended: deque[RankRunner] = deque()
        self.lines = PrefetchQueues(services.report)
        self._moving_up: deque[Wanted] = deque()
        self._serial = random.randrange(len(services.folder.rank_ids))
        state_store = services.state_store
        for rank_id in sorted(
            state_store.starts, key=lambda rank_id: state_store.rank_states[rank_id].last_report
        ):
            rank = self._hold(rank_id, state_store.starts[rank_id], state_store.rank_states[rank_id])
            if rank.rank_state.phase == "ended":
                self._retire(rank)
                services.shipper.finish(rank_id)

    async def recover(self, retold: list[Event], unsure: list[RankRunner], *, rebooted: bool) -> None:
        """Match the keeper's account with the ledger's, for ranks whose task the ledger says was started."""
        known = {(event.rank_id, event.task) for event in retold if isinstance(event, Started | Exited)}
        lost = [rank for rank in unsure if (rank.context.rank_id, rank.rank_state.task) not in known]
        for rank in lost:
            rank.rank_state.paused_at = None
        self.take_events(retold, rebooted=rebooted)
        strangers = {event.rank_id for event in retold if isinstance(event, Started)} - self.live.keys()
        if rank_ids := strangers | {rank.context.rank_id for rank in lost}:
            await in_thread(lambda: family.kill_all(rank_ids, KILL_SECONDS, self._services.keeper.pid))
        cause = "the machine was restarted" if rebooted else "the keeper of its task died"
        for rank in lost:
            if rank.rank_state.phase == "running":
                rank.lose(cause, rebooted=rebooted)
        for rank in list(self.live.values()) if rebooted else []:
            if rank.rank_state.phase == "waiting":
                rank.lose(cause, rebooted=True)

    def take_events(self, events: list[Event], *, rebooted: bool = False) -> None:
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

    def obey(self, order: Order) -> None:
        if isinstance(order, RunFileOperation):
            self._run_file_operation(order)
            return
        rank = self._ranks.get((order.job, order.attempt, order.rank))
        if isinstance(order, Start):
            if rank is None and not self.lines.join(Wanted(order), time.monotonic()):
                self._begin(self._add(order))
        elif rank is None:
            if not isinstance(order, Unpause):  # a job in line that is given back gets a new start order
                self.lines.give_back(order.job)
        elif rank.rank_state.phase in ("finishing", "ended"):
            return
        elif isinstance(order, Stop):
            rank.stop(order.reason)
        elif isinstance(order, SetTimeLimit):
            rank.set_time_limit(order.time_limit)
        elif isinstance(order, Pause):
            rank.pause()
        else:
            rank.unpause()

    def take_sync(self, sync: Sync, *, complete: bool) -> None:
        """Unless the ledger is `complete`, a rank that it does not know may have run before a crash."""
        wanted = {(each.start.job, each.start.attempt, each.start.rank): each for each in sync.ranks}
        given_back = {
            (each.job, each.attempt, 0)
            for each in self._services.state_store.outbox.reports
            if isinstance(each, PrefetchReturned)
        }
        self.lines.forget()
        for rank in list(self.live.values()):
            if rank.key not in wanted:
                rank.stop("node_lost", "The scheduler had given it up.", at_once=True)
        for key, each in wanted.items():
            each.started |= not complete
            if key in self._ranks:
                self._bring_to(self._ranks[key], each)
            elif key not in given_back and not self.lines.join(each, time.monotonic()):
                self._bring_to(self._add(each.start), each)
        for errand in sync.errands:
            self._run_file_operation(errand)

    def forget_confirmed(self) -> None:
        taken = self._services.state_store.outbox.taken
        while self._ended and self._ended[0].rank_state.last_report <= taken:
            rank = self._ended.popleft()
            del self._ranks[rank.key]
            if rank.context.rank_id not in self._services.shipper:
                self._services.state_store.forget(rank.context.rank_id)

    def forget_shipped(self, rank_id: int) -> None:
        state_store = self._services.state_store
        start = state_store.starts[rank_id]
        if (start.job, start.attempt, start.rank) not in self._ranks:
            state_store.forget(rank_id)
            self._services.changed()

    def _bring_to(self, rank: RankRunner, wanted: Wanted) -> None:
        if rank.rank_state.phase in ("finishing", "ended"):
            return
        if rank.rank_state.phase == "preparing" and wanted.started:
            rank.lose("the machine was restarted, or lost its ledger", rebooted=True)
            return
        if wanted.stop:
            rank.stop(wanted.stop)
            return
        rank.set_time_limit(wanted.start.launch.time_limit)
        if wanted.paused:
            rank.pause()
        else:
            rank.unpause()
        if rank.rank_state.phase == "preparing":
            self._begin(rank)

    def _add(self, start: Start) -> RankRunner:
        rank_ids, state_store = self._services.folder.rank_ids, self._services.state_store
        while (rank_id := rank_ids[self._serial % len(rank_ids)]) in state_store.starts:
            self._serial += 1
        self._serial += 1
        return self._hold(rank_id, start, state_store.add(rank_id, start))

    def _hold(self, rank_id: int, start: Start, rank_state: RankState) -> RankRunner:
        rank = RankRunner(
            self._services,
            self._hooks,
            RankContext(rank_id, start, rank_state, self._node_dirs),
            self._report_end,
        )
        if rank_state.phase != "ended":
            self.lines.hold(start)
        self._ranks[rank.key] = self.live[rank_id] = rank
        return rank

    def _report_end(self, rank: RankRunner, ended: RankEnded) -> None:
        self.lines.before_end(rank.start, ended, time.monotonic())
        self._services.report(ended)
        rank.rank_state.last_report = self._services.state_store.outbox.last
        self._retire(rank)
        if following := self.lines.release(rank.start):
            self._moving_up.append(following)
            if len(self._moving_up) == 1:
                self._move_up()

    def _move_up(self) -> None:
        """A loop, as a whole line may be refused one after the other, each within the start of the one before."""
        while self._moving_up:
            self._bring_to(self._add(self._moving_up[0].start), self._moving_up[0])
            self._moving_up.popleft()

    def _retire(self, rank: RankRunner) -> None:
        del self.live[rank.context.rank_id]
        self._ended.append(rank)

    def _begin(self, rank: RankRunner) -> None:
        try:
            if not self._services.state_store.has_room():
                raise StartError(f"the disk of {self._services.folder.path} is full; make room")
            environment.check(rank.start.launch)
            self._check_gpus(rank.start)
            self._choose_ports(rank)
        except StartError as error:
            rank.refuse(error)
        else:
            rank.begin()

    def _check_gpus(self, start: Start) -> None:
        """The last line of defence against a double booking. A rank being killed as lost is not counted."""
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
            promised = {
                port for other in self.live.values() for port in (other.rank_state.ports or {}).values()
            }
            rank.rank_state.ports = ports.choose(names, promised)
            self._services.state_store.note(rank.context.rank_id)
            self._services.report(PortsChosen(*rank.key, rank.rank_state.ports))
