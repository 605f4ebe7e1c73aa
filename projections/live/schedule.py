"""Schedules in the live state."""

from msgspec import Struct

from rota.schemas.base.ids import Role
from rota.schemas.spec.schedule import ScheduleSpec, SkipReason

RUNS_KEPT = 20


class Run(Struct, omit_defaults=True, gc=False):
    """What became of one due time: its experiment, or why it was skipped."""

    due_at: float
    experiment: int | None = None
    skipped: SkipReason | None = None
    message: str = ""
    actor: str | None = None
    """Set if a user asked for this run."""


class Schedule(Struct, gc=False):
    """A schedule, with its pending due times and its latest runs."""

    user: str
    spec: ScheduleSpec
    role: Role
    load: float
    added_at: float
    next_at: float | None
    """None while it is paused."""
    paused_by: str | None = None
    pause_reason: str = ""
    pending: list[float] = []
    """The due times that wait for an earlier run to end, oldest first."""
    experiments: list[int] = []
    """The runs that had not ended when it last fired, that one included."""
    runs: list[Run] = []

    @property
    def about(self) -> tuple[str, str, str]:
        """The fields with which each fact about it begins, after the time."""
        return self.user, self.spec.name, self.spec.experiment.project


def schedule_key(user: str, name: str) -> str:
    return f"{user}/{name}"
