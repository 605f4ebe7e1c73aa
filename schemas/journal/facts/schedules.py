"""Facts about schedules. Each due time gets exactly one `ScheduleFired` or `ScheduleSkipped`.

The next due time is written into the facts, so that a replay needs no cron library and no time zone's rules.
"""

from rota.schemas.base.ids import Role
from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.spec.schedule import ScheduleSpec, SkipReason


class ScheduleFact(BaseFact):
    """The base of facts about the schedule of this name that `user` owns."""

    user: str
    schedule: str
    project: str

    about_user = "user"
    about_project = "project"


class ScheduleAdded(ScheduleFact, tag="schedule.added.v1"):
    """A schedule was added, or replaced one of the same name. Its runs never have more rights than `role`."""

    spec: ScheduleSpec
    role: Role
    next_at: float
    load: float
    """How many commands a second its runs count as, under `max_command_rate`."""


class SchedulePaused(ScheduleFact, tag="schedule.paused.v1"):
    """The schedule has no due times until it is unpaused. Without an `actor`, the scheduler paused it."""

    actor: str | None
    reason: str = ""


class ScheduleUnpaused(ScheduleFact, tag="schedule.unpaused.v1"):
    """A paused schedule is next due at `next_at`."""

    actor: str
    next_at: float


class ScheduleRemoved(ScheduleFact, tag="schedule.removed.v1"):
    """The schedule was deleted. The experiments that it submitted stay."""

    actor: str


class ScheduleDue(ScheduleFact, tag="schedule.due.v1"):
    """A due time has come, and is pending until it is fired or skipped."""

    due_at: float
    next_at: float


class ScheduleFired(ScheduleFact, tag="schedule.fired.v1"):
    """The experiment before this fact is the run for a due time; or, with `actor`, one that a user asked for."""

    due_at: float
    experiment: int
    actor: str | None = None

    about_experiment = "experiment"


class ScheduleSkipped(ScheduleFact, tag="schedule.skipped.v1"):
    """A due time has no run."""

    due_at: float
    reason: SkipReason
    message: str


AboutSchedules = (
    ScheduleAdded
    | SchedulePaused
    | ScheduleUnpaused
    | ScheduleRemoved
    | ScheduleDue
    | ScheduleFired
    | ScheduleSkipped
)
