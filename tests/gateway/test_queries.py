"""The gateway's answers about a known history: now, at past instants, and for each kind of token."""

from contextlib import closing

import pytest

from rota.api.stores.history import HistoryStore
from rota.projections.apply import apply
from rota.projections.cloudevents import to_event
from rota.projections.live.archive import archive
from rota.projections.live.state import State
from rota.schemas.base import codec
from rota.schemas.messages import commands, reports
from rota.schemas.spec.policy import Actor
from rota.schemas.views import timestamp
from tests.support.gateway import Gateway

PATHS = (
    "/v1/experiments",
    "/v1/experiments/1",
    "/v1/experiments/2",
    "/v1/experiments/2/jobs/train.1",
    "/v1/experiments/2/results",
    "/v1/events",
)


def end(core, job, exit_code=0, **fields):
    attempt = core.state.attempts[job]
    ended = reports.RankEnded(job, attempt.number, 0, "exit", exit_code, **fields)
    core.take(core.record(attempt.ranks[0].node, ended))


@pytest.fixture(scope="module")
def milestones(journal, core, gateway):
    """Write a history, and return its notable times and positions.

    Experiment 1 is ada's, with 600 jobs, and archived. 2 is ada's, and failed, was archived and was retried. 3 is
    bob's, and waited for the GPUs of 2. 4 was cancelled.
    """
    milestones = {}
    core.submit({"many": {"count": 600}}, name="Größe sweep")
    while core.running():
        core.end(core.running()[0])
    jobs = {
        "train": {"grid": {"lr": ["1", "2", "3", "4"]}, "gpus": 1, "env": {"KEY": "hunter2"}},
        "report": {"needs": "train"},
    }
    core.advance(5)
    core.submit(jobs, project="vision")
    milestones["started"] = core.now
    core.submit({"big": {"gpus": 4}}, user="bob", project="speech")
    milestones["waiting"] = core.state.position
    core.advance(900)
    for index, loss in enumerate((0.5, None, 0.1, 0.3)):
        used = reports.Usage(cpu_seconds=90, gpu_seconds=450)
        end(core, f"2/train.{index}", int(loss is None), usage=used, metrics={"loss": loss} if loss else {})
    core.end("3/big")
    core.advance(700)
    milestones["archived"] = core.state.position
    gateway.reach(journal)
    milestones["answers"] = {path: gateway.get(path) for path in PATHS[:-1]}
    archived = gateway_archive(gateway, 2)
    core.act(commands.Retry, "2", Actor("ada", "member"), archive=archived)
    core.advance(100)
    core.end("2/train.1")
    core.end("2/report")
    core.submit({"never": {"gpus": 9}}, user="bob")
    core.act(commands.Cancel, "4")
    gateway.reach(journal)
    return milestones


def gateway_archive(gateway, experiment):
    with closing(HistoryStore.reading(gateway.home / "gateway" / "history.db")) as store:
        return archive(store.archived(experiment, 2**53))


def ids(found):
    return [each["id"] for each in found]


def test_a_job_shows_every_attempt(gateway, milestones):
    job = gateway.get("/v1/experiments/2/jobs/train.1")
    assert (job["state"], job["params"], job["output_dir"]) == ("succeeded", {"lr": "2"}, "/out/2/train.1")
    assert [(each["number"], each["exit_code"]) for each in job["attempts"]] == [(1, 1), (2, 0)]
    assert job["attempts"][0]["ranks"][0]["node"] == "n1"
    grid = gateway.get("/v1/experiments/2/jobs/train")
    assert (grid["counts"], len(grid["jobs"])) == ({"succeeded": 4}, 4)


def test_the_past_is_answered_as_it_was_then(gateway, milestones):
    for path, answer in milestones["answers"].items():
        assert gateway.get(path, at=milestones["archived"]) == answer
    assert milestones["answers"]["/v1/experiments/2"]["counts"] == {"succeeded": 3, "failed": 1, "skipped": 1}
    assert "train" in milestones["answers"]["/v1/experiments/2"]["jobs"][-1]["message"]


@pytest.mark.parametrize("by_time", [False, True])
def test_why_a_job_waited_then(gateway, milestones, by_time):
    at = timestamp(milestones["started"] + 60) if by_time else milestones["waiting"]
    why = gateway.get("/v1/experiments/3/jobs/big/why", at=at)
    assert why["state"] == "queued"
    assert "GPU" in why["summary"]
    assert gateway.get("/v1/nodes", at=at)[0]["free"]["gpus"] == 0
    assert gateway.get("/v1/experiments/2/jobs/train.0", at=at)["elapsed"] == pytest.approx(
        60 * by_time, abs=0.01
    )
    assert gateway.get("/v1/experiments/3/jobs/big/why")["state"] == "succeeded"
    assert gateway.fetch("/v1/experiments/4", at=at).status_code == 404


