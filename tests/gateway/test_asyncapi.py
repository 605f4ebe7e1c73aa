"""`/asyncapi.json` is valid, complete, and true of what a real cluster sends."""

import json
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from referencing import Registry
from websockets.sync.client import connect

from rota.api.server.app import load_routes
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import PLANS
from tests.support.waiting import until

PUBLISHED = Path(__file__).parents[1] / "data/asyncapi/3.0.0.json"
NO_NETWORK = Registry()
"""An empty registry fetches nothing, so a reference that is not local is an error."""


@pytest.fixture(scope="module")
def document(cluster):
    return cluster.client.http.call("GET", "/asyncapi.json", dict)


@pytest.fixture(scope="module")
def finished(cluster):
    command = """echo hi; echo '{"loss": 1}' >> "$ROTA_METRICS_FILE" """
    submission = cluster.client.submit({"jobs": {"main": {"command": command}}})
    assert submission.wait(60).state == "succeeded"
    return submission.id


def fits(document, channel, message):
    choices = [each["payload"] for each in document["channels"][channel]["messages"].values()]
    schema = {"anyOf": choices, "components": document["components"]}
    return Draft7Validator(schema, registry=NO_NETWORK).is_valid(message)


def references(part):
    if isinstance(part, dict) and isinstance(part.get("$ref"), str):
        yield part["$ref"]
    for each in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        yield from references(each)


def test_it_fits_the_published_schema_and_its_references_resolve(document):
    validator = Draft7Validator(json.loads(PUBLISHED.read_text()), registry=NO_NETWORK)
    assert [error.message[:300] for error in validator.iter_errors(document)] == []
    assert not validator.is_valid(document | {"operations": {"wrong": {"action": "publish"}}})
    for reference in set(references(document)):
        target = document
        for name in reference.removeprefix("#/").split("/"):
            target = target[name]


def test_every_topic_and_socket_is_described(cluster, document):
    sockets = [each.path for module in load_routes() for each in module.endpoints if each.method == "SOCKET"]
    described = {channel["address"] for channel in document["channels"].values() if channel["messages"]}
    assert described == {*sockets, *map(cluster.kafka.topic, PLANS)}


@pytest.mark.parametrize("topic", PLANS)
def test_a_topics_real_records_fit_it(cluster, document, finished, topic):
    def first_records():
        with Tail(cluster.kafka, topic, lossy=True) as tail:
            return [record.value for record in next(tail.catch_up(), [])[:40] if record.value]

    for value in until(first_records):
        assert fits(document, topic, json.loads(value)), value[:500]
    assert not fits(document, topic, {"type": json.loads(value)["type"]})


@pytest.mark.parametrize(
    ("address", "query", "count"),
    [
        ("events", "?from=1", 5),
        ("experiments/{experiment}", "", 1),
        ("experiments/{experiment}/logs", "", 2),
        ("experiments/{experiment}/jobs/{job}/resources", "", 2),
        ("experiments/{experiment}/jobs/{job}/curves", "", 1),
        ("experiments/{experiment}/jobs/{job}/curves", "?attempt=last", 1),
        ("events", "?type=nonsense&refusal=message", 1),
        ("cluster", "", 1),
        ("cluster", "?brief=true", 1),
        ("problems", "", 1),
        ("topics/{topic}", "?last=1", 3),
    ],
)
def test_a_sockets_real_messages_fit_it(cluster, document, finished, address, query, count):
    [channel] = [
        name for name, each in document["channels"].items() if each["address"] == f"/v1/ws/{address}"
    ]
    path = address.format(experiment=finished, job="main", topic="journal")
    url, headers = f"ws{cluster.url[4:]}/v1/ws/{path}{query}", {"Authorization": f"Bearer {cluster.token}"}
    with connect(url, additional_headers=headers, proxy=None, max_size=None, close_timeout=0.2) as socket:
        messages = [json.loads(socket.recv(30)) for _ in range(count)]
        if address == "cluster":
            cluster.client.submit({"jobs": {"main": {"command": "true"}}}).wait(60)
            messages.append(json.loads(socket.recv(30)))
    assert [message for message in messages if not fits(document, channel, message)] == []
