"""`?at=`: every route answers at every position, and a request whose client has gone stops its work."""

import re
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from rota.agents.ranks import prefetch
from rota.api.auth import token_for
from rota.api.queries.workers import MAX_WAITING
from rota.api.server.app import load_routes
from rota.projections.apply import apply
from rota.projections.journal import Acceptor
from rota.projections.live.state import State
from rota.schemas.journal import facts
from rota.schemas.spec.schedule import ScheduleSpec
from tests.simulation.world import ShortJobWorld, World
from tests.support.gateway import ACTORS, Gateway, Journal, secret
from tests.support.waiting import until

HISTORY_FACTS = 130
PAST_ROUTES = [
    endpoint.path
    for module in load_routes(("jqueuer", "polyaxon"))
    for endpoint in module.endpoints
    if endpoint.method == "GET" and "at" in getattr(endpoint.hints.get("query"), "__struct_fields__", ())
]


def simulated_history(kind, included):
    """The batches of the first seed that has these kinds of fact among its first HISTORY_FACTS."""
    for seed in range(100):
        world, acceptor = kind(seed), Acceptor()
        while world.replayed.position < HISTORY_FACTS:
            world.step()
        batches = [acceptor.read(offset, record) for offset, record in enumerate(world.journal)]
        if included <= {type(fact) for batch in batches for fact in batch}:
            return [batch for batch in batches if batch]
    raise AssertionError(f"No seed gives all of {included}")


def a_skipped_due_time(batches):
    spec = next(
        fact.spec for batch in batches for fact in batch if isinstance(fact, facts.ExperimentSubmitted)
    )
    at = batches[-1][-1].at
    about = (at, "ada", "nightly", spec.project)
    return [
        facts.ScheduleAdded(*about, ScheduleSpec("nightly", "@daily", "UTC", spec), "member", at, 0.0),
        facts.ScheduleDue(*about, at, at + 86_400),
        facts.ScheduleSkipped(*about, at, "missed", ""),
    ]


def requests_at_each_position(history):
    """Each route, about the experiment, the job and the node that the facts last named."""
    state, names = State(), {}
    for fact in history:
        apply(state, fact)
        if experiment := state.experiments.get(getattr(fact, "experiment", None)):
            group = experiment.groups.get(getattr(fact, "group", None)) or next(
                iter(experiment.groups.values())
            )
            index = fact.indices[0][0] if getattr(fact, "indices", None) else getattr(fact, "index", 0)
            names |= {"experiment": experiment.id, "job": group.ref(index).partition("/")[2]}
        if isinstance(fact, facts.ScheduleAdded):
            names["schedule"] = fact.schedule
        if getattr(fact, "node", None) in state.nodes:
            names["node"] = fact.node
        for route in PAST_ROUTES:
            if names.keys() >= set(re.findall(r"{(\w+)}", route)):
                yield route, route.format(**names), state.position


@pytest.fixture
def serving(broker, tmp_path):
    with Journal(broker.fresh(), None) as journal, Gateway(journal.kafka, tmp_path) as gateway:

        def serve(batches):
            token = facts.TokenCreated(batches[-1][-1].at, "root", token_for(secret("root"), ACTORS["root"]))
            for batch in (*batches, [token]):
                journal.append(batch, flush=False)
            assert journal.producer.flush(60)
            return gateway.start()

        yield serve
        assert "Traceback" not in gateway.log()


@pytest.mark.parametrize(
    ("kind", "included"),
    [
        (World, {facts.AttemptEnded, facts.ExperimentEnded, facts.JobQueued}),
        (ShortJobWorld, {facts.JobPrefetched, facts.AttemptEnded}),
    ],
)
def test_every_route_answers_at_every_position(serving, monkeypatch, kind, included):
    monkeypatch.setattr(prefetch, "STREAK", 1)
    batches = simulated_history(kind, included)
    batches.append(a_skipped_due_time(batches))
    history = [fact for batch in batches for fact in batch]
    gateway, asked = serving(batches), list(requests_at_each_position(history))
    assert {route for route, _, _ in asked} == set(PAST_ROUTES), "name the new route's parameters above"

    def failure(request):
        _, path, position = request
        response = gateway.fetch(path, at=position, limit=5)
        return None if response.is_success else (path, position, history[position - 1], response.text)

    with ThreadPoolExecutor(2) as pool:
        assert list(filter(None, pool.map(failure, asked)))[:3] == []


def test_a_position_inside_a_decision_shows_its_result(journal, core, gateway):
    number = core.submit({"main": {}})
    core.end(f"{number}/main")
    gateway.reach(journal)
    position = {type(fact): at for at, fact in enumerate(core.facts, 1)}
    expected = {
        facts.ExperimentSubmitted: "queued",
        facts.AttemptPlaced: "starting",
        facts.AttemptStarted: "running",
        facts.AttemptEnded: "succeeded",
        facts.JobEnded: "succeeded",
    }
    for kind, state in expected.items():
        assert gateway.get(f"/v1/experiments/{number}/jobs/main", at=position[kind])["state"] == state
        assert gateway.get(f"/v1/experiments/{number}/jobs/main/why", at=position[kind])["state"] == state
    assert gateway.get("/v1/experiments", at=position[facts.JobEnded])[0]["state"] == "succeeded"
    assert (
        gateway.get("/v1/cluster", at=position[facts.AttemptPlaced])["position"]
        == position[facts.AttemptPlaced]
    )


@pytest.mark.parametrize("path", ["/v1/cluster?at=1", "/v1/audit"])
def test_abandoned_requests_free_their_workers_and_queue_slots(gateway, path):
    """The workers are frozen, so only a gateway that drops the requests can answer another."""
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: gateway.get("/v1/cluster", at=1), range(3)))
    workers = psutil.Process(gateway.process.pid).children()
    assert workers
    for worker in workers:
        worker.suspend()
    request = f"GET {path} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {secret('root')}\r\n\r\n".encode()
    try:
        # Each round occupies at least one frozen worker, until it is killed.
        for _ in workers:
            clients = [socket.create_connection(("127.0.0.1", gateway.port)) for _ in range(MAX_WAITING // 2)]
            for client in clients:
                client.sendall(request)
            until(lambda: metric(gateway, "rota_gateway_worker_requests") > 0)
            for client in clients:
                client.close()
            until(lambda: metric(gateway, "rota_gateway_worker_requests") == 0)
        assert not any(worker.is_running() and worker.status() == psutil.STATUS_STOPPED for worker in workers)
    finally:
        for worker in filter(psutil.Process.is_running, workers):
            worker.kill()
    assert gateway.fetch(path).status_code == 200


def metric(gateway, name):
    return float(re.search(rf"^{name} (\S+)", gateway.http.get("/metrics").text, re.MULTILINE)[1])
