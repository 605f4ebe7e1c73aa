"""WebSockets send a snapshot or a backlog, and then each change, for as long as the token is valid."""

import time
from contextlib import ExitStack

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from rota.api.auth import token_for
from rota.schemas.base import codec
from rota.schemas.messages import commands, reports
from rota.schemas.messages.samples import (
    GpuReading,
    HostReading,
    Latest,
    MetricPoint,
    RankGpuReading,
    RankReading,
    Sample,
)
from rota.schemas.spec.policy import Actor
from rota.streams.kafka.topics import RESOURCES, RESOURCES_LATEST
from tests.support.gateway import receive, receive_until, secret
from tests.support.waiting import until


def sample_of(job, cores=1.0, **fields):
    rank = RankReading(job, 1, 0, cores, 100, [RankGpuReading(0, 0.0)], **fields)
    gpus = [GpuReading(0, "GPU-0", "A100", utilization=0.0)]
    return Sample("n1", "timeline", 0.0, 1.0, HostReading(cpu_cores=cores), gpus, [rank])


def send(journal, topic, value):
    journal.producer.submit(topic, codec.encode(value), key="n1").result()


def test_events_resume_without_a_gap(journal, core, gateway):
    number = core.submit({"many": {"count": 300}})
    gateway.reach(journal)
    with gateway.socket("events?from=1") as socket:
        first = [receive(socket) for _ in range(100)]
    with (
        gateway.socket("events?from=101") as socket,
        gateway.socket(f"events?ref={number}&type=experiment") as fresh,
    ):
        while core.running():
            core.end(core.running()[0])
            if len(core.facts) % 7 == 0:
                journal.write()
        journal.write()
        rest = receive_until(socket, lambda event: int(event["sequence"]) == core.state.position)
        assert receive(fresh)["type"] == "rota.experiment.ended.v1"
    assert first + rest == gateway.get("/v1/events", limit=10_000)


def test_an_experiments_changes_add_up_to_what_show_says(journal, core, gateway):
    number = core.submit({"a": {"count": 5, "max_parallel": 2, "env": {"K": "v"}}, "b": {"needs": "a"}})
    gateway.reach(journal)
    assert [(each["id"], each["count"]) for each in gateway.get("/v1/cluster")["queue"]] == [
        (f"{number}/a", 3)
    ]
    path = f"experiments/{number}"
    with (
        gateway.socket(path, "bob") as socket,
        gateway.socket(f"{path}?job=a.4", "ada") as one,
        gateway.socket(f"{path}?limit=1") as few,
    ):
        messages, own = [receive(socket)], receive(one)["experiment"]["jobs"]
        assert [(job["name"], job["env"]) for job in own] == [("a.4", {"K": "v"})]
        assert receive(few)["more"]
        while core.running():
            core.end(core.running()[0])
            journal.write()
        messages += receive_until(socket, lambda message: message["experiment"]["state"] == "succeeded")
        assert receive(few)["more"]
        followed = receive_until(one, lambda message: message["experiment"]["state"] == "succeeded")
    assert {job["name"] for message in followed for job in message["experiment"]["jobs"]} == {"a.4"}
    assert [message["type"] for message in messages[:2]] == ["snapshot", "change"]
    jobs = {job["id"]: job for message in messages for job in message["experiment"]["jobs"]}
    assert messages[-1]["experiment"] | {"jobs": list(jobs.values())} == gateway.get(f"/v1/{path}", "bob")


def test_the_cluster_is_pushed_to_each_as_their_token_allows(journal, core, gateway):
    with gateway.socket("cluster") as socket, gateway.socket("cluster", "lim") as limited:
        assert [node["name"] for node in receive(socket)["cluster"]["nodes"]] == ["n1"]
        assert receive(limited)["experiments"] == []
        number = core.submit({"main": {"gpus": 3}})
        journal.write()
        change, other = receive(socket), receive(limited)
        assert (change["counts"], change["experiments"][0]["id"]) == ({"running": 1}, number)
        assert [holder["job"] for holder in change["nodes"][0]["jobs"]] == [f"{number}/main"]
        assert (other["nodes"][0]["free"]["gpus"], other["nodes"][0]["jobs"], other["experiments"]) == (
            1,
            [],
            [],
        )
        core.end(f"{number}/main")
        core.add_node("n2")
        core.command(commands.Drain("n2"))
        core.command(commands.RemoveNode("n2"))
        journal.write()
        assert receive(socket)["removed_nodes"] == ["n2"]


