"""Turning schedules' due times into experiments.

A due time, its experiment and the next due time are facts of one batch, so a failover loses no run and repeats none.
"""

from collections.abc import Generator, Iterator

from msgspec.structs import replace

from rota.projections.live.experiment import Experiment
from rota.projections.live.schedule import Schedule
from rota.projections.live.state import State
from rota.scheduler.commands.jobs import cancel_jobs
from rota.scheduler.commands.outcomes import Decision
from rota.scheduler.commands.submit import submit
from rota.scheduler.commands.target import Target
from rota.scheduler.policy.recurrence import next_due
from rota.schemas.base.ids import Ref
from rota.schemas.journal import facts
from rota.schemas.journal.facts import Fact, Outcome
from rota.schemas.messages.commands import Submit
from rota.schemas.spec.policy import Actor
from rota.schemas.spec.schedule import SkipReason

MISSED_AFTER_SECONDS = 300.0
"""A due time that the scheduler sees later than this was missed. It is far longer than a failover takes."""
MAX_PENDING = 100
MAX_DUE_TIMES_A_STEP = 200
MAX_DUE_TIMES_A_COMMAND = 10_000


class ScheduleClock:
    """Fires the schedules of one leader's state. It looks at them only when one is due or has changed."""

    def __init__(self, state: State) -> None:
        self._state = state
        state.schedules_changed = True
        self.due_at: float | None = None

    def run_due(self, now: float) -> Iterator[Fact]:
        state, budget = self._state, MAX_DUE_TIMES_A_STEP
        if not state.schedules_changed and (self.due_at is None or now < self.due_at):
            return
        for schedule in state.schedules.values():
            yield from _start_pending(state, schedule, now)
            while budget and schedule.next_at is not None and schedule.next_at <= now:
                budget -= 1
                yield from _become_due(state, schedule, schedule.next_at, now)
                yield from _start_pending(state, schedule, now)
        state.schedules_changed = False
        self.due_at = min(filter(None, (each.next_at for each in state.schedules.values())), default=None)


def run(state: State, schedule: Schedule, due_at: float, actor: str | None, now: float) -> Decision:
    """Submit the schedule's experiment with the rights that its owner has now."""
    spec = schedule.spec
    if (owner := _present_rights(state, schedule, now)) is None:
        cause = f"{schedule.user} has no valid token that may submit to {spec.experiment.project}"
        return Outcome("forbidden", f"{cause}: ask an admin for one.")
    experiment = replace(spec.experiment, schedule=spec.name, scheduled_at=due_at)
    outcome = yield from submit(state, owner, Submit(experiment, ended=spec.ended), now)
    if outcome.experiment is not None:
        yield facts.ScheduleFired(now, *schedule.about, due_at, outcome.experiment, actor)
    return outcome


def catch_up(state: State, schedule: Schedule, now: float) -> Generator[Fact, None, Outcome | None]:
    """Decide the due times that have passed, before a command changes the schedule. Refuses if they are too many."""
    if schedule.next_at is not None and (now - schedule.next_at) * schedule.load > MAX_DUE_TIMES_A_COMMAND:
        return Outcome(
            "conflict", f"The schedule {schedule.spec.name} is catching up after an outage: try again."
        )
    while schedule.next_at is not None and schedule.next_at <= now:
        yield from _become_due(state, schedule, schedule.next_at, now)
    return None


def skip_pending(schedule: Schedule, reason: SkipReason, message: str, now: float) -> Iterator[Fact]:
    for due_at in list(schedule.pending):
        yield facts.ScheduleSkipped(now, *schedule.about, due_at, reason, message)


def _become_due(state: State, schedule: Schedule, due_at: float, now: float) -> Iterator[Fact]:
    spec = schedule.spec
    try:
        next_at = next_due(spec.when, spec.timezone, due_at)
    except ValueError as error:  # this leader's machine may lack a time zone that another had
        yield facts.SchedulePaused(now, *schedule.about, None, str(error))
        return
    running = _unfinished_runs(state, schedule)
    is_missed = now - due_at > MISSED_AFTER_SECONDS and (spec.missed == "skip" or next_at <= now)
    if spec.overlap == "replace" and not is_missed:
        yield from skip_pending(schedule, "overlap", "A later due time replaced it.", now)
        for experiment in running:
            target = Target(Ref(experiment.id), experiment, list(experiment.groups.values()))
            yield from cancel_jobs(state, Actor(schedule.user, "member"), target, False, now)
    yield facts.ScheduleDue(now, *schedule.about, due_at, next_at)
    about = (now, *schedule.about, due_at)
    # A run that was itself submitted after this due time, as after a failover, is no reason to skip it.
    overlapping = [each for each in running if each.submitted_at < due_at]
    if is_missed:
        yield facts.ScheduleSkipped(*about, "missed", "No scheduler was running at that time.")
    elif spec.overlap == "skip" and overlapping:
        yield facts.ScheduleSkipped(*about, "overlap", f"Experiment {overlapping[0].id} had not ended.")
    elif len(schedule.pending) > MAX_PENDING:
        yield facts.ScheduleSkipped(*about, "overlap", f"{MAX_PENDING} earlier runs were waiting.")


def _start_pending(state: State, schedule: Schedule, now: float) -> Iterator[Fact]:
    if schedule.next_at is None:
        yield from skip_pending(schedule, "paused", "The schedule was paused.", now)
    while schedule.pending and not _unfinished_runs(state, schedule):
        due_at = schedule.pending[0]
        if (outcome := (yield from run(state, schedule, due_at, None, now))).status != "done":
            yield facts.ScheduleSkipped(now, *schedule.about, due_at, "refused", outcome.message)


def _unfinished_runs(state: State, schedule: Schedule) -> list[Experiment]:
    return [
        each for each in map(state.experiments.get, schedule.experiments) if each and each.outcome is None
    ]


def _present_rights(state: State, schedule: Schedule, now: float) -> Actor | None:
    """The best rights in the project that the owner's valid tokens give, up to the role that added the schedule."""
    project = schedule.spec.experiment.project
    actors = [
        token.actor
        for token in state.tokens.values()
        if token.actor.owns(schedule.user, project)
        and token.actor.user == schedule.user
        and not token.has_expired(now)
    ]
    best = max(actors, key=lambda actor: (actor.role == "admin", not actor.projects), default=None)
    return best if best is None or schedule.role == "admin" else replace(best, role="member")
