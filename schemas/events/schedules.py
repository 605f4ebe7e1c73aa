"""Events about schedules."""

from msgspec import Struct

from rota.schemas.events.base import Time
from rota.schemas.spec.schedule import Missed, Overlap, SkipReason


class OfSchedule(Struct):
    """An event about the schedule of this name that `user` owns."""

    user: str
    schedule: str
    project: str


class ScheduleAdded(OfSchedule):
    """A schedule was added, or replaced one of the same name."""

    when: str
    timezone: str
    overlap: Overlap
    missed: Missed
    next_at: Time


class SchedulePaused(OfSchedule):
    """A schedule was paused: by the user `actor`, or else by the scheduler, for this reason."""

    actor: str | None
    reason: str


class ScheduleUnpaused(OfSchedule):
    """A paused schedule was resumed."""

    actor: str
    next_at: Time


class ScheduleRemoved(OfSchedule):
    """A schedule was deleted."""

    actor: str


class ScheduleDue(OfSchedule):
    """A due time has come. Exactly one `schedule.fired` or `schedule.skipped` follows for it."""

    due_at: Time
    next_at: Time


class ScheduleFired(OfSchedule):
    """This experiment is the run for a due time; or, with `actor`, one that a user asked for."""

    due_at: Time
    experiment: int
    actor: str | None


class ScheduleSkipped(OfSchedule):
    """A due time has no run."""

    due_at: Time
    reason: SkipReason
    message: str


SCHEDULE_DATA: dict[str, type[Struct]] = {
    "rota.schedule.added.v1": ScheduleAdded,
    "rota.schedule.paused.v1": SchedulePaused,
    "rota.schedule.unpaused.v1": ScheduleUnpaused,
    "rota.schedule.removed.v1": ScheduleRemoved,
    "rota.schedule.due.v1": ScheduleDue,
    "rota.schedule.fired.v1": ScheduleFired,
    "rota.schedule.skipped.v1": ScheduleSkipped,
}