def test_a_reading_is_live_until_it_is_stale_and_names_who_holds_an_idle_gpu(journal, core, gateway):
    holder, queued = core.submit({"main": {"gpus": 4}}), core.submit({"main": {"gpus": 1}}, user="bob")
    gateway.reach(journal)
    now = time.time()
    send(journal, RESOURCES_LATEST, Latest(now + 600, sample_of(f"{holder}/main"), {0: now - 3000}))
    (idle,) = until(lambda: gateway.get(f"/v1/experiments/{queued}/why")["idle_gpus"])
    assert (idle["user"], idle["job"], idle["index"]) == ("ada", f"{holder}/main", 0)
    assert gateway.get("/v1/usage", user="ada")[0]["idle_gpus"] == [idle]
    assert gateway.get("/v1/cluster", "lim")["idle_gpus"] == []
    with gateway.socket("cluster?node=n1") as socket:
        assert not receive(socket)["cluster"]["nodes"][0]["stale"]
        send(journal, RESOURCES_LATEST, Latest(time.time() - 6, sample_of(f"{holder}/main", 7.0)))
        (node,) = receive_until(socket, lambda change: change["nodes"][0]["stale"])[-1]["nodes"]
    assert node["reading"]["cpu_cores"] == 7
    core.end(f"{holder}/main")
    core.end(f"{queued}/main")


@pytest.mark.parametrize("user", ["root", "lim"])
def test_a_brief_node_says_what_the_full_one_does(journal, core, gateway, user):
    job, now = f"{core.submit({'main': {'gpus': 0.5}})}/main", time.time()
    gateway.reach(journal)
    with gateway.socket("cluster?brief=true", user) as socket:
        receive(socket)
        send(journal, RESOURCES_LATEST, Latest(now + 600, sample_of(job, 3.0), {0: now - 3000}))
        *_, change = receive_until(socket, lambda change: change["nodes"][0]["gpus"][0][5] is not None)
    (brief,), full = change["nodes"], gateway.get("/v1/nodes/n1", user)
    core.end(job)
    send(journal, RESOURCES_LATEST, Latest(0.0, sample_of(job)))
    until(lambda: gateway.get("/v1/nodes/n1")["stale"])

    def row(gpu):
        load = gpu["reading"] and [
            gpu["reading"][key] for key in ("utilization", "memory_bytes", "memory_total_bytes")
        ]
        return [*(gpu[key] for key in ("index", "model", "healthy", "taken", "free", "idle_seconds")), load]

    assert brief.pop("gpus") == list(map(row, full["gpus"]))
    assert brief.pop("reading").items() <= full["reading"].items()
    assert all(
        part.items() <= whole.items() for part, whole in zip(brief.pop("jobs"), full["jobs"], strict=True)
    )
    assert brief.items() <= full.items()
    assert len(full["jobs"]) == (user == "root")


def test_resources_and_metrics_come_as_a_backlog_then_live_then_an_end(journal, core, gateway):
    core.now = time.time()
    number = core.submit({"main": {}})
    job, path = f"{number}/main", f"experiments/{number}/jobs/main"
    gateway.reach(journal)
    send(journal, RESOURCES, sample_of(job, 1.0, progress=0.25, points=[MetricPoint("loss", 0.9, 1)]))
    until(lambda: gateway.get(f"/v1/{path}")["progress"] == 0.25)
    with gateway.socket(f"{path}/resources") as socket:
        messages = receive_until(socket, lambda message: message["metrics"])
        send(journal, RESOURCES, sample_of(job, 2.0, points=[MetricPoint("loss", 0.5, 2)]))
        messages.append(receive(socket))
        assert gateway.get(f"/v1/{path}")["metrics"] == {"loss": 0.5}
        first_time = messages[0]["points"][0]["time"]
        assert gateway.get(f"/v1/{path}", at=first_time[:-4] + "999Z")["metrics"] == {"loss": 0.9}
        core.end(job)
        journal.write()
        assert receive(socket) == {"type": "end", "state": "succeeded"}
    points = [point for message in messages for point in message["points"]]
    assert [point["cpu_cores"] for point in points] == [1, 2]
    assert [metric["step"] for message in messages for metric in message["metrics"]] == [1, 2]
    assert gateway.pages(f"/v1/{path}/resources", limit=1)[:2] == [points[:1], points[1:]]
    assert [point["value"] for point in gateway.get(f"/v1/{path}/curves")["loss"]] == [0.9, 0.5]
    assert [point["cpu_cores"] for point in gateway.get("/v1/nodes/n1/resources")] == [1, 2]


