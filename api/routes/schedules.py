"""Routes for schedules. `user` tells apart several users' schedules of one name; the default is the caller's own."""

from msgspec import Struct
from msgspec.structs import replace

from rota.api.commands.sender import Envelope
from rota.api.notifications.channels import channels_of
from rota.api.problems import Problem
from rota.api.queries import schedules
from rota.api.queries.paging import AtQuery, Word
from rota.api.routes import submissions
from rota.api.storage import holds
from rota.api.web import dependencies
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes
from rota.schemas import views
from rota.schemas.base.bounds import Name
from rota.schemas.http.schedules import Schedule
from rota.schemas.messages import commands
from rota.schemas.spec import sharing
from rota.schemas.spec.schedule import Missed, Overlap, ScheduleSpec

routes = Routes()

ONE = "/v1/schedules/{schedule}"


class AddQuery(Struct):
    """A new schedule. `when` is a cron expression, an alias such as `@daily`, or `@every 10s`."""

    name: Name
    when: Word
    timezone: Word = "UTC"
    overlap: Overlap = "skip"
    missed: Missed = "once"
    replace: bool = False


class OwnerQuery(Struct):
    """Whose schedule is meant."""

    user: Name | None = None


class ReadQuery(AtQuery, kw_only=True):
    """Whose schedules to show, and at what time."""

    user: Name | None = None


def pack(envelope: Envelope, action: commands.AddSchedule) -> list[bytes]:
    spec = replace(action.spec, experiment=sharing.share(action.spec.experiment))
    return envelope.pack(replace(action, spec=spec))


@routes.post("/v1/schedules", status=201, max_bytes=submissions.MAX_EXPERIMENT_BYTES, accepts=JSON)
async def add_schedule(context: RequestContext, query: AddQuery) -> Schedule:
    """Add a schedule. The body is its experiment, as for `POST /v1/experiments`."""
    gateway = context.gateway
    async with gateway.user_large_bodies.take(context.actor):
        body, project = await context.body(), submissions.default_project_of(context)
        envelope, is_light = await context.envelope(), submissions.is_light(body)
        read = submissions.read_submission
        experiment, warnings = (
            read(body, project) if is_light else await context.in_worker(read, body, project)
        )
        channels_of(gateway).require_chosen(experiment.notify, context.actor.user, experiment.project)
        async with holds.for_submission(context, experiment.blobs):
            action = commands.AddSchedule(
                _spec(query, await dependencies.submission(context, experiment)), query.replace
            )
            values = pack(envelope, action) if is_light else await context.in_worker(pack, envelope, action)
            await gateway.commands.send(envelope, values)
    added = schedules.describe(gateway.present(), context.actor, query.name, context.actor.user)
    return replace(added, warnings=warnings)


def _spec(query: AddQuery, submit: commands.Submit) -> ScheduleSpec:
    for name, group in submit.spec.groups.items():
        if group.start_at is not None or group.launch.is_interactive:
            raise Problem(
                422, f"A scheduled job cannot have `start_at`, `stdin` or `tty`; remove it from {name}."
            )
        if unfinished := [ref for ref in group.awaited if ref not in submit.ended]:
            raise Problem(
                422, f"{name} depends on {unfinished[0]}, which has not ended; add the schedule once it has."
            )
    when = " ".join(query.when.split())
    return ScheduleSpec(
        query.name, when, query.timezone, submit.spec, query.overlap, query.missed, submit.ended
    )


@routes.get("/v1/schedules")
async def list_schedules(context: RequestContext, query: ReadQuery) -> list[Schedule]:
    """List the schedules by name, each with its last run."""
    return await context.run_query(query.at, False, schedules.summaries, context.actor, query.user)


@routes.get(ONE)
async def show_schedule(context: RequestContext, query: ReadQuery) -> Schedule:
    """Show a schedule, with its next due times and its latest runs."""
    name = context.name("schedule")
    return await context.run_query(query.at, False, schedules.describe, context.actor, name, query.user)


def _named(context: RequestContext, query: OwnerQuery) -> tuple[str, str]:
    """The schedule's owner and name. One that is not found is left to the scheduler, as this may be a repeat."""
    name = context.name("schedule")
    try:
        return schedules.find(context.gateway.state, context.actor, name, query.user).user, name
    except Problem as problem:
        if problem.status != 404:
            raise
        return query.user or context.actor.user, name


@routes.post(f"{ONE}/pause")
async def pause_schedule(context: RequestContext, query: OwnerQuery) -> views.Changed:
    """Stop a schedule from becoming due. Its runs go on."""
    return await context.change(commands.PauseSchedule(*_named(context, query)))


@routes.post(f"{ONE}/unpause")
async def unpause_schedule(context: RequestContext, query: OwnerQuery) -> views.Changed:
    """Let a paused schedule become due again. The times that passed meanwhile have no run."""
    return await context.change(commands.UnpauseSchedule(*_named(context, query)))


@routes.post(f"{ONE}/run", status=201)
async def run_schedule(context: RequestContext, query: OwnerQuery) -> views.Submitted:
    """Submit a schedule's experiment now, as its owner, whether or not an earlier run has ended."""
    done = await context.command(commands.RunSchedule(*_named(context, query)))
    return views.Submitted(done.outcome.experiment or 0)


@routes.delete(ONE)
async def remove_schedule(context: RequestContext, query: OwnerQuery) -> views.Changed:
    """Delete a schedule. Its runs go on."""
    return await context.change(commands.RemoveSchedule(*_named(context, query)))
