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
from rota.agents.ranks.prefetch import Lines
from rota.agents.ranks.runner import Rank
from rota.agents.runtimes import environment
from rota.agents.runtimes.context import Grounds, Site
from rota.agents.services import Services, in_thread
from rota.agents.state.store import Course
from rota.schemas.messages.orders import (
    Order,
    Pause,
    RunErrand,
    SetTimeLimit,
    Start,
    Stop,
    Sync,
    Unpause,
    Wanted,
)
from rota.schemas.messages.reports import MASTER_PORT, LeftLine, PortsChosen, RankEnded
from rota.schemas.spec.experiment import WHOLE

KILL_SECONDS = 30.0

Key = tuple[str, int, int]
"""A rank's job, attempt and number."""


class Reconciler:
    def __init__(self, services: Services, run_errand: Callable[[RunErrand], None]) -> None:
        self._services = services
        self._run_errand = run_errand
        self._hooks = HookRunner(services)
        settings = services.settings
        self._grounds = Grounds(str(settings.outputs_folder), str(services.folder.metrics), settings.run_as)
        self._ranks: dict[Key, Rank] = {}
        """Ended ones stay until the journal has their end, so that no order starts them again."""
        self.live: dict[int, Rank] = {}
        """Those that have not ended, by mark."""
        self._ended: deque[Rank] = deque()
        self.lines = Lines(services.report)
        self._moving_up: deque[Wanted] = deque()
        self._serial = random.randrange(len(services.folder.marks))
        ledger = services.ledger
        for mark in sorted(ledger.starts, key=lambda mark: ledger.courses[mark].last_report):
            rank = self._hold(mark, ledger.starts[mark], ledger.courses[mark])
            if rank.course.phase == "ended":
                self._retire(rank)
                services.shipper.finish(mark)

    async def recover(self, retold: list[Event], unsure: list[Rank], *, rebooted: bool) -> None:
        """Match the keeper's account with the ledger's, for ranks whose task the ledger says was started."""
        known = {(event.mark, event.task) for event in retold if isinstance(event, Started | Exited)}
        lost = [rank for rank in unsure if (rank.site.mark, rank.course.task) not in known]
        for rank in lost:
            rank.course.paused_at = None
        self.take_events(retold, rebooted=rebooted)
        strangers = {event.mark for event in retold if isinstance(event, Started)} - self.live.keys()
        if marks := strangers | {rank.site.mark for rank in lost}:
            await in_thread(lambda: family.kill_all(marks, KILL_SECONDS, self._services.keeper.pid))
        cause = "the machine was restarted" if rebooted else "the keeper of its task died"
        for rank in lost:
            if rank.course.phase == "running":
                rank.lose(cause, rebooted=rebooted)
        for rank in list(self.live.values()) if rebooted else []:
            if rank.course.phase == "waiting":
                rank.lose(cause, rebooted=True)

    def take_events(self, events: list[Event], *, rebooted: bool = False) -> None:
        for event in events:
            if isinstance(event, Greeting):
                continue
            rank = self.live.get(event.mark)
            if rank is None or rank.course.phase in ("finishing", "ended"):
                self._services.keeper.send(Forget(event.mark))
            elif isinstance(event, Wrote):
                rank.on_wrote()
            elif event.task != rank.course.task or rank.course.phase != "running":
                continue
            elif isinstance(event, Started):
                rank.on_started(event)
            elif isinstance(event, Orphaned):
                rank.on_orphaned()
            else:
                rank.on_exited(event, rebooted=rebooted)

    def obey(self, order: Order) -> None:
        if isinstance(order, RunErrand):
            self._run_errand(order)
            return
        rank = self._ranks.get((order.job, order.attempt, order.rank))
        if isinstance(order, Start):
            if rank is None and not self.lines.join(Wanted(order), time.monotonic()):
                self._begin(self._add(order))
        elif rank is None:
            if not isinstance(order, Unpause):  # a job in line that is given back gets a new start order
                self.lines.give_back(order.job)
        elif rank.course.phase in ("finishing", "ended"):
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
            for each in self._services.ledger.outbox.reports
            if isinstance(each, LeftLine)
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
            self._run_errand(errand)

    def forget_confirmed(self) -> None:
        taken = self._services.ledger.outbox.taken
        while self._ended and self._ended[0].course.last_report <= taken:
            rank = self._ended.popleft()
            del self._ranks[rank.key]
            if rank.site.mark not in self._services.shipper:
                self._services.ledger.forget(rank.site.mark)

    def forget_shipped(self, mark: int) -> None:
        ledger = self._services.ledger
        start = ledger.starts[mark]
        if (start.job, start.attempt, start.rank) not in self._ranks:
            ledger.forget(mark)
            self._services.changed()

    def _bring_to(self, rank: Rank, wanted: Wanted) -> None:
        if rank.course.phase in ("finishing", "ended"):
            return
        if rank.course.phase == "preparing" and wanted.started:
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
        if rank.course.phase == "preparing":
            self._begin(rank)

    def _add(self, start: Start) -> Rank:
        marks, ledger = self._services.folder.marks, self._services.ledger
        while (mark := marks[self._serial % len(marks)]) in ledger.starts:
            self._serial += 1
        self._serial += 1
        return self._hold(mark, start, ledger.add(mark, start))

    def _hold(self, mark: int, start: Start, course: Course) -> Rank:
        rank = Rank(self._services, self._hooks, Site(mark, start, course, self._grounds), self._report_end)
        if course.phase != "ended":
            self.lines.hold(start)
        self._ranks[rank.key] = self.live[mark] = rank
        return rank

    def _report_end(self, rank: Rank, ended: RankEnded) -> None:
        self.lines.before_end(rank.start, ended, time.monotonic())
        self._services.report(ended)
        rank.course.last_report = self._services.ledger.outbox.last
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

    def _retire(self, rank: Rank) -> None:
        del self.live[rank.site.mark]
        self._ended.append(rank)

    def _begin(self, rank: Rank) -> None:
        try:
            if not self._services.ledger.has_room():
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
                if index in rank.start.gpus and rank.course.reason != "node_lost"
            ]
            if sum(holder.shape.gpu_millis for holder in holders) > WHOLE:
                other = next(holder for holder in holders if holder is not start)
                raise StartError(f"GPU {index} is already held by {other.job}")

    def _choose_ports(self, rank: Rank) -> None:
        start = rank.start
        names = (
            [MASTER_PORT, *start.launch.ports]
            if start.master_address and not start.rank
            else start.launch.ports
        )
        if names and rank.course.ports is None:
            promised = {port for other in self.live.values() for port in (other.course.ports or {}).values()}
            rank.course.ports = ports.choose(names, promised)
            self._services.ledger.note(rank.site.mark)
            self._services.report(PortsChosen(*rank.key, rank.course.ports))
