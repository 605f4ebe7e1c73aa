"""Actions on schedules."""

from msgspec import Struct

from rota.schemas.base.bounds import Name
from rota.schemas.spec.schedule import ScheduleSpec


class AddSchedule(Struct, tag="add_schedule.v1"):
    """Add a schedule of the actor's. With `replace`, it may take the place of one with the same name."""

    spec: ScheduleSpec
    replace: bool = False

    @property
    def project(self) -> str:
        return self.spec.experiment.project


class OnSchedule(Struct):
    """The base of actions on the schedule of this name that `user` owns."""

    user: Name
    schedule: Name


class PauseSchedule(OnSchedule, tag="pause_schedule.v1"):
    """Stop a schedule from becoming due. Its runs go on."""


class UnpauseSchedule(OnSchedule, tag="unpause_schedule.v1"):
    """Let a paused schedule become due again, from now on."""


class RunSchedule(OnSchedule, tag="run_schedule.v1"):
    """Submit a schedule's experiment now, besides its due times."""


class RemoveSchedule(OnSchedule, tag="remove_schedule.v1"):
    """Delete a schedule."""


ScheduleAction = AddSchedule | PauseSchedule | UnpauseSchedule | RunSchedule | RemoveSchedule
