"""Routes that measure and free disk space."""

from msgspec import Struct

from rota.api.problems import Problem
from rota.api.queries import expiry
from rota.api.routes.experiments import REF
from rota.api.storage import housekeeping, usage
from rota.api.web.context import RequestContext
from rota.api.web.routing import Routes
from rota.projections.live.archive import archive
from rota.schemas import views
from rota.schemas.base.ids import Ref
from rota.schemas.http.storage import Collected, CollectionRequest, DiskReport, Grouping, Pin, Retention
from rota.schemas.messages.commands import PinOutputs, UnpinOutputs

routes = Routes()
routes.background(housekeeping.run)


class UsageQuery(Struct):
    """What each row of the answer stands for."""

    by: Grouping = "place"


@routes.get("/v1/storage")
async def disk_usage(context: RequestContext, query: UsageQuery) -> DiskReport:
    """Measure the disk space of outputs, code, environments, blobs, logs and the journal."""
    return await usage.report(context.gateway, context.actor, query.by)


@routes.post("/v1/storage/gc", "admin")
async def collect_garbage(context: RequestContext, body: CollectionRequest) -> Collected:
    """Expire the outputs that are due, and delete the blobs and nodes' caches that nothing needs."""
    if context.actor.projects:
        raise Problem(403, "Only an admin of the whole cluster may collect garbage; ask one.")
    older_than_s = body.older_than or 0.0
    return await housekeeping.collect(
        context.gateway, context.actor, older_than_s, body.dry_run, on_nodes=True
    )


@routes.get(f"{REF}/keep")
async def retention(context: RequestContext) -> Retention:
    """Say when outputs expire or expired, and what is pinned."""
    ref = await context.ref()
    return expiry.retention(context.gateway.present(), ref)


@routes.post(f"{REF}/keep")
async def pin(context: RequestContext) -> views.Changed:
    """Pin outputs, so that they do not expire."""
    ref = await context.ref()
    _require_outputs(context, ref)
    changed = await _change(context, PinOutputs, ref)
    _require_outputs(context, ref)  # they may have expired just before the pin was decided
    return changed


@routes.delete(f"{REF}/keep")
async def unpin(context: RequestContext) -> views.Changed:
    """Lift the pins on these outputs, and on any part of them."""
    return await _change(context, UnpinOutputs, await context.ref())


@routes.get("/v1/pins")
async def pins(context: RequestContext) -> list[Pin]:
    """List the pinned outputs."""
    gateway, found = context.gateway, []
    for number, parts in sorted(gateway.state.storage.pins.items()):
        owner = gateway.recorder.owner(number)
        if owner and context.actor.sees(owner[1]) and number not in gateway.recorder.history.removed:
            found += [Pin(str(Ref.of(number, part or None)), *owner) for part in parts]
    return found


def _require_outputs(context: RequestContext, ref: Ref) -> None:
    present = context.gateway.present()
    if ref.experiment in present.history.removed:
        raise Problem(404, f"The files of experiment {ref.experiment} were deleted by `rota rm`; rerun it.")
    expiry.require_unexpired(present, ref)


async def _change(context: RequestContext, kind: type[PinOutputs | UnpinOutputs], ref: Ref) -> views.Changed:
    experiment = context.gateway.present().experiment(ref.experiment)
    archived = archive(experiment) if experiment.outcome else None
    return await context.change(kind(experiment=ref.experiment, job=ref.job, archive=archived))
