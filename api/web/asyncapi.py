"""Generate `/asyncapi.json`, for the Kafka topics and the WebSockets, from the types of their messages."""

import inspect
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
from msgspec import Struct
from starlette.datastructures import URL

from rota.api.web import socket_messages as sent
from rota.api.web.openapi import Schema, path_parameter, portable
from rota.api.web.routing import BYTES, JSON, Endpoint
from rota.config.kafka import KafkaSettings
from rota.schemas import events
from rota.schemas.event_schemas import envelope_schema
from rota.schemas.http import tunnel
from rota.schemas.http.topics import TailStart, TopicRecord
from rota.schemas.journal.records import Record
from rota.schemas.messages import orders, reports, samples
from rota.schemas.messages.commands import Command
from rota.schemas.messages.logs import Chunk
from rota.schemas.messages.parts import Part
from rota.streams.journal.snapshots import ExportCheckpoint, SnapshotManifest, SnapshotPart
from rota.streams.kafka import signatures, topics

VERSION = "3.0.0"
FRAME = "frame"
"""The name of the one binary message."""


class Encrypted(Struct, tag="encrypted.v1"):
    """Another record of this topic, encrypted for its node. `data` is the base64 of a nonce and AES-256-GCM."""

    data: str


class Channel(NamedTuple):
    """A topic's description and key, and its messages: structs, or the names of events and of `FRAME`."""

    description: str
    messages: Sequence[type | str]
    key: str | None = None
    signed: bool = False


TOPICS = {
    topics.JOURNAL: Channel("Claims, and batches of facts. A fenced batch does not count.", get_args(Record)),
    topics.COMMANDS: Channel("What gateways ask of the scheduler.", (Command, Part)),
    topics.REPORTS: Channel(
        "What nodes tell the scheduler, and the leader's ticks.",
        (reports.Reports, reports.Tick, Part),
        signed=True,
    ),
    topics.ORDERS: Channel(
        "What the scheduler tells nodes.",
        (*get_args(orders.Dispatch), Part, Encrypted),
        "The node, or `*` for all.",
    ),
    topics.RESOURCES: Channel("Samples of nodes.", (samples.Sample,), "The node.", signed=True),
    topics.RESOURCES_LATEST: Channel("Each node's latest sample.", (samples.Latest,), "The node."),
    topics.LOGS: Channel("Jobs' output.", (Chunk,), "The job.", signed=True),
    topics.EVENTS: Channel(
        "The public stream: one CloudEvent for each fact, at least once.",
        tuple(events.DATA),
        "The experiment, else the node, else `cluster`.",
    ),
    topics.SNAPSHOTS: Channel(
        "Snapshots of the state, and the export checkpoint. A cache.",
        (SnapshotPart, SnapshotManifest, ExportCheckpoint),
        "`snapshot.SLOT`, `snapshot.SLOT.PART` or `export`.",
    ),
}

_SENT: dict[str, Sequence[type | str]] = {
    "follow_events": tuple(events.DATA),
    "follow_logs": (sent.Log, sent.End),
    "follow_resources": (sent.ResourceReadings, sent.End),
    "follow_curves": (
        sent.CurvesSnapshot,
        sent.CurvesChange,
        sent.AttemptCurvesSnapshot,
        sent.AttemptCurvesChange,
    ),
    "follow_cluster": (
        sent.ClusterSnapshot,
        sent.ClusterChange,
        sent.BriefClusterSnapshot,
        sent.BriefClusterChange,
    ),
    "follow_experiment": (sent.ExperimentSnapshot, sent.ExperimentChange),
    "follow_problems": (sent.Problems,),
    "tail_topic": (TailStart, TopicRecord, sent.End),
    "enter": (FRAME,),
    "connect_node": (FRAME,),
}
"""What each socket sends, by the name of its handler. Those of other systems, under `compat`, are not described."""
SENT = {handler: (*kinds, sent.Refusal) for handler, kinds in _SENT.items()}
RECEIVED: dict[str, Sequence[type | str]] = {
    "enter": (*get_args(tunnel.Request), FRAME),
    "connect_node": (FRAME,),
}

_SIGNATURE = {
    "type": "object",
    "properties": {
        signatures.HEADER: {"type": "string", "description": "The signer, a space, and an HMAC-SHA256."}
    },
}


