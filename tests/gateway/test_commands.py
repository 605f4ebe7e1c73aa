"""A command is decided once, however often it is repeated, through one gateway or two."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from rota.api.commands import sender as sending
from rota.api.ingest.journal import JournalFollower
from rota.api.ingest.notify import Signals
from rota.api.problems import Problem
from rota.fs.tarball import pack_code
from rota.schemas.base import codec
from rota.schemas.messages import commands
from rota.streams.kafka.producer import Producer
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import COMMANDS
from tests.support.core import ADMIN
from tests.support.gateway import Gateway, Journal, core_with_tokens
from tests.support.waiting import until

HELLO = {"jobs": {"main": {"command": "echo hello"}}}


@pytest.fixture(scope="module")
def both(cluster, tmp_path_factory):
    """Clients of the cluster's own gateway, and of a second one that shares its blobs."""
    env = {"ROTA_ADMIN_TOKEN": "", "ROTA_BLOBS": str(cluster.home / "blobs")}
    options = {"headers": {"Authorization": f"Bearer {cluster.token}"}, "timeout": 60, "trust_env": False}
    with (
        Gateway(cluster.kafka, tmp_path_factory.mktemp("second"), env) as other,
        httpx.Client(base_url=cluster.url, **options) as first,
        httpx.Client(base_url=other.start().url, **options) as second,
    ):
        yield first, second


def keyed():
    return {"Idempotency-Key": uuid.uuid4().hex}


def finish(http, number):
    return http.get(f"/v1/experiments/{number}/wait", params={"timeout": 60}).json()["state"]


def test_one_key_makes_one_experiment_through_any_gateway(both):
    key = keyed()
    with ThreadPoolExecutor(6) as pool:
        answers = list(pool.map(lambda http: http.post("/v1/experiments", json=HELLO, headers=key), both * 3))
    answers += [http.post("/v1/experiments", json=HELLO, headers=key) for http in both]
    assert {answer.status_code for answer in answers} == {201}
    (number,) = {answer.json()["id"] for answer in answers}
    assert finish(both[0], number) == "succeeded"
    reused = both[1].post("/v1/experiments", json=HELLO | {"name": "other"}, headers=key)
    assert (reused.status_code, "another request" in reused.text) == (422, True)


def test_what_one_gateway_accepts_the_other_serves_at_once(both, tmp_path):
    first, second = both
    (tmp_path / "hello.txt").write_text("from shipped code\n")
    digest, data, *_ = pack_code(tmp_path)
    document = {"jobs": {"main": {"command": "cat hello.txt"}}, "submission": {"code": digest}}
    assert "first PUT it" in second.post("/v1/experiments", json=document).json()["detail"]
    assert second.put(f"/v1/blobs/{digest}", content=data).status_code == 201
    number = second.post("/v1/experiments", json=document).json()["id"]
    assert finish(first, number) == finish(second, number) == "succeeded"
    again = first.post(f"/v1/experiments/{number}/rerun").json()["id"]
    assert finish(second, again) == "succeeded"
    for http in both:
        assert http.get(f"/v1/experiments/{again}/jobs/main/logs").text == "from shipped code\n"


def test_a_retried_token_request_gives_the_same_token(both):
    key, asked = keyed(), {"user": "grace", "role": "viewer"}
    one, other = (http.post("/v1/tokens", json=asked, headers=key).json() for http in both)
    assert one == other
    as_grace = {"Authorization": f"Bearer {one['token']}"}
    assert both[1].get("/v1/status", headers=as_grace).json()["user"] == "grace"
    assert both[0].delete(f"/v1/tokens/{one['id']}").status_code == 200
    until(lambda: both[1].get("/v1/status", headers=as_grace).status_code == 401)


def test_the_access_log_is_written_at_a_bounded_rate(both):
    http = both[0]
    jobs = {"jobs": {"main": {"command": "true", "count": 30, "gpus": 99}}}
    number = http.post("/v1/experiments", json=jobs).json()["id"]
    for index in [*range(30)] * 2:
        http.get(f"/v1/experiments/{number}/jobs/main.{index}/logs").raise_for_status()
    http.get(f"/v1/experiments/{number}/resources").raise_for_status()

    def accesses():
        return [
            event["data"]
            for event in http.get("/v1/events", params={"ref": number, "type": "job.viewed"}).json()
        ]

    until(lambda: any(access["what"] == "resources" for access in accesses()))
    assert http.post(f"/v1/experiments/{number}/cancel").json()["changed"] == 30
    jobs_seen = [access["job"] for access in accesses() if access["what"] == "logs"]
    assert jobs_seen == [*(f"{number}/main.{index}" for index in range(20)), None]


def test_a_submission_larger_than_a_record_is_accepted_whole(both):
    jobs = {f"job-{index}": {"command": f"echo {'x' * 200}", "gpus": 99} for index in range(3000)}
    answer = both[0].post("/v1/experiments", json={"jobs": jobs}).json()
    assert "No present node" in answer["warnings"][0]
    assert both[1].post(f"/v1/experiments/{answer['id']}/cancel").json()["changed"] == 3000
    shown = both[1].get(f"/v1/experiments/{answer['id']}", params={"limit": 5000}).json()
    assert [job["name"] for job in shown["jobs"]] == list(jobs)


@pytest.mark.parametrize("trigger", ["time", "claim"])
def test_a_command_is_sent_again_until_its_outcome_is_read(kafka, tmp_path, monkeypatch, trigger):
    monkeypatch.setattr(sending, "RESEND_SECONDS", 0.05 if trigger == "time" else 3600)
    core = core_with_tokens()

    async def exchange(journal, tail, sender):
        async def next_sent():
            return codec.decode((await asyncio.to_thread(tail.read, 30, 1))[0].value, commands.Command)

        envelope = sending.Envelope("key-1", core.state.timeline, core.now, ADMIN, "")
        values = envelope.pack(commands.Keep(1))
        with monkeypatch.context() as patch, pytest.raises(Problem, match="outcome is unknown"):
            patch.setattr(sending, "TIMEOUT_SECONDS", 0.01)
            await sender.send(envelope, values)
        await next_sent()
        waiting = asyncio.create_task(sender.send(envelope, values))
        first = await next_sent()
        if trigger == "claim":
            journal.claim()
        assert await next_sent() == first
        assert not waiting.done()
        core.take(first)
        journal.write()
        assert (await waiting).position == core.state.position
        assert (await sender.send(envelope, [])).position == core.state.position

    async def main(journal, tail, producer):
        follower = JournalFollower(kafka, tmp_path / "history.db", Signals())
        following = asyncio.create_task(follower.run())
        try:
            await follower.sync()
            await exchange(journal, tail, sending.Commands(follower, producer))
        finally:
            following.cancel()
            follower.close()

    with Journal(kafka, core) as journal, Tail(kafka, COMMANDS) as tail, Producer(kafka) as producer:
        journal.write()
        asyncio.run(main(journal, tail, producer))
