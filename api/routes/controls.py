"""Routes that change submitted work: cancel, pause, requeue, retry, set and remove."""

from typing import Any

from msgspec import UNSET, Struct, UnsetType

from rota.api.problems import Problem
from rota.api.queries import lost_outputs
from rota.api.routes.experiments import REF
from rota.api.storage import holds
from rota.api.stores import attempt_numbers
from rota.api.web import dependencies
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.live.archive import archive
from rota.projections.live.experiment import Experiment
from rota.schemas import views
from rota.schemas.base.bounds import Positive, Seconds, Whole
from rota.schemas.base.ids import Ref
from rota.schemas.messages import commands

routes = Routes()


class Settings(Struct, forbid_unknown_fields=True):
    """The new priority, time limit or both; or the new number of trials. A null `time_limit` removes the limit."""

    priority: Whole | None = None
    time_limit: Seconds | UnsetType | None = UNSET
    trials: Positive | None = None


class CancelQuery(Struct):
    """With `force`, running jobs are killed at once, with no grace period."""

    force: bool = False


async def control(context: RequestContext, kind: type[commands.JobsAction], **fields: Any) -> views.Changed:
    """Send a command about the jobs that the path names."""
    ref = await context.ref()
    # Read the body now, so that no await comes between taking the archive and the command's `seen` time.
    await context.body()
    experiment = context.gateway.present().experiment(ref.experiment)
    if issubclass(kind, commands.RerunsJobs) and context.actor.owns(experiment.user, experiment.spec.project):
        async with holds.for_running_again(context, experiment):
            return await _send(context, kind, ref, fields)
    return await _send(context, kind, ref, fields)


async def _send(
    context: RequestContext, kind: type[commands.JobsAction], ref: Ref, fields: dict[str, Any]
) -> views.Changed:
    experiment = context.gateway.present().experiment(ref.experiment)
    # The scheduler may have archived a finished experiment by the time the command arrives, so send it along.
    archived = archive(experiment) if experiment.outcome else None
    if issubclass(kind, commands.RerunsJobs):
        fields |= _history_for_retry(context, experiment)
        if context.actor.owns(experiment.user, experiment.spec.project):  # others get the scheduler's refusal
            fields["lost_outputs"] = lost_outputs.for_retry(
                context.gateway.present(), ref, kind is commands.Retry
            )
    action: Any = kind(experiment=ref.experiment, job=ref.job, archive=archived, **fields)
    return await context.change(action)


def _history_for_retry(context: RequestContext, experiment: Experiment) -> dict[str, Any]:
    present = context.gateway.present()
    return {
        "attempts": {}
        if experiment.knows_attempts
        else attempt_numbers.above_one(present.store(), experiment.id),
        "ended": dependencies.ended(context, map(Ref.parse, experiment.after)),
    }


@routes.post(f"{REF}/cancel")
async def cancel(context: RequestContext, query: CancelQuery) -> views.Changed:
    """Cancel the jobs that have not ended."""
    return await control(context, commands.Cancel, force=query.force)


@routes.post(f"{REF}/pause")
async def pause(context: RequestContext) -> views.Changed:
    """Pause jobs. Running jobs keep their resources while paused."""
    return await control(context, commands.Pause)


@routes.post(f"{REF}/unpause")
async def unpause(context: RequestContext) -> views.Changed:
    """Resume paused jobs. From an admin, this also releases a held experiment."""
    return await control(context, commands.Unpause)


@routes.post(f"{REF}/requeue")
async def requeue(context: RequestContext) -> views.Changed:
    """Stop the running jobs and queue them again, which uses no retry."""
    return await control(context, commands.Requeue)


@routes.post(f"{REF}/retry")
async def retry(context: RequestContext) -> views.Changed:
    """Queue again what failed, was cancelled, was skipped or has lost its outputs, and what depends on it."""
    return await control(context, commands.Retry)


@routes.post(f"{REF}/set")
async def set_priority(context: RequestContext, body: Settings) -> views.Changed:
    """Change the priority or the time limit, in seconds, of waiting and running jobs; or extend a search."""
    if body.trials is not None:
        if body != Settings(trials=body.trials):
            raise Problem(422, "`trials` is set by itself; change the rest in another request.")
        return await control(context, commands.SetTrials, trials=body.trials)
    if body.time_limit is not UNSET:
        return await control(
            context, commands.SetTimeLimit, time_limit=body.time_limit, priority=body.priority
        )
    if body.priority is None:
        raise Problem(422, "There is nothing to change; give `priority`, `time_limit` or `trials`.")
    return await control(context, commands.SetPriority, priority=body.priority)


@routes.delete("/v1/experiments/{experiment}")
async def remove(context: RequestContext) -> views.Changed:
    """Delete a finished experiment's files and logs. Its history stays."""
    return await control(context, commands.Remove)
