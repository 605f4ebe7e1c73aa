"""Routes that look inside Kafka's topics, and the description of the topics and the WebSockets."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from typing import Annotated

from msgspec import Meta, Struct, field
from starlette.responses import Response

from rota.api.auth import require_all_projects
from rota.api.inspection import overview
from rota.api.inspection.decoding import Decoder
from rota.api.inspection.tailing import Selection, tail
from rota.api.problems import Problem
from rota.api.queries.paging import Time, Word
from rota.api.web.context import RequestContext
from rota.api.web.routing import JSON, Routes
from rota.api.web.socket_messages import End
from rota.api.web.websocket import Socket, text_of
from rota.schemas.base import codec
from rota.schemas.base.units import quote
from rota.schemas.http.topics import DEFAULT_LAST, MAX_LAST, Topic
from rota.streams.kafka import topics
from rota.streams.kafka.errors import KafkaProblem

routes = Routes()

MAX_TAILS = 16
"""The most tails that a gateway serves at once. Each has a thread and a Kafka client."""

_tails: set[Socket] = set()

Offsets = Annotated[
    str,
    Meta(
        pattern=r"\A[0-9]{1,5}:[0-9]{1,18}(,[0-9]{1,5}:[0-9]{1,18})*\Z",
        description="To resume: each partition's next offset, such as `0:15,3:88`.",
    ),
]


class TailQuery(Struct):
    """Which messages to send: the `last` few, those `since` a time, or those `from` offsets."""

    key: Word | None = None
    last: Annotated[int, Meta(ge=0, le=MAX_LAST)] = DEFAULT_LAST
    since: Time | None = None
    offsets: Offsets | None = field(default=None, name="from")
    follow: bool = False


@routes.get("/v1/topics", "admin")
async def list_topics(context: RequestContext) -> list[Topic]:
    """List the topics, with their size, rate, retention and replicas, and how far behind their readers are."""
    require_all_projects(context.actor)
    try:
        return await overview.describe(context.gateway)
    except KafkaProblem as problem:
        raise Problem(503, str(problem)) from None


@routes.socket("/v1/ws/topics/{topic}", "admin")
async def tail_topic(socket: Socket, query: TailQuery) -> None:
    """Read a topic: `{type: "start", offsets}`, a `{type: "record"}` for each message, and without `follow` an end.

    Messages are joined from their parts and decrypted. Keys and `env` values are hidden.
    """
    require_all_projects(socket.actor)
    gateway, topic = socket.gateway, _topic_named(socket)
    if query.key is not None and topic in (topics.JOURNAL, topics.COMMANDS):
        raise Problem(422, f"The records of {topic} have no key; leave it out, or filter with `rota events`.")
    if len(_tails) >= MAX_TAILS:
        raise Problem(429, f"This gateway is serving its limit of {MAX_TAILS} tails; end one.")
    pairs = [pair.split(":") for pair in query.offsets.split(",")] if query.offsets else None
    offsets = pairs and {int(partition): int(offset) for partition, offset in pairs}
    wanted = Selection(
        query.key, query.last, socket.time("since", query.since), offsets or None, query.follow
    )
    decoder = Decoder(topic, gateway.kafka.topic(topic), gateway.state.credentials, gateway.recorder.acceptor)
    batches, thread = tail(gateway.kafka, topic, wanted, decoder), ThreadPoolExecutor(1, "topic-tail")
    _tails.add(socket)
    try:
        await socket.accept()
        while (texts := await asyncio.wrap_future(thread.submit(next, batches, None))) is not None:
            await socket.send(*texts)
        await socket.send(text_of(End()))
    except KafkaProblem as problem:
        raise Problem(503, str(problem)) from None
    finally:
        _tails.discard(socket)
        thread.submit(batches.close)  # after the read in progress
        thread.shutdown(wait=False)


def _topic_named(socket: Socket) -> str:
    name = socket.path("topic")
    for topic in topics.PLANS:
        if name in (topic, socket.gateway.kafka.topic(topic)):
            return topic
    raise Problem(404, f"There is no topic {quote(name)}; there are {', '.join(topics.PLANS)}.")


@routes.get("/asyncapi.json", "viewer", media=JSON)
async def asyncapi(context: RequestContext) -> Response:
    """The AsyncAPI description of the Kafka topics and the WebSockets."""
    from rota.api.web.asyncapi import describe  # rarely asked for, and slow to import

    request, kafka = context.request, context.gateway.kafka
    document = describe(request.app.state.endpoints, version("rota"), kafka, request.url)
    return Response(codec.dump(document), media_type=JSON)
