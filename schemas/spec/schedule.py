"""A schedule as the journal stores it: when it is due, and the experiment that it then submits."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.bounds import Name, Sentence
from rota.schemas.base.ids import JobOutcome
from rota.schemas.spec.experiment import ExperimentSpec

Overlap = Literal["skip", "queue", "replace"]
"""What a due time does while an earlier run has not ended: nothing, wait for its end, or cancel it."""
Missed = Literal["once", "skip"]
"""What becomes of the due times that passed while no scheduler ran: the last of them runs, or none does."""
SkipReason = Literal["overlap", "missed", "paused", "refused"]


class ScheduleSpec(Struct, omit_defaults=True):
    """A recurring experiment. Its name is unique among its owner's schedules."""

    name: Name
    when: Sentence
    """A cron expression, an alias such as `@daily`, or `@every 10s`."""
    timezone: Sentence
    experiment: ExperimentSpec
    """In its stored form: see `rota.schemas.spec.sharing`."""
    overlap: Overlap = "skip"
    missed: Missed = "once"
    ended: dict[str, JobOutcome] = {}
    """The outcomes of the experiment's dependencies in other experiments, which have all ended."""
