"""Usage accounting: CPU and GPU hours allocated, compared with the hours actually used."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from rota.projections.live.experiment import Experiment
from rota.projections.live.state import State
from rota.schemas import views
from rota.schemas.spec.experiment import WHOLE

HOUR_SECONDS = 3600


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


def under_way(
    state: State, since: float | None, until: float, node: str | None
) -> Iterator[tuple[Experiment, Tally]]:
    """The seconds allocated to still-running ranks between two times. Their actual use is known only at their end."""
    for attempt in state.attempts.values():
        seconds = until - max(attempt.placed_at, since or 0.0)
        experiment, shape = state.experiments[attempt.experiment], attempt.shape
        for number, rank in enumerate(attempt.ranks):
            if seconds > 0 and not rank.ended and node in (None, rank.node):
                cpu, gpu = shape.cpu_millis / WHOLE, len(rank.gpus) * shape.gpu_millis / WHOLE
                counted = int(number == 0 or node is not None)
                yield (
                    experiment,
                    Tally(experiment.user, experiment.spec.project, counted, cpu * seconds, gpu * seconds),
                )


def rows(
    tallies: Iterable[Tally], idle: list[views.IdleGpu], by: Literal["user", "project"]
) -> list[views.UsageRow]:
    """Usage rows by user or project, sorted by GPU hours and then CPU hours, largest first."""
    groups: dict[str, list[Tally]] = {}
    for tally in tallies:
        groups.setdefault(getattr(tally, by), []).append(tally)
    found = [
        views.UsageRow(
            user=name if by == "user" else None,
            project=name if by == "project" else None,
            attempts=sum(tally.attempts for tally in group),
            cpu_hours=sum(tally.cpu for tally in group) / HOUR_SECONDS,
            cpu_hours_used=_known_hours(tally.cpu_used for tally in group),
            gpu_hours=sum(tally.gpu for tally in group) / HOUR_SECONDS,
            gpu_hours_used=_known_hours(tally.gpu_used for tally in group),
            cpu_hours_measured=sum(tally.cpu_measured for tally in group) / HOUR_SECONDS,
            gpu_hours_measured=sum(tally.gpu_measured for tally in group) / HOUR_SECONDS,
            idle_gpus=[gpu for gpu in idle if getattr(gpu, by) == name],
        )
        for name, group in sorted(groups.items())
    ]
    return sorted(found, key=lambda row: (-row.gpu_hours, -row.cpu_hours))


def _known_hours(seconds: Iterable[float | None]) -> float | None:
    known = [each for each in seconds if each is not None]
    return sum(known) / HOUR_SECONDS if known else None