class _Components:
    """The schemas and messages of the document. msgspec must see all types at once, to give each a unique name."""

    def __init__(self, sockets: Sequence[Endpoint]) -> None:
        lists = [*(each.messages for each in TOPICS.values()), *SENT.values(), *RECEIVED.values()]
        queries = [each.hints["query"] for each in sockets if "query" in each.hints]
        structs = [kind for some in lists for kind in some if isinstance(kind, type)]
        kinds = list(dict.fromkeys([*structs, *events.DATA.values(), *queries]))
        found, self.schemas = msgspec.json.schema_components(
            kinds, ref_template="#/components/schemas/{name}"
        )
        self.schema_of = dict(zip(kinds, found, strict=True))

    def name(self, kind: type | str) -> str:
        return kind if isinstance(kind, str) else str(self.schema_of[kind]["$ref"].rpartition("/")[2])

    def message(self, kind: type | str) -> Schema:
        if kind == FRAME:
            about = "A binary frame of a tunnel. The manual's page on interactive jobs has the format."
            return {"name": FRAME, "summary": about, "contentType": BYTES}
        struct = events.DATA[kind] if isinstance(kind, str) else kind
        payload = self.schema_of[struct]
        return {
            "name": self.name(kind),
            "summary": (inspect.getdoc(struct) or "").partition("\n")[0],
            "contentType": events.CONTENT_TYPE if isinstance(kind, str) else JSON,
            "payload": envelope_schema(kind, payload) if isinstance(kind, str) else payload,
        }


def describe(endpoints: Sequence[Endpoint], version: str, kafka: KafkaSettings, url: URL) -> Schema:
    """The operations are Rota's: it sends on what a client reads. `url` is where the gateway was reached."""
    sockets = [each for each in endpoints if each.method == "SOCKET" and each.path.startswith("/v1/ws/")]
    components = _Components(sockets)
    channels: Schema = {}
    operations: Schema = {}
    for name, topic in TOPICS.items():
        channels[name] = _topic_channel(kafka.topic(name), topic, components)
        operations[f"write_{name}"] = _operation("send", name, map(components.name, topic.messages))
    for endpoint in sockets:
        name, handler = (
            re.sub(r"\W+", "_", endpoint.path.removeprefix("/v1/")).strip("_"),
            endpoint.handler.__name__,
        )
        channels[name] = _socket_channel(endpoint, components)
        for action, table in (("send", SENT), ("receive", RECEIVED)):
            if handler in table:
                operations[f"{action}_{name}"] = _operation(
                    action, name, map(components.name, table[handler])
                )
    return {
        "asyncapi": VERSION,
        "info": {"title": "Rota", "version": version, "description": "Rota's Kafka topics and WebSockets."},
        "defaultContentType": JSON,
        "servers": {
            "kafka": {
                "host": "{broker}",
                "protocol": "kafka-secure" if kafka.encrypted else "kafka",
                "variables": {"broker": {"description": "`bootstrap.servers` from `rota kafka-config`."}},
            },
            "gateway": {
                "host": url.netloc,
                "protocol": "wss" if url.is_secure else "ws",
                "security": [{"$ref": "#/components/securitySchemes/token"}],
            },
        },
        "channels": _draft_7(channels),
        "operations": operations,
        "components": {
            "schemas": _draft_7(components.schemas),
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _topic_channel(address: str, topic: Channel, components: _Components) -> Schema:
    extra: Schema = {"headers": _SIGNATURE} if topic.signed else {}
    if topic.key:
        extra["bindings"] = {"kafka": {"key": {"type": "string", "description": topic.key}}}
    return {
        "address": address,
        "description": topic.description,
        "servers": [{"$ref": "#/servers/kafka"}],
        "messages": {components.name(kind): components.message(kind) | extra for kind in topic.messages},
    }


def _socket_channel(endpoint: Endpoint, components: _Components) -> Schema:
    summary, _, more = (inspect.getdoc(endpoint.handler) or "").partition("\n")
    kinds = [each for table in (SENT, RECEIVED) for each in table.get(endpoint.handler.__name__, ())]
    # The binding takes a schema or a reference, and a bare `$ref` would be both.
    query = (
        {"query": components.schemas[components.name(kind)]} if (kind := endpoint.hints.get("query")) else {}
    )
    return {
        "address": endpoint.path,
        "summary": summary,
        "description": f"{more.strip()}\n\nMinimum role: {endpoint.access}.".strip(),
        "servers": [{"$ref": "#/servers/gateway"}],
        "parameters": {
            name: {"description": path_parameter(name)["description"]}
            for name in re.findall(r"{(\w+)", endpoint.path)
        },
        "messages": {components.name(each): components.message(each) for each in kinds},
        "bindings": {"ws": {"method": "GET", **query}},
    }


def _operation(action: str, channel: str, messages: Iterable[str]) -> Schema:
    return {
        "action": action,
        "channel": {"$ref": f"#/channels/{channel}"},
        "messages": [{"$ref": f"#/channels/{channel}/messages/{name}"} for name in messages],
    }


def _draft_7(part: Any) -> Any:
    """Convert from JSON Schema 2020-12, which msgspec writes, to the draft 7 on which AsyncAPI's schemas are based."""
    if isinstance(part, list):
        return [_draft_7(each) for each in part]
    if not isinstance(part, dict):
        return part
    converted = {key: _draft_7(value) for key, value in part.items()}
    if isinstance(part.get("prefixItems"), list):
        converted["additionalItems"] = converted.get("items", True)
        converted["items"] = converted.pop("prefixItems")
    if "anyOf" in part:
        converted.pop(
            "discriminator", None
        )  # it is OpenAPI's. Each alternative's `type` is a constant anyway
    return portable(converted) if isinstance(part.get("pattern"), str) else converted
