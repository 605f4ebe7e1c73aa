"""JQueuer's HTTP API: `add`, `del` and `inform`."""

import base64
from typing import Any

from starlette.responses import PlainTextResponse, Response

from rota.api import auth
from rota.api.commands.sender import Envelope
from rota.api.problems import Problem
from rota.api.queries.experiments import summaries
from rota.api.routes.submissions import INLINE_BYTES, MAX_EXPERIMENT_BYTES
from rota.api.stores.history import Filter
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes, unready
from rota.projections.live.archive import archive
from rota.schemas.base.units import quote
from rota.schemas.messages import commands
from rota.specfile import Invalid, from_document
from rota.specfile.document import decode, from_python
from rota.specfile.formats import jqueuer
from rota.specfile.readers import values

routes = Routes()

MAX_DELETED = 100
"""`del` considers only this many of a service's latest experiments."""

_OPTIONS: dict[str, Any] = {"access": "open", "accepts": JSON, "media": "text/plain"}


@routes.post("/experiment/add", max_bytes=MAX_EXPERIMENT_BYTES, **_OPTIONS)
async def add(context: RequestContext) -> Response:
    """Submit a JQueuer file. The reply's first word is the experiment's id."""
    await _sign_in(context, "member")
    gateway, body, envelope = context.gateway, await context.body(), await context.envelope()
    if len(body) <= INLINE_BYTES:
        packed, warnings = pack_file(envelope, body)
    else:
        packed, warnings = await context.in_worker(pack_file, envelope, body)
    done = await gateway.commands.send(envelope, packed)
    return _reply(f"{done.outcome.experiment} has been added.", *(f"Warning: {each}" for each in warnings))


@routes.post("/experiment/del", **_OPTIONS)
async def delete(context: RequestContext) -> Response:
    """Cancel the experiments of the service that `container` names, or mark its last as deleted."""
    await _sign_in(context, "member")
    service = _field(await context.body(), "container", values.word)
    view = context.gateway.present()
    wanted = Filter(context.actor.projects, search=service)
    listed = summaries(view, wanted, MAX_DELETED, view.state.last_experiment).items
    found = [view.experiment(each.id) for each in listed if each.name == service]
    found = [each for each in found if each.spec.tags.get(jqueuer.SERVICE_TAG) == service]
    own = [each for each in found if context.actor.owns(each.user, each.spec.project)]
    if not own:
        raise Problem(
            404, f"You have no JQueuer experiment of the container {quote(service)}; check its name."
        )
    cancels = [commands.Cancel(experiment=each.id) for each in own if each.outcome is None]
    cancels = cancels or [commands.Cancel(experiment=own[0].id, archive=archive(own[0]))]
    for cancel in cancels:
        await context.command(cancel, salt=str(cancel.experiment))
    return _reply(*(f"{cancel.experiment} has been deleted." for cancel in cancels))


@routes.post("/experiment/inform", **_OPTIONS)
async def inform(context: RequestContext) -> Response:
    """With `event_type: nodes_required`, drain all but `num_nodes` nodes."""
    await _sign_in(context, "admin")
    body = await context.body()
    _field(body, "event_type", values.choice("nodes_required"))
    changed = await context.change(commands.Keep(_field(body, "num_nodes", values.whole(0))))
    return _reply(changed.message)


def pack_file(envelope: Envelope, body: bytes) -> tuple[list[bytes], list[str]]:
    try:
        translation = jqueuer.translate_text(decode(body))
        tags = {"format": "jqueuer", **translation.tags}
        spec = from_document(from_python({**translation.document, "submission": {"tags": tags}}))
    except Invalid as error:
        raise Problem(422, str(error)) from None
    return envelope.pack(commands.Submit(spec)), list(translation.warnings)


def _field(body: bytes, key: str, read: values.Reader[Any]) -> Any:
    try:
        given = values.mapping(jqueuer.read_text(decode(body)), f'{{"{key}": ...}}')
        return values.under(key, read, given.get(key))
    except Invalid as error:
        raise Problem(422, str(error)) from None


async def _sign_in(context: RequestContext, access: auth.Access) -> None:
    """Authenticate by a bearer token, or by HTTP basic credentials.

    An autoscaler can be given only a URL, so the token may be that URL's password, or its user name.
    """
    scheme, _, encoded = context.request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        try:
            user, _, password = base64.b64decode(encoded).decode().partition(":")
        except ValueError:
            raise Problem(
                401, "The basic credentials are not base64 text; send USER:TOKEN.", auth.CHALLENGE
            ) from None
        secret = password or user
    else:
        secret = auth.secret_of(context.request)
    if why := unready(context.gateway):
        raise Problem(503, why)
    await context.sign_in(access, secret)


def _reply(*lines: str) -> Response:
    return PlainTextResponse("".join(f"{line}\n" for line in lines))
