"""Routes that submit a new experiment, or rerun an old one."""

import asyncio
from collections.abc import Sequence
from typing import NamedTuple

from rota.api.commands.sender import Done, Envelope
from rota.api.problems import Problem
from rota.api.web import dependencies
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes
from rota.scheduler.explain import why
from rota.schemas import views
from rota.schemas.messages.commands import Submit
from rota.schemas.spec.experiment import ExperimentSpec
from rota.specfile import Invalid, from_document
from rota.specfile.document import decode, read_json
from rota.specfile.literals import literal_warnings
from rota.specfile.readers.environment import require_submitted_files

routes = Routes()

MAX_EXPERIMENT_BYTES = 32 << 20
INLINE_BYTES = 256 * 1024
"""A larger experiment is validated in a worker process, so that it does not block other requests."""


class Packed(NamedTuple):
    """A validated submission, with the blobs that it needs and the warnings for its user."""

    values: list[bytes] | ExperimentSpec
    """The encoded command, or the spec if it refers to other experiments, which a worker cannot look up."""
    blobs: list[str]
    warnings: list[str]


def pack_submission(envelope: Envelope, body: bytes) -> Packed:
    try:
        document = read_json(decode(body))
        spec = from_document(document)
        require_submitted_files(spec)
    except Invalid as error:
        raise Problem(422, str(error)) from None
    if len(projects := envelope.actor.projects) == 1 and not document.get("project"):
        spec.project = projects[0]
    # Documents from the CLI and the SDK have `submission`. Those clients have already shown these warnings, and know
    # better which values the user typed.
    warnings = [] if isinstance(document, dict) and "submission" in document else literal_warnings(document)
    values = spec if dependencies.has_any(spec) else envelope.pack(Submit(spec))
    return Packed(values, spec.blobs, warnings)


@routes.post("/v1/experiments", status=201, max_bytes=MAX_EXPERIMENT_BYTES, accepts=JSON)
async def submit(context: RequestContext) -> views.Submitted:
    """Submit an experiment: the keys of its file, as JSON. The answer comes once the journal holds it."""
    gateway, body = context.gateway, await context.body()
    envelope = await context.envelope()
    if done := gateway.commands.recall(envelope):
        return _submitted(context, done)
    if len(body) <= INLINE_BYTES:
        values, blobs, warnings = pack_submission(envelope, body)
    else:
        values, blobs, warnings = await gateway.workers.run(pack_submission, envelope, body)
    await _require_blobs(context, blobs)
    if isinstance(values, ExperimentSpec):
        values = envelope.pack(await dependencies.submission(context, values))
    return _submitted(context, await gateway.commands.send(envelope, values), warnings)


@routes.post("/v1/experiments/{experiment}/rerun", status=201)
async def rerun(context: RequestContext) -> views.Submitted:
    """Submit an experiment again, with its original code."""
    number = (await context.ref()).experiment
    original = context.gateway.present().experiment(number)
    context.require_owner(original)
    await _require_blobs(context, original.spec.blobs)
    return _submitted(
        context, await context.command(await dependencies.submission(context, original.spec, number))
    )


async def _require_blobs(context: RequestContext, digests: list[str]) -> None:
    for digest in digests:
        if await asyncio.to_thread(context.gateway.blobs.size, digest) is None:
            raise Problem(
                422, f"The experiment's code is not on the gateway; first PUT it to /v1/blobs/{digest}."
            )


def _submitted(context: RequestContext, done: Done, warnings: Sequence[str] = ()) -> views.Submitted:
    state, number = context.gateway.state, done.outcome.experiment or 0
    live = state.experiments.get(number)
    about_cluster = why.warnings(state, live) if live and not live.outcome else []
    return views.Submitted(number, [*warnings, *about_cluster])
