"""The effects of facts about schedules."""

from rota.projections.apply.table import effect
from rota.projections.live.schedule import RUNS_KEPT, Run, Schedule, schedule_key
from rota.projections.live.state import BrokenInvariant, State
from rota.schemas.journal import facts


def pause_after_restore(state: State) -> None:
    """A due time since the backup may have had its run already, so no schedule goes on by itself."""
    for schedule in state.schedules.values():
        if schedule.next_at is not None:
            schedule.next_at, schedule.pause_reason = None, "it was restored from a backup"
    state.schedules_changed = True


@effect
def added(state: State, fact: facts.ScheduleAdded) -> None:
    key = schedule_key(fact.user, fact.schedule)
    schedule = Schedule(fact.user, fact.spec, fact.role, fact.load, fact.at, fact.next_at)
    if before := state.schedules.get(key):
        schedule.pending, schedule.experiments, schedule.runs = (
            before.pending,
            before.experiments,
            before.runs,
        )
    state.schedules[key] = schedule
    state.schedules_changed = True


@effect
def paused(state: State, fact: facts.SchedulePaused) -> None:
    schedule = _changing(state, fact)
    schedule.next_at, schedule.paused_by, schedule.pause_reason = None, fact.actor, fact.reason


@effect
def unpaused(state: State, fact: facts.ScheduleUnpaused) -> None:
    schedule = _changing(state, fact)
    schedule.next_at, schedule.paused_by, schedule.pause_reason = fact.next_at, None, ""


@effect
def removed(state: State, fact: facts.ScheduleRemoved) -> None:
    if _changing(state, fact).pending:
        raise BrokenInvariant(f"the schedule {fact.schedule} was removed with a due time that has no outcome")
    del state.schedules[schedule_key(fact.user, fact.schedule)]


@effect
def due(state: State, fact: facts.ScheduleDue) -> None:
    schedule = _changing(state, fact)
    if not schedule.next_at == fact.due_at < fact.next_at:
        raise BrokenInvariant(f"the schedule {fact.schedule} was due twice at one time, or out of turn")
    schedule.pending.append(fact.due_at)
    schedule.next_at = fact.next_at


@effect
def fired(state: State, fact: facts.ScheduleFired) -> None:
    schedule = _changing(state, fact)
    if fact.actor is None:
        schedule.pending.remove(fact.due_at)
    earlier = filter(None, map(state.experiments.get, schedule.experiments))
    schedule.experiments = [*(each.id for each in earlier if each.outcome is None), fact.experiment]
    schedule.runs = [*schedule.runs, Run(fact.due_at, fact.experiment, actor=fact.actor)][-RUNS_KEPT:]


@effect
def skipped(state: State, fact: facts.ScheduleSkipped) -> None:
    schedule = _changing(state, fact)
    schedule.pending.remove(fact.due_at)
    schedule.runs = [*schedule.runs, Run(fact.due_at, None, fact.reason, fact.message)][-RUNS_KEPT:]


def _changing(state: State, fact: facts.ScheduleFact) -> Schedule:
    state.schedules_changed = True
    return state.schedules[schedule_key(fact.user, fact.schedule)]