def test_a_wait_that_is_over_leads_to_its_cause(gateway, milestones):
    for path in ("3", "3/jobs/big"):
        summary = gateway.get(f"/v1/experiments/{path}/why")["summary"]
        assert "placed 15m after its submission: `rota why 3/big --at " in summary
        at = summary.partition("--at ")[2].partition("`")[0]
        assert "waiting for 4 GPUs" in gateway.get("/v1/experiments/3/jobs/big/why", at=at)["summary"]
    assert "--at" not in gateway.get("/v1/experiments/2/jobs/train.0/why")["summary"]


def test_at_accepts_the_earliest_and_latest_times(gateway, core, milestones):
    assert gateway.get("/v1/experiments", at=0) == gateway.get("/v1/nodes", at="1970-01-01T00:00:01Z") == []
    assert ids(gateway.get("/v1/experiments", at="2999-01-01T00:00:00Z")) == [4, 3, 2, 1]
    assert gateway.fetch("/v1/nodes", at=core.state.position + 1).status_code == 422
    assert "not a time" in gateway.fetch("/v1/nodes", at="soon").json()["detail"]


def test_lists_are_filtered(gateway, milestones):
    def listed(**query):
        return ids(gateway.get("/v1/experiments", **query))

    assert listed(user="bob") == [4, 3]
    assert listed(project="vision") == [2]
    assert listed(state="succeeded") == [3, 2, 1]
    assert listed(state="failed") == []
    assert listed(state="failed", at=milestones["archived"]) == [2]
    assert listed(node="n1") == [3, 2, 1]
    assert listed(node="n") == []
    assert listed(search="GRÖSSE") == [1]
    assert listed(since=timestamp(milestones["started"] - 1), until=timestamp(milestones["started"] + 1)) == [
        3,
        2,
    ]
    assert gateway.get("/v1/experiments/last", "bob")["id"] == 4
    assert gateway.fetch("/v1/experiments/last", "vera").status_code == 404


@pytest.mark.parametrize(
    ("path", "query"),
    [
        ("/v1/experiments", {"limit": 1}),
        ("/v1/experiments/1/jobs", {"limit": 250}),
        ("/v1/experiments/2/jobs", {"limit": 2, "state": "succeeded"}),
        ("/v1/experiments/2/results", {"limit": 2}),
        ("/v1/experiments/2/results", {"limit": 2, "sort": "loss"}),
        ("/v1/events", {"limit": 700}),
        ("/v1/events", {"limit": 3, "order": "desc", "ref": "1/many.77"}),
    ],
)
def test_pages_add_up_to_the_whole(gateway, milestones, path, query):
    pages = gateway.pages(path, **query)
    assert len(pages) > 1
    assert [item for page in pages for item in page] == gateway.get(path, **query | {"limit": 10_000})


def test_a_cursor_of_another_timeline_is_refused(gateway, milestones):
    assert gateway.fetch("/v1/events", cursor="12345678.5").status_code == 422


def test_results_sort_those_without_the_metric_last(gateway, milestones):
    def order(**query):
        return [each["name"] for each in gateway.get("/v1/experiments/2/jobs/train/results", **query)]

    assert order(sort="loss") == ["train.2", "train.3", "train.0", "train.1"]
    assert order(sort="loss", desc="true") == ["train.0", "train.3", "train.2", "train.1"]
    assert "one of loss" in gateway.fetch("/v1/experiments/2/results", sort="los").json()["detail"]


def test_events_are_those_that_the_exporter_makes(gateway, core, milestones):
    state, expected = State(), []
    for fact in core.facts:
        expected.append(codec.parse(codec.encode(to_event(fact, state))))
        apply(state, fact)
    assert gateway.get("/v1/events", limit=10_000) == expected


