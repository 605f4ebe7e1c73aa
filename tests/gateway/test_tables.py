"""`rota usage` and `rota export` on a history whose figures are known. The last tests add to that history."""

import csv
import json
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pandas as pd
import pytest
from pytest import approx

from rota.schemas.http.tables import TABLES, columns
from rota.schemas.journal import facts
from rota.schemas.messages import commands
from rota.schemas.views import timestamp
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.export import source
from tests.support import docs
from tests.support.analytics import GIB, HOUR, SECRET, START, history, query, rows
from tests.support.cluster import ROTA, clean_environment
from tests.support.gateway import Gateway, Journal, secret
from tests.support.waiting import until


@pytest.fixture(scope="module")
def journal(broker):
    with Journal(broker.fresh(), history()) as written:
        written.write()
        yield written


@pytest.fixture
def client(gateway):
    with Client(gateway.url, secret("vera")) as viewer:
        yield viewer


@pytest.fixture(scope="module")
def exported(gateway, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported") / "history"
    with Client(gateway.url, secret("vera")) as viewer:
        viewer.export(folder)
    return folder


def environment(gateway, folder):
    return clean_environment(folder) | {"ROTA_URL": gateway.url, "ROTA_TOKEN": secret("vera")}


def figures(found, key, figure):
    return {getattr(row, key): getattr(row, figure) for row in found}


def tables(folder):
    return {table: rows(folder, table) for table in TABLES}


def test_usage_by_job_node_and_model(client):
    by_job = client.usage("job")
    assert {row.job: row.gpu_hours for row in by_job if row.gpu_hours} == approx(
        {"1/train": 16, "2/main": 2, "3/gang": 3}
    )
    assert (by_job[0].job, by_job[0].user, by_job[0].gpu_hours_used) == ("1/train", "ada", approx(8))
    assert figures(client.usage("node"), "node", "gpu_hours") == approx({"a100": 18, "mixed": 3, "flaky": 0})
    by_model = figures(client.usage("gpu_model"), "gpu_model", "gpu_hours")
    assert by_model == approx({"A100": 18, "T4": 2, "V100": 1, None: 0})
    assert sum(row.attempts for row in by_job) == sum(row.attempts for row in client.usage()) == 10


def test_periods_split_a_run_at_midnight_in_the_zone_asked_for(client):
    def hours(by, **options):
        return figures(client.usage(by, project="vision", **options), "period", "gpu_hours")

    assert hours("month") == approx({"2025-01": 8, "2025-02": 11})
    assert hours("day", timezone="Europe/Berlin") == approx({"2025-01-31": 4, "2025-02-01": 15})
    assert hours("week") == approx({"2025-01-27": 19})
    window = {"since": timestamp(START + HOUR / 2), "until": timestamp(START + 3 * HOUR)}
    assert hours("month", **window) == hours("node,month", **window) == approx({"2025-01": 6, "2025-02": 4})
    assert hours("month", until="2020-01-01T00:00:00Z") == {}


def test_an_hour_costs_the_price_of_its_time(client):
    cost = figures(client.usage("job"), "job", "cost")
    assert cost["1/train"] == approx(2 * (4 * 2 + 2 * 0.5) + (4 * 3 + 2 * 0.5))  # its first hour had no price
    assert cost["2/main"] == approx(2 * (1 + 0.5))  # the project's price for GPUs, and the cluster's for CPUs
    assert [row.cost for row in client.usage(until=timestamp(START + HOUR / 2))] == [None]
    for by in ("user", "project,month", "gpu_model,day"):
        assert sum(row.cost or 0 for row in client.usage(by)) == approx(sum(cost.values()))


@pytest.mark.parametrize(
    "given", [{"by": "colour"}, {"by": "day,month"}, {"timezone": "Mars"}, {"timezone": "../etc"}]
)
def test_a_wrong_grouping_is_refused_with_what_to_write(gateway, given):
    answer = gateway.fetch("/v1/usage", **given)
    assert answer.status_code == 422
    assert "gpu_model" in answer.text or "Europe/Berlin" in answer.text


def test_the_rows_say_what_happened(exported, client):
    attempts = {(row["job"], row["attempt"]): row for row in rows(exported, "attempts")}
    train, gang = attempts["1/train", 1], attempts["3/gang", 1]
    assert (
        train["placed_at"] == datetime(2025, 1, 31, 22, tzinfo=UTC) == train["ended_at"] - timedelta(hours=4)
    )
    assert (train["memory"], train["peak_memory"], train["gpu_hours"]) == (8 * GIB, 2 * GIB, 16)
    assert (gang["ranks"], gang["gpu_hours"], gang["gpu_hours_used"], gang["peak_memory"]) == (
        2,
        3,
        2,
        3 * GIB,
    )
    waits = [attempts[key]["wait_seconds"] for key in [("2/main", 1), ("2/main", 2), ("1/report", 1)]]
    assert waits == [4 * HOUR, 0, 0]
    assert attempts["4/sweep.0", 2]["wait_seconds"] == approx(61)  # from the end of its retry delay
    assert (attempts["5/main", 1]["reason"], attempts["5/main", 1]["cpu_hours_used"]) == ("node_lost", None)

    jobs = rows(exported, "jobs")
    assert [row["attempts"] for row in jobs if row["job"] == "2/main"] == [1, 2]
    latest = {row["job"]: row for row in jobs}
    assert len(latest) == 10
    for ref, row in latest.items():
        job = client.job(ref)
        shown = (job.state, job.reason, job.exit_code, job.params, job.metrics, len(job.attempts))
        assert (
            tuple(row[name] for name in ("state", "reason", "exit_code", "params", "metrics", "attempts"))
            == shown
        )
    assert [row["experiment"] for row in rows(exported, "experiments")] == [1, 2, 2, 3, 4, 5]
    nodes = rows(exported, "nodes")
    assert [row["change"] for row in nodes if row["node"] == "flaky"] == [
        "joined",
        "unreachable",
        "lost",
        "returned",
    ]
    assert {row["gpu_model"] for row in nodes} == {"A100", "T4 + V100", None}


def test_the_events_are_the_public_ones_and_no_table_has_an_env_value(exported, gateway):
    found, served = rows(exported, "events"), gateway.get("/v1/events", limit=10_000)
    assert [(row["position"], row["type"]) for row in found] == [(int(e["id"]), e["type"]) for e in served]
    for row, event in zip(found, served, strict=True):
        assert (row | json.loads(row["data"])).items() >= event["data"].items()
    assert SECRET not in repr(tables(exported))


def test_an_empty_table_has_its_columns(exported):
    described = query(f"DESCRIBE FROM '{exported}/metrics/*.parquet'")
    assert [row["column_name"] for row in described] == [column.name for column in columns("metrics")]
    assert described[0]["column_type"] == "TIMESTAMP WITH TIME ZONE"


def test_the_five_answers_agree_with_each_other_and_with_usage(exported, client, monkeypatch):
    monkeypatch.chdir(exported.parent)
    answers = {}
    exec(
        "\n".join(block.text for block in docs.blocks("analytics.md") if block.language == "python"), answers
    )
    answers["db"].close()
    for name in ("hours", "waits", "failures", "memory", "reliability"):
        pd.testing.assert_frame_equal(
            answers[name].reset_index(drop=True), answers[f"{name}_sql"], check_dtype=False
        )

    def column(name, key, figure):
        return approx(dict(zip(answers[name][key], answers[name][figure], strict=True)))

    by_month = {(row.project, row.period): row.gpu_hours for row in client.usage("project,month")}
    assert by_month == approx(answers["hours"].set_index(["project", "month"]).gpu_hours.to_dict())
    by_user, by_node = client.usage("user"), client.usage("node")
    assert answers["waits"].attempts.sum() == sum(row.attempts for row in by_user)
    assert answers["waits"].gpu_hours.sum() == approx(sum(row.gpu_hours for row in by_user))
    failed = client.usage("job", state="failed")
    assert list(answers["failures"].job) == ["2/main"]
    for figure in ("attempts", "gpu_hours", "cost"):
        assert figures(failed, "job", figure) == column("failures", "job", figure)
    for figure in ("attempts", "cpu_hours"):
        assert figures(by_user, "user", figure) == column("memory", "user", figure)
    assert answers["memory"].used_share[0] == 0.25
    assert figures(by_node, "node", "attempts") == column("reliability", "node", "ranks")
    assert figures(by_node, "node", "cpu_hours") == column("reliability", "node", "cpu_hours")
    assert answers["reliability"].iloc[0][["node", "outages"]].tolist() == ["flaky", 1]


@pytest.mark.parametrize("facts_at_once", [1, 7])
def test_the_tables_are_the_same_however_the_journal_is_cut(
    exported, client, tmp_path, monkeypatch, facts_at_once
):
    monkeypatch.setattr(source, "MAX_FACTS", facts_at_once)
    client.export(tmp_path)
    assert tables(tmp_path) == tables(exported)


def test_a_token_exports_only_its_projects(exported, gateway, client, tmp_path):
    with Client(gateway.url, secret("lim")) as limited:
        limited.export(tmp_path)
        assert {row.project for row in limited.usage("job,day")} == {"speech"}
        served = [int(event.id) for event in limited.events()]
    for table in ("experiments", "jobs", "attempts", "ranks"):
        assert (
            rows(tmp_path, table)
            == [row for row in rows(exported, table) if row["project"] == "speech"]
            != []
        )
    assert [row["position"] for row in rows(tmp_path, "events")] == served
    assert "vision" not in repr(tables(tmp_path))
    with pytest.raises(Refused, match="has only speech, but this token sees all projects"):
        client.export(tmp_path)


def test_since_and_format_must_fit_the_folder(exported, client, tmp_path):
    since = datetime.fromtimestamp(START + 5 * HOUR, UTC)
    client.export(tmp_path, since=since)
    assert rows(tmp_path, "attempts") == [
        row for row in rows(exported, "attempts") if row["ended_at"] >= since
    ]
    for later in (None, since, "1h"):
        assert not any(client.export(tmp_path, since=later).rows.values())
    with pytest.raises(Refused, match="cannot grow backwards"):
        client.export(tmp_path, since=since - timedelta(hours=2))
    with pytest.raises(Refused, match="give --format parquet"):
        client.export(tmp_path, format="csv")
    with pytest.raises(Refused, match="in the future"):
        client.export(tmp_path / "new", since=datetime.now(UTC) + timedelta(days=1))
    assert not (tmp_path / "new").exists()


def test_csv_needs_no_pyarrow_and_keeps_a_formula_as_text(exported, gateway, tmp_path):
    program = "import sys; sys.modules['pyarrow'] = None; from rota.cli.main import main; main()"

    def export(*flags):
        command = [sys.executable, "-c", program, "export", tmp_path, *flags]
        return subprocess.run(command, env=environment(gateway, tmp_path), capture_output=True, text=True)

    assert export().stderr.endswith("run: pip install 'rota[export]'\n")
    assert json.loads(export("--format", "csv", "--json").stdout)["rows"]["attempts"] == 10
    with (tmp_path / "experiments" / "part-000001.csv").open(newline="") as file:
        assert next(csv.DictReader(file))["name"] == "'=1+1"
    same = "SELECT job, attempt, ended_at, gpu_hours, peak_memory FROM "
    assert query(f"{same} '{tmp_path}/attempts/*.csv'") == query(f"{same} '{exported}/attempts/*.parquet'")


def test_a_running_job_counts_in_usage_and_has_no_row_until_it_ends(journal, core, gateway, client, tmp_path):
    number = core.submit({"main": {"gpus": 1, "gpu_model": "V100"}}, project="growing")
    gateway.reach(journal)
    before, after = (client.usage("gpu_model,month", project="growing") for _ in range(2))
    assert (before[0].gpu_model, before[0].period, before[0].attempts) == ("V100", "2025-02", 1)
    assert sum(row.cost for row in after) > sum(row.cost for row in before)
    client.export(tmp_path)
    assert number not in {row["experiment"] for row in rows(tmp_path, "attempts")}
    core.end(f"{number}/main")
    gateway.reach(journal)
    added = client.export(tmp_path).rows
    assert [added[table] for table in ("experiments", "jobs", "attempts", "ranks")] == [1, 1, 1, 1]
    assert len(list(tmp_path.glob("*/*.parquet"))) == len(TABLES)


def test_an_export_that_was_killed_twice_has_every_attempt_once(journal, core, gateway, client, tmp_path):
    def run_jobs():
        core.submit({"main": {"count": 12, "node": "a100"}})
        while core.state.attempts:
            core.end(core.running()[0])
        gateway.reach(journal)

    def has_caught_up():
        return len(rows(folder, "attempts")) == len(core.facts_of(facts.AttemptEnded))

    # The first run is killed between two renames of one commit, and the second outlives a restart of the gateway.
    dying = """if True:
        import os, signal
        from rota.cli.main import main
        replace = os.replace
        def replace_then_die(source, target):
            replace(source, target)
            if "attempts" in str(target):
                os.kill(os.getpid(), signal.SIGKILL)
        os.replace = replace_then_die
        main()"""
    folder, env = tmp_path / "history", environment(gateway, tmp_path)
    assert (
        subprocess.run([sys.executable, "-c", dying, "export", folder], env=env).returncode == -signal.SIGKILL
    )
    assert 0 < len(list(folder.glob("*/*.parquet"))) < len(TABLES)

    run_jobs()
    with subprocess.Popen([*ROTA, "export", folder, "--follow"], env=env) as following:
        try:
            until(has_caught_up, 120)
            assert gateway.stop() == 0
            gateway.start()
            run_jobs()
            until(has_caught_up, 120)
            run_jobs()
            with pytest.raises(Refused, match="Another export is writing"):
                client.export(folder)
        finally:
            following.kill()

    client.export(folder)
    ended = [(fact.job, fact.attempt) for fact in core.facts_of(facts.AttemptEnded)]
    assert [(row["job"], row["attempt"]) for row in rows(folder, "attempts")] == ended
    client.export(tmp_path / "in-one-go")
    assert tables(folder) == tables(tmp_path / "in-one-go")


def test_one_fact_may_end_more_jobs_than_an_answer_holds(journal, core, gateway, client, tmp_path):
    number = core.submit({"main": {"count": 40_000, "node": "a100"}})
    core.act(commands.Cancel, f"{number}/main.20000")
    core.act(commands.Cancel, number)
    core.finish_stopping()
    gateway.reach(journal)
    client.export(tmp_path)
    counted = "SELECT count(*) AS n, count(DISTINCT job) AS jobs"
    assert query(f"{counted} FROM '{tmp_path}/jobs/*.parquet' WHERE experiment = {number}") == [
        {"n": 40_000, "jobs": 40_000}
    ]
    assert [row["position"] for row in rows(tmp_path, "events")] == list(range(1, core.state.position + 1))


def test_after_a_restore_only_an_export_within_the_backup_goes_on(
    broker, journal, core, gateway, client, tmp_path
):
    client.export(tmp_path / "within")
    backed_up = list(core.facts)
    core.submit({"main": {}}, name="discarded")
    gateway.reach(journal)
    client.export(tmp_path / "beyond")

    with Journal(broker.fresh(), core) as restored, Gateway(restored.kafka, tmp_path / "home") as other:
        restored.append([*backed_up, facts.TimelineStarted(core.now, "restored", restored=True)])
        with Client(other.start().url, secret("vera")) as after:
            assert after.export(tmp_path / "within").rows["events"] == 1
            with pytest.raises(Refused, match=r"restored from a backup.*new folder"):
                after.export(tmp_path / "beyond")
