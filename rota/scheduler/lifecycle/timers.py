"""What happens with no input: timers fire, and finished experiments are archived out of the live state."""

from collections.abc import Iterator
from typing import assert_never

from rota.projections.live.state import State
from rota.projections.live.timers import GroupDeferral, JobDelay, MaintenanceEnd, MaintenanceStart, Timer
from rota.scheduler.lifecycle import after, maintenance
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact

KEEP_FINISHED_SECONDS = 600.0
"""How long a finished experiment stays in the live state before it is archived."""
KEEP_FINISHED_COUNT = 256
KEEP_FINISHED_AT_LEAST_SECONDS = 10.0
"""With more than `KEEP_FINISHED_COUNT` finished experiments, the oldest are archived after only this long."""
MAX_TIMERS_A_STEP = 2000


def run_due(state: State, now: float) -> Iterator[Fact]:
    """Fire due timers and archive old experiments, up to `MAX_TIMERS_A_STEP` in all.

    Changes to `after` dependencies are passed on first, since that reads experiments which may be archived here.
    """
    if state.changed_dependencies:
        yield from after.follow_changes(state, now)
    for _ in range(MAX_TIMERS_A_STEP):
        if (timer := state.timers.first_due(now)) is not None:
            yield from expire(state, timer, now)
        elif (experiment := _next_to_archive(state, now)) is not None:
            yield facts.ExperimentArchived(now, experiment)
        else:
            return


def expire(state: State, timer: Timer, now: float) -> Iterator[Fact]:
    """The fact that a due timer causes, and what follows from it."""
    yield fire(timer, now)
    if isinstance(timer, MaintenanceStart | MaintenanceEnd):
        yield from maintenance.follow_windows(state, state.nodes[timer.node], now)


def fire(timer: Timer, now: float) -> Fact:
    """The fact that a due timer causes. Applying it removes the timer."""
    match timer:
        case JobDelay():
            return facts.JobQueued(now, timer.experiment, timer.group, [(timer.index, timer.index + 1)])
        case GroupDeferral():
            return facts.GroupResumed(now, timer.experiment, timer.group)
        case MaintenanceStart():
            return facts.MaintenanceStarted(now, timer.node, timer.due_at)
        case MaintenanceEnd():
            return facts.MaintenanceEnded(now, timer.node, timer.starts_at)
    assert_never(timer)


def _next_to_archive(state: State, now: float) -> int | None:
    if not state.finished:
        return None
    experiment, ended_at = next(iter(state.finished.items()))
    too_many = len(state.finished) > KEEP_FINISHED_COUNT
    keep = KEEP_FINISHED_AT_LEAST_SECONDS if too_many else KEEP_FINISHED_SECONDS
    return experiment if now - ended_at >= keep else None