def test_events_are_filtered(gateway, milestones):
    everything = gateway.get("/v1/events", limit=10_000)

    def check(condition, **query):
        expected = [event for event in everything if condition(event, event["data"])]
        assert expected
        assert gateway.get("/v1/events", limit=10_000, **query) == expected

    check(lambda event, _: event.get("subject") == "1/many.300", ref="1/many.300")
    check(lambda _, data: data.get("experiment") == 3, ref="3")
    check(lambda _, data: data.get("project") == "speech", project="speech")
    check(lambda _, data: data.get("experiment") in (3, 4) or data.get("user") == "bob", user="bob")
    check(lambda event, _: event["type"].startswith("rota.token."), type="token")
    check(lambda _, data: data.get("state") == "failed", state="failed")
    check(
        lambda event, _: event["type"] == "rota.attempt.placed.v1", node="n1", type="rota.attempt.placed.v1"
    )
    since = timestamp(milestones["started"] + 1)
    check(lambda event, _: event["time"] >= since, since=since)
    check(lambda event, _: int(event["sequence"]) >= 257, **{"from": 257})
    assert gateway.get("/v1/events", node="n2") == gateway.get("/v1/events", node="n2", order="desc") == []
    assert gateway.fetch("/v1/events", type="job.exploded").status_code == 422


def test_usage_sets_hours_allocated_beside_hours_used(gateway, milestones):
    (vision,) = gateway.get("/v1/usage", by="project", project="vision")
    assert vision["gpu_hours"] == pytest.approx(1 + 100 / 3600)
    assert (vision["gpu_hours_used"], vision["cpu_hours_used"], vision["attempts"]) == (0.5, 0.1, 6)
    assert vision["gpu_hours_measured"] == pytest.approx(1)
    assert gateway.get("/v1/usage", by="project", project="vision", node="n1") == [vision]
    window = {
        "since": timestamp(milestones["started"] + 225),
        "until": timestamp(milestones["started"] + 675),
    }
    (ada,) = gateway.get("/v1/usage", **window)
    assert (ada["user"], ada["gpu_hours"], ada["gpu_hours_used"]) == (
        "ada",
        pytest.approx(0.5),
        pytest.approx(0.25),
    )
    assert gateway.get("/v1/usage", user="bob")[0]["gpu_hours_used"] is None
    assert gateway.get("/v1/usage", state="succeeded") == gateway.get("/v1/usage")
    assert gateway.get("/v1/usage", state="failed") == gateway.get("/v1/usage", node="n2") == []


def test_only_the_owner_and_admins_see_env_values(gateway, milestones):
    for user, value in (("root", "hunter2"), ("ada", "hunter2"), ("bob", None), ("vera", None)):
        for query in ({}, {"at": milestones["waiting"]}):
            assert gateway.get("/v1/experiments/2/jobs/train.0", user, **query)["env"] == {"KEY": value}
    assert all("hunter2" not in gateway.fetch(path, "bob", limit=10_000).text for path in PATHS)
    assert gateway.fetch("/v1/experiments/2/source", "bob").status_code == 403


def test_a_limited_token_learns_nothing_of_other_projects(gateway, milestones):
    for query in ({}, {"at": milestones["waiting"]}):
        assert ids(gateway.get("/v1/experiments", "lim", **query)) == [3]
        for path in ("/v1/cluster", "/v1/nodes", "/v1/usage", "/v1/events", "/v1/experiments/3/why"):
            text = gateway.fetch(path, "lim", limit=10_000, **query).text
            assert not any(word in text for word in ("vision", "ada", "2/train")), path
    for tail in (
        "",
        "/jobs",
        "/why",
        "/wait",
        "/results",
        "/resources",
        "/jobs/train.0/logs",
        "/jobs/train.0/curves",
    ):
        assert gateway.fetch(f"/v1/experiments/2{tail}", "lim").status_code == 404
    assert gateway.fetch("/v1/audit", "lim").status_code == 403


def test_the_audit_replays_everything(gateway, core, milestones):
    found = gateway.get("/v1/audit", "vera")
    assert (found["facts"], found["violations"]) == (len(core.facts), [])


def test_no_history_is_lost_with_the_database(journal, gateway, milestones, tmp_path):
    def answers(other):
        now = [other.get(path, limit=10_000) for path in (*PATHS, "/v1/usage")]
        return now, other.get("/v1/experiments/2/jobs/train.1", at=milestones["waiting"])

    database = tmp_path / "gateway" / "history.db"
    with Gateway(journal.kafka, tmp_path) as other:
        assert answers(other.start()) == answers(gateway)
        other.process.kill()
        other.process.wait()
        assert answers(other.start()) == answers(gateway)
        assert "rebuilt" not in other.log()
        other.stop()
        database.write_bytes(b"not a database" * 1000)
        assert answers(other.start()) == answers(gateway)
        assert "damaged" in other.log()