def test_the_last_metrics_reach_sockets_opened_before_and_after_the_end(journal, core, gateway):
    def sample(*ranks):
        """A sample whose long interval keeps its node from going stale, however slowly the test runs."""
        return Sample("n1", "timeline", 0.0, 600.0, HostReading(), [], list(ranks))

    send(journal, RESOURCES, sample())
    stored = len(gateway.get("/v1/nodes/n1/resources"))
    core.now = time.time()
    number = core.submit({"main": {}})
    job, path = f"{number}/main", f"experiments/{number}/jobs/main"
    gateway.reach(journal)
    with ExitStack() as stack:
        paths = (f"{path}/resources", f"experiments/{number}/resources")
        opened = [stack.enter_context(gateway.socket(each)) for each in paths]
        core.now = time.time()
        core.take(core.record("n1", reports.RankEnded(job, 1, 0, "exit", 0, metrics={"loss": 0.1})))
        gateway.reach(journal)
        opened += [stack.enter_context(gateway.socket(each)) for each in paths]
        curves = stack.enter_context(gateway.socket(f"{path}/curves"))
        assert receive(curves) == {"type": "snapshot", "curves": {}}

        send(journal, RESOURCES, sample())  # taken before the end, but arriving after it
        until(lambda: len(gateway.get("/v1/nodes/n1/resources")) > stored)
        send(
            journal,
            RESOURCES,
            sample(RankReading(job, 1, 0, points=[MetricPoint("loss", 0.1, 9)], ended=True)),
        )
        for socket in opened:
            *messages, _ = receive_until(socket, lambda message: message["type"] == "end")
            assert [metric["step"] for message in messages for metric in message["metrics"]] == [9]
        assert receive(curves) == {"type": "change", "curves": gateway.get(f"/v1/{path}/curves")}
    with gateway.socket(f"{path}/curves") as later:
        assert [point["step"] for point in receive(later)["curves"]["loss"]] == [9]


def test_a_revoked_tokens_sockets_close(journal, core, gateway):
    token = token_for(secret("eve"), Actor("eve", "viewer"))
    core.command(commands.CreateToken(token))
    number = core.submit({"main": {}})
    journal.write()
    paths = ("events", "cluster", *(f"experiments/{number}{tail}" for tail in ("", "/logs", "/resources")))
    with ExitStack() as stack:
        opened = [stack.enter_context(gateway.socket(path, "eve")) for path in paths]
        core.command(commands.RevokeToken(token.id))
        journal.write()
        for socket in opened:
            with pytest.raises(ConnectionClosed) as closed:
                receive_until(socket, lambda _: False)
            assert closed.value.rcvd.code == 1008
    assert "revoked" in gateway.fetch("/v1/status", "eve").json()["detail"]
    until(lambda: "rota_gateway_sockets 0.0" in gateway.http.get("/metrics").text)


@pytest.mark.parametrize(
    ("path", "user", "status"),
    [
        ("cluster", "nobody", 401),
        ("cluster", "agent", 403),
        ("experiments/1", "lim", 404),
        ("experiments/1/jobs/absent/logs", "root", 404),
        ("events?from=x", "root", 422),
        ("nothing", "root", 404),
    ],
)
def test_a_refused_socket_gets_a_problem(journal, core, gateway, path, user, status):
    if not core.state.last_experiment:
        core.submit({"main": {}})
        journal.write()
    with pytest.raises(InvalidStatus) as refused, gateway.socket(path, user):
        pass
    assert codec.parse(bytes(refused.value.response.body))["status"] == status


def test_a_browser_may_give_its_token_in_the_address_and_no_log_has_it(gateway):
    with gateway.socket(f"cluster?token={secret('vera')}", additional_headers={}) as socket:
        assert receive(socket)["type"] == "snapshot"
    assert secret("vera") not in gateway.log()
