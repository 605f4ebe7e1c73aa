"""Queries about schedules."""

from contextlib import suppress
from itertools import islice

from rota.api.problems import Problem
from rota.api.queries.view import ClusterView
from rota.projections.live.schedule import RUNS_KEPT, Run, Schedule, schedule_key
from rota.projections.live.state import State
from rota.scheduler.policy import recurrence
from rota.schemas.base.units import listed
from rota.schemas.http import schedules as http
from rota.schemas.spec.policy import Actor
from rota.schemas.views import timestamp

NEXT_SHOWN = 3


def find(state: State, actor: Actor, name: str, user: str | None) -> Schedule:
    """The schedule of this name that `user` owns. Without a user: the actor's own, or else the only one."""
    visible = [
        each for each in _visible(state, actor) if each.spec.name == name and user in (None, each.user)
    ]
    found = [each for each in visible if each.user == actor.user] or visible
    if not found:
        raise Problem(404, f"There is no schedule {name}; `rota schedule ls` lists them.")
    if len(found) > 1:
        keys = listed(schedule_key(each.user, name) for each in found)
        raise Problem(422, f"Several users have a schedule {name}; name one of {keys}.")
    return found[0]


def summaries(view: ClusterView, actor: Actor, user: str | None) -> list[http.Schedule]:
    found = sorted(_visible(view.state, actor), key=lambda each: (each.spec.name, each.user))
    return [_shown(view, each, 1) for each in found if user in (None, each.user)]


def describe(view: ClusterView, actor: Actor, name: str, user: str | None) -> http.Schedule:
    schedule = find(view.state, actor, name, user)
    shown, experiment = _shown(view, schedule, RUNS_KEPT), schedule.spec.experiment
    shown.source = experiment.source if actor.owns(schedule.user, experiment.project) else None
    return shown


def _visible(state: State, actor: Actor) -> list[Schedule]:
    return [each for each in state.schedules.values() if actor.sees(each.spec.experiment.project)]


def _shown(view: ClusterView, schedule: Schedule, runs: int) -> http.Schedule:
    spec, upcoming = schedule.spec, []
    if schedule.next_at is not None:
        upcoming = [schedule.next_at]
        with suppress(ValueError):  # this gateway's machine may lack the time zone
            upcoming += islice(
                recurrence.due_times(spec.when, spec.timezone, schedule.next_at), NEXT_SHOWN - 1
            )
    return http.Schedule(
        name=spec.name,
        user=schedule.user,
        project=spec.experiment.project,
        when=spec.when,
        timezone=spec.timezone,
        overlap=spec.overlap,
        missed=spec.missed,
        experiment_name=spec.experiment.name,
        added_at=timestamp(schedule.added_at),
        paused=None if upcoming else schedule.pause_reason or f"{schedule.paused_by} paused it",
        next=list(map(timestamp, upcoming)),
        pending=list(map(timestamp, schedule.pending)),
        runs=[_run(view, run) for run in islice(reversed(schedule.runs), runs)],
    )


def _run(view: ClusterView, run: Run) -> http.ScheduledRun:
    return http.ScheduledRun(
        due_at=timestamp(run.due_at),
        experiment=run.experiment,
        state=view.experiment(run.experiment).state if run.experiment else None,
        skipped=run.skipped,
        message=run.message,
        actor=run.actor,
    )
