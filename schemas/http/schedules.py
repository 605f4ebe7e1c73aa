"""Schedules as the gateway shows them. Times are RFC 3339 in UTC."""

from msgspec import Struct

from rota.schemas.base.ids import ExperimentState
from rota.schemas.spec.schedule import Missed, Overlap, SkipReason


class ScheduledRun(Struct, kw_only=True):
    """What became of one due time: its experiment, or why it was skipped."""

    due_at: str
    experiment: int | None
    state: ExperimentState | None
    skipped: SkipReason | None
    message: str
    actor: str | None
    """Set for a run that a user asked for with `rota schedule run`."""


class Schedule(Struct, kw_only=True):
    """A recurring experiment. Its name is unique among its owner's schedules."""

    name: str
    user: str
    project: str
    when: str
    timezone: str
    overlap: Overlap
    missed: Missed
    experiment_name: str
    added_at: str
    paused: str | None
    """Who paused it, or why it is paused."""
    next: list[str]
    """Its next three due times. Empty while it is paused."""
    pending: list[str]
    """The due times that wait for an earlier run to end."""
    runs: list[ScheduledRun]
    """Its latest runs, newest first: 20, or in a list of schedules one. Its events have them all."""
    source: str | None = None
    """The file as it was added, for its owner and admins. A list of schedules leaves it out."""
    warnings: list[str] = []
