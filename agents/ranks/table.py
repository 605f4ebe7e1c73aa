"""The node's ranks, and what each order, sync and ending does to them.

This module does no I/O, and reads only the clock that it is given. `Reconciler` adds real processes to it, and the
simulation in the tests adds modelled ones.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

from rota.agents.ranks.prefetch import PrefetchQueues
from rota.agents.state.session import Outbox
from rota.agents.state.store import RankState
from rota.schemas.base.ids import Reason
from rota.schemas.messages import orders
from rota.schemas.messages.orders import DurableOrder, RunFileOperation, SendSignal, Start, Sync, Wanted
from rota.schemas.messages.reports import PrefetchReturned, RankEnded, Report

Key = tuple[str, int, int]
"""A rank's job, attempt and number."""


class Rank(Protocol):
    """What the table needs of a rank. A rank must call `RankTable.report_end` once it has ended."""

    key: Key
    start: Start
    rank_state: RankState

    def stop(self, reason: Reason, message: str = "", *, at_once: bool = False) -> None: ...
    def lose(self, cause: str, *, rebooted: bool = False) -> None: ...
    def pause(self) -> None: ...
    def unpause(self) -> None: ...
    def set_time_limit(self, seconds: float | None) -> None: ...
    def send_signal(self, order: SendSignal) -> None: ...


R = TypeVar("R", bound=Rank)


class RankTable(ABC, Generic[R]):
    """Applies the scheduler's orders to the ranks and the prefetch queues, and never starts a rank twice."""

    def __init__(
        self,
        outbox: Outbox,
        report: Callable[[Report], None],
        run_file_operation: Callable[[RunFileOperation], None],
        clock: Callable[[], float],
    ) -> None:
        """`report` must append to `outbox` before it returns."""
        self._outbox = outbox
        self._report = report
        self._run_file_operation = run_file_operation
        self._clock = clock
        self.ranks: dict[Key, R] = {}
        """A rank that has ended stays until the journal has its end, so that no order starts it again."""
        self._ended: deque[R] = deque()
        self.prefetched = PrefetchQueues(report)
        self._promoting: deque[Wanted] = deque()

    @abstractmethod
    def _create(self, start: Start) -> R:
        """A new rank in the phase `preparing`, which has done nothing yet."""

    @abstractmethod
    def _begin(self, rank: R) -> None:
        """Start the rank, or end it if it cannot start. A sync calls this again while the rank still prepares."""

    def _on_ended(self, rank: R) -> None:
        """Called once the rank's end is queued for the scheduler, before the next job takes over its resources."""

    def _on_forgotten(self, rank: R) -> None:
        """Called once the journal has the rank's end, and the rank has left the table."""

    def restore(self, rank: R) -> None:
        """Add a rank of an earlier agent. Those that have ended must come in the order of their last reports."""
        self.ranks[rank.key] = rank
        if rank.rank_state.phase == "ended":
            self._retire(rank)
        else:
            self.prefetched.occupy(rank.start)

    def apply_order(self, order: DurableOrder) -> None:
        if isinstance(order, RunFileOperation):
            self._run_file_operation(order)
            return
        rank = self.ranks.get((order.job, order.attempt, order.rank))
        if isinstance(order, Start):
            if rank is None and not self.prefetched.enqueue(Wanted(order), self._clock()):
                self._begin_if_allowed(self._add(order))
        elif rank is None:
            # The order is for a prefetched job, which is returned, so that the scheduler can act on it itself.
            if not isinstance(order, orders.Unpause):
                self.prefetched.return_jobs(order.job)
        elif rank.rank_state.phase in ("finishing", "ended"):
            return
        elif isinstance(order, orders.Stop):
            rank.stop(order.reason, at_once=order.force)
        elif isinstance(order, orders.SetTimeLimit):
            rank.set_time_limit(order.time_limit)
        elif isinstance(order, SendSignal):
            rank.send_signal(order)
        elif isinstance(order, orders.Pause):
            rank.pause()
        else:
            rank.unpause()

    def apply_sync(self, sync: Sync, *, complete: bool) -> None:
        """Make the ranks match the scheduler's full list, and kill those that it leaves out.

        `complete` is false when a crash of the machine may have cut the state store short. A listed rank that is
        not known here may then have run already, so it is reported lost instead of being started.
        """
        wanted = {(each.start.job, each.start.attempt, each.start.rank): each for each in sync.ranks}
        returned = {
            (each.job, each.attempt, 0) for each in self._outbox.reports if isinstance(each, PrefetchReturned)
        }
        self.prefetched.clear()
        for rank in list(self.ranks.values()):
            if rank.key not in wanted and rank.rank_state.phase != "ended":
                rank.stop("node_lost", "The scheduler had given it up.", at_once=True)
        for key, each in wanted.items():
            each.started |= not complete
            if key in self.ranks:
                self._bring_to(self.ranks[key], each)
            elif key not in returned and not self.prefetched.enqueue(each, self._clock()):
                self._bring_to(self._add(each.start), each)
        for operation in sync.errands:
            self._run_file_operation(operation)

    def report_end(self, rank: R, ended: RankEnded) -> None:
        """Report that a rank has ended, and start the first job that was prefetched behind it."""
        self.prefetched.before_end(rank.start, ended, self._clock())
        self._report(ended)
        rank.rank_state.last_report = self._outbox.last
        self._retire(rank)
        if following := self.prefetched.release(rank.start):
            self._promoting.append(following)
            if len(self._promoting) == 1:
                self._promote()

    def forget_confirmed(self) -> None:
        """Drop the ranks whose end the journal is now known to have."""
        while self._ended and self._ended[0].rank_state.last_report <= self._outbox.taken:
            rank = self._ended.popleft()
            del self.ranks[rank.key]
            self._on_forgotten(rank)

    def _bring_to(self, rank: R, wanted: Wanted) -> None:
        if rank.rank_state.phase in ("finishing", "ended"):
            return
        if rank.rank_state.phase == "preparing" and wanted.started:
            rank.lose("the machine was restarted, or lost its agent's state", rebooted=True)
            return
        for signal in wanted.signals:
            rank.send_signal(signal)
        if wanted.stop:
            rank.stop(wanted.stop, at_once=wanted.force)
            return
        rank.set_time_limit(wanted.start.launch.time_limit)
        if wanted.paused:
            rank.pause()
        else:
            rank.unpause()
        if rank.rank_state.phase == "preparing":
            self._begin_if_allowed(rank)

    def _begin_if_allowed(self, rank: R) -> None:
        """A successor starts only after the success here of the job that it needs, with no inputs left to fetch."""
        if needs := rank.start.needs:
            before = self.ranks.get((*needs, 0))
            is_met = before and before.rank_state.phase == "ended" and before.rank_state.has_succeeded
            if not is_met or rank.start.inputs_revision:
                rank.stop("declined", f"It was sent ahead to follow {needs[0]}, and could not.")
                return
        self._begin(rank)

    def _add(self, start: Start) -> R:
        rank = self._create(start)
        self.ranks[rank.key] = rank
        self.prefetched.occupy(start)
        return rank

    def _promote(self) -> None:
        """Start promoted jobs in a loop. Each may fail at once and promote the next, which would recurse deeply."""
        while self._promoting:
            self._bring_to(self._add(self._promoting[0].start), self._promoting[0])
            self._promoting.popleft()

    def _retire(self, rank: R) -> None:
        self._ended.append(rank)
        self._on_ended(rank)
