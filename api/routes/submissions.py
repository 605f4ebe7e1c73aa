"""Routes that submit a new experiment, or rerun an old one."""

from collections.abc import Sequence
from typing import NamedTuple

from rota.api.commands.sender import Done, Envelope
from rota.api.notifications.channels import channels_of
from rota.api.problems import Problem
from rota.api.storage import holds
from rota.api.web import dependencies
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes
from rota.scheduler.explain import why
from rota.scheduler.policy import membership
from rota.schemas import views
from rota.schemas.messages.commands import Submit, submission
from rota.schemas.spec import sharing
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.notifications import Notify
from rota.specfile import Invalid, from_document
from rota.specfile.document import decode, read_json
from rota.specfile.literals import literal_warnings
from rota.specfile.readers.environment import require_submitted_files

routes = Routes()

MAX_EXPERIMENT_BYTES = 32 << 20
INLINE_BYTES = 32 * 1024
"""A larger experiment is validated in a worker process, so that it does not block other requests."""
INLINE_EXPANDED_BYTES = 512 * 1024
"""So is one that could be larger than this once its defaults are copied into each job."""
INLINE_GROUPS = 100


class Packed(NamedTuple):
    """A validated submission, with the blobs that it needs and the warnings for its user."""

    values: list[bytes] | ExperimentSpec
    """The encoded command, or the spec if it refers to other experiments, which a worker cannot look up."""
    blobs: list[str]
    warnings: list[str]
    notify: list[Notify] | None
    project: str


def read_submission(body: bytes, default_project: str | None) -> tuple[ExperimentSpec, list[str]]:
    """A posted experiment's spec, and the warnings for its user."""
    try:
        document = read_json(decode(body))
        spec = from_document(document)
        require_submitted_files(spec)
    except Invalid as error:
        raise Problem(422, str(error)) from None
    if default_project and not document.get("project"):
        spec.project = default_project
    # Documents from the CLI and the SDK have `submission`. Those clients have already shown these warnings, and know
    # better which values the user typed.
    warnings = [] if isinstance(document, dict) and "submission" in document else literal_warnings(document)
    return spec, warnings


def pack_submission(envelope: Envelope, body: bytes, default_project: str | None) -> Packed:
    spec, warnings = read_submission(body, default_project)
    values = spec if dependencies.has_any(spec) else pack(envelope, Submit(spec))
    return Packed(values, spec.blobs, warnings, spec.notify, spec.project)


def pack(envelope: Envelope, action: Submit) -> list[bytes]:
    """Encode a submission, with what its groups have in common stored once."""
    return envelope.pack(submission(sharing.share(action.spec), action.rerun_of, action.ended))


def is_light(body: bytes) -> bool:
    """Whether a submission is quick to validate. Each job is a JSON object, so the braces bound their number."""
    return len(body) <= INLINE_BYTES and len(body) * body.count(b"{") <= INLINE_EXPANDED_BYTES


@routes.post("/v1/experiments", status=201, max_bytes=MAX_EXPERIMENT_BYTES, accepts=JSON)
async def submit(context: RequestContext) -> views.Submitted:
    """Submit an experiment: the keys of its file, as JSON. The answer comes once the journal holds it."""
    if int(context.request.headers.get("content-length", MAX_EXPERIMENT_BYTES)) <= INLINE_BYTES:
        return await _submit(context)
    async with context.gateway.user_large_bodies.take(context.actor):
        return await _submit(context)


async def _submit(context: RequestContext) -> views.Submitted:
    gateway, body = context.gateway, await context.body()
    envelope, project = await context.envelope(), default_project_of(context)
    if done := gateway.commands.recall(envelope):
        return _submitted(context, done)
    gateway.commands.require_rate(context.actor)
    if is_light(body):
        packed = pack_submission(envelope, body, project)
    else:
        packed = await context.in_worker(pack_submission, envelope, body, project)
    values, blobs, warnings = packed.values, packed.blobs, packed.warnings
    channels_of(gateway).require_chosen(packed.notify, context.actor.user, packed.project)
    async with holds.for_submission(context, blobs):
        if isinstance(values, ExperimentSpec):
            action = await dependencies.submission(context, values)
            values = (
                pack(envelope, action) if is_light(body) else await context.in_worker(pack, envelope, action)
            )
        return _submitted(context, await gateway.commands.send(envelope, values), warnings)


def default_project_of(context: RequestContext) -> str | None:
    """The project of an experiment that names none, if the caller's token or memberships leave only one."""
    actor = context.actor
    own = membership.projects_of(context.gateway.state, actor.user) if actor.role == "member" else []
    choices = list(filter(actor.sees, own)) or actor.projects
    return choices[0] if len(choices) == 1 else None


@routes.post("/v1/experiments/{experiment}/rerun", status=201)
async def rerun(context: RequestContext) -> views.Submitted:
    """Submit an experiment again, with its original code."""
    number = (await context.ref()).experiment
    original = context.gateway.present().experiment(number)
    context.require_owner(original)
    async with holds.for_rerun(context, original):
        envelope, action = (
            await context.envelope(),
            await dependencies.submission(context, original.spec, number),
        )
        is_quick = len(action.spec.groups) <= INLINE_GROUPS and not action.spec.shared
        values = pack(envelope, action) if is_quick else await context.in_worker(pack, envelope, action)
        return _submitted(context, await context.gateway.commands.send(envelope, values))


def _submitted(context: RequestContext, done: Done, warnings: Sequence[str] = ()) -> views.Submitted:
    state, number = context.gateway.state, done.outcome.experiment or 0
    live = state.experiments.get(number)
    about_cluster = why.warnings(state, live) if live and not live.outcome else []
    return views.Submitted(number, [*warnings, *about_cluster])
