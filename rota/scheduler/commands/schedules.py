"""Commands on schedules: add, pause, unpause, run and remove."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from rota.projections.live.schedule import Schedule, schedule_key
from rota.projections.live.state import State
from rota.scheduler.commands import scheduled_runs, submit
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.registry import Handler, for_members, register
from rota.scheduler.policy import recurrence
from rota.scheduler.policy.limits import BYTES_PER_COMMAND, limits
from rota.schemas.base import codec
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages import commands
from rota.schemas.messages.commands import Command, OnSchedule, Submit
from rota.schemas.spec.policy import Actor

MAX_SCHEDULES_A_USER = 100

A = TypeVar("A", bound=OnSchedule)
ScheduleDecider = Callable[[State, Command, A, Schedule, float], Decision]


def for_schedule_owner(function: ScheduleDecider[A]) -> ScheduleDecider[A]:
    """Register a command for the owner of the schedule that it names, or an admin. The handler gets the schedule."""

    def checked(state: State, command: Command, action: A, now: float) -> Decision:
        schedule = state.schedules.get(schedule_key(action.user, action.schedule))
        if schedule is None or not command.actor.sees(schedule.spec.experiment.project):
            return Outcome(
                "not_found", f"There is no schedule {action.schedule}: `rota schedule ls` lists them."
            )
        if not command.actor.owns(schedule.user, schedule.spec.experiment.project):
            return Outcome(
                "forbidden", f"Only {schedule.user} or an admin may change this schedule; ask one of them."
            )
        return (yield from function(state, command, action, schedule, now))

    register(function, Handler("owner", checked))
    return function


@for_members(to="submit to the project")
def add(state: State, command: Command, action: commands.AddSchedule, now: float) -> Decision:
    spec, actor = action.spec, command.actor
    before = state.schedules.get(schedule_key(actor.user, spec.name))
    if before and not (action.replace and actor.sees(before.spec.experiment.project)):
        return Outcome(
            "conflict", f"You have a schedule {spec.name} already: give --replace, or another name."
        )
    if refusal := before and _paused_by_admin(actor, before):
        return refusal
    if isinstance(
        refused := submit.checked(state, actor, Submit(spec.experiment, ended=spec.ended)), Outcome
    ):
        return refused
    try:
        next_at = recurrence.next_due(spec.when, spec.timezone, now)
    except ValueError as error:
        return Outcome("invalid", f"{error}.")
    load = recurrence.runs_a_second(spec.when, spec.timezone, now) * (
        1 + len(codec.encode(spec)) // BYTES_PER_COMMAND
    )
    others = [each for each in state.schedules.values() if each.user == actor.user and each is not before]
    if len(others) >= MAX_SCHEDULES_A_USER:
        return Outcome("forbidden", f"You have the limit of {MAX_SCHEDULES_A_USER} schedules: remove one.")
    rate = limits(state, actor.user, action.project).max_command_rate
    if actor.role != "admin" and load + sum(each.load for each in others) > rate:
        cause = f"Your schedules would submit more than the max_command_rate of {rate:g} a second allows"
        return Outcome("forbidden", f"{cause}: run them less often, or ask an admin.")
    if before and (refusal := (yield from scheduled_runs.catch_up(state, before, now))):
        return refusal
    yield facts.ScheduleAdded(now, actor.user, spec.name, action.project, spec, actor.role, next_at, load)
    return Outcome("done", f"{'Replaced' if before else 'Added'} the schedule {spec.name}.", changed=1)


@for_schedule_owner
def pause(
    state: State, command: Command, action: commands.PauseSchedule, schedule: Schedule, now: float
) -> Decision:
    user = command.actor.user
    if schedule.next_at is None and user in (schedule.user, schedule.paused_by):
        return Outcome("done", f"The schedule {action.schedule} is already paused.")
    if refusal := (yield from scheduled_runs.catch_up(state, schedule, now)):
        return refusal
    yield facts.SchedulePaused(now, *schedule.about, user)
    return Outcome("done", f"Paused the schedule {action.schedule}. Its runs go on.", changed=1)


@for_schedule_owner
def unpause(
    state: State, command: Command, action: commands.UnpauseSchedule, schedule: Schedule, now: float
) -> Decision:
    if schedule.next_at is not None:
        return Outcome("done", f"The schedule {action.schedule} is not paused.")
    if refusal := _paused_by_admin(command.actor, schedule):
        return refusal
    try:
        next_at = recurrence.next_due(schedule.spec.when, schedule.spec.timezone, now)
    except ValueError as error:
        return Outcome("invalid", f"{error}.")
    yield facts.ScheduleUnpaused(now, *schedule.about, command.actor.user, next_at)
    return Outcome("done", f"Unpaused the schedule {action.schedule}.", changed=1)


@for_schedule_owner
def run(
    state: State, command: Command, action: commands.RunSchedule, schedule: Schedule, now: float
) -> Decision:
    if refusal := _paused_by_admin(command.actor, schedule):
        return refusal
    return (yield from scheduled_runs.run(state, schedule, now, command.actor.user, now))


@for_schedule_owner
def remove(
    state: State, command: Command, action: commands.RemoveSchedule, schedule: Schedule, now: float
) -> Decision:
    if refusal := (yield from scheduled_runs.catch_up(state, schedule, now)):
        return refusal
    yield from remove_schedule(schedule, command.actor.user, now)
    return Outcome("done", f"Removed the schedule {action.schedule}. Its runs go on.", changed=1)


def remove_schedule(schedule: Schedule, actor: str, now: float) -> Iterator[Fact]:
    yield from scheduled_runs.skip_pending(schedule, "paused", "The schedule was removed.", now)
    yield facts.ScheduleRemoved(now, *schedule.about, actor)


def _paused_by_admin(actor: Actor, schedule: Schedule) -> Outcome | None:
    if actor.role == "admin" or schedule.paused_by in (None, schedule.user):
        return None
    cause = f"The admin {schedule.paused_by} paused the schedule {schedule.spec.name}"
    return Outcome("forbidden", f"{cause}: only an admin can undo that.")
