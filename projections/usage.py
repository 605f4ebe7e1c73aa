"""Usage accounting: CPU and GPU hours allocated, compared with the hours actually used."""

from collections.abc import Iterator
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal, NamedTuple

from msgspec import Struct

from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas import views
from rota.schemas.spec.experiment import WHOLE

HOUR_SECONDS = 3600

Period = Literal["day", "week", "month"]


class Tally(NamedTuple):
    """CPU and GPU seconds allocated to one user in one project. The used seconds are None until a rank reports them."""

    user: str
    project: str
    attempts: int
    cpu: float
    gpu: float
    cpu_used: float | None = None
    gpu_used: float | None = None
    cpu_measured: float = 0.0
    """`cpu_measured` and `gpu_measured` are the seconds allocated to just those ranks whose use is known."""
    gpu_measured: float = 0.0


class RunningRank(NamedTuple):
    """A rank that holds its resources now. Its actual use is known only at its end."""

    user: str
    project: str
    job: str
    rank: int
    node: str
    gpu_indices: list[int]
    placed_at: float
    cpus: float
    gpus: float


class Key(NamedTuple):
    """What identifies a row of the report. The parts that it is not grouped by are None."""

    period: str | None
    user: str | None
    project: str | None
    job: str | None
    node: str | None
    gpu_model: str | None


class Sum(Struct, gc=False):
    """The totals of one row of the report, in seconds, while they are added up."""

    attempts: int = 0
    cpu: float = 0.0
    gpu: float = 0.0
    cpu_used: float | None = None
    gpu_used: float | None = None
    cpu_measured: float = 0.0
    gpu_measured: float = 0.0
    cost: float | None = None
    idle_gpus: list[views.IdleGpu] = []

    def add(self, tally: Tally, share: float, cost: float | None) -> None:
        """Add a share of a tally's seconds, but not its attempts, and the cost of that share."""
        self.cpu += share * tally.cpu
        self.gpu += share * tally.gpu
        if tally.cpu_used is not None:
            self.cpu_used = (self.cpu_used or 0.0) + share * tally.cpu_used
            self.cpu_measured += share * tally.cpu_measured
        if tally.gpu_used is not None:
            self.gpu_used = (self.gpu_used or 0.0) + share * tally.gpu_used
            self.gpu_measured += share * tally.gpu_measured
        if cost is not None:
            self.cost = (self.cost or 0.0) + cost


def under_way(state: State) -> Iterator[tuple[Experiment, RunningRank]]:
    for attempt in state.attempts.values():
        experiment, shape = state.experiments[attempt.experiment], attempt.shape
        for number, rank in enumerate(attempt.ranks):
            if not rank.ended:
                running = RunningRank(
                    user=experiment.user,
                    project=experiment.spec.project,
                    job=attempt.job,
                    rank=number,
                    node=rank.node,
                    gpu_indices=rank.gpus,
                    placed_at=attempt.placed_at,
                    cpus=shape.cpu_millis / WHOLE,
                    gpus=len(rank.gpus) * shape.gpu_millis / WHOLE,
                )
                yield experiment, running


def periods(period: Period, zone: tzinfo, since: float, until: float) -> Iterator[tuple[float, str]]:
    """The start and the name of each calendar period that overlaps a range of time. Weeks begin on Monday."""
    day = datetime.fromtimestamp(since, zone).date()
    day -= timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[period])
    while (start := datetime.combine(day, time(), zone).timestamp()) <= until:
        yield start, f"{day:%Y-%m}" if period == "month" else day.isoformat()
        day = _following(period, day)


def _following(period: Period, day: date) -> date:
    if period == "month":
        return (day + timedelta(31)).replace(day=1)
    return day + timedelta(7 if period == "week" else 1)


def rows(sums: dict[Key, Sum]) -> list[views.UsageRow]:
    """The report's rows, sorted by period, and then by GPU hours and CPU hours, largest first."""

    def order(key: Key) -> tuple[object, ...]:
        return key.period or "", -sums[key].gpu, -sums[key].cpu, [part or "" for part in key]

    return [_row(key, sums[key]) for key in sorted(sums, key=order)]


def _row(key: Key, total: Sum) -> views.UsageRow:
    return views.UsageRow(
        **key._asdict(),
        attempts=total.attempts,
        cpu_hours=total.cpu / HOUR_SECONDS,
        cpu_hours_used=None if total.cpu_used is None else total.cpu_used / HOUR_SECONDS,
        gpu_hours=total.gpu / HOUR_SECONDS,
        gpu_hours_used=None if total.gpu_used is None else total.gpu_used / HOUR_SECONDS,
        cpu_hours_measured=total.cpu_measured / HOUR_SECONDS,
        gpu_hours_measured=total.gpu_measured / HOUR_SECONDS,
        cost=total.cost,
        idle_gpus=total.idle_gpus,
    )
