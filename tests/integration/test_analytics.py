"""The export, the public stream and the topics, as outside programs see them."""

import json
import subprocess
import sys

import pytest

from tests.support.analytics import rows
from tests.support.cluster import Cluster
from tests.support.docs import ROOT, run_page
from tests.support.waiting import until


@pytest.fixture(scope="module")
def quiet(tmp_path_factory):
    """A cluster with its own Kafka, whose readers Rota manages. No other test's jobs affect its usage figures."""
    flags = "--cpus", "8", "--gpus", "2", "--gpu-model", "A100"
    with Cluster(tmp_path_factory.mktemp("analytics"), *flags) as cluster:
        yield cluster


def published(config):
    lines = subprocess.check_output(
        ["kcat", "-F", config, "-C", "-t", "rota.events", "-e", "-q"]
    ).splitlines()
    return sorted(map(json.loads, lines), key=lambda event: event["id"])


def test_the_pages_run(quiet):
    assert '"specversion":"1.0"' in run_page(quiet, "analytics.md")
    assert "NEXT TIME" in run_page(quiet, "usage.md")
    shown = run_page(quiet, "topics.md")
    for text in (
        "claim.v1",
        "command.v1",
        "reports.v1",
        "encrypted.v1",
        "hello",
        "cloudevents+json",
        "export: ",
    ):
        assert text in shown


def test_an_outside_consumer_gets_the_gateways_events_and_hours(quiet):
    token = json.loads(quiet.rota("token", "create", "bob", "--role", "member", "--json").stdout)["token"]
    quiet.rota(
        "run",
        "--gpus",
        "0.25",
        "--count",
        "3",
        "--",
        "sleep",
        "0.2",
        env={"ROTA_URL": quiet.url, "ROTA_TOKEN": token},
    )
    quiet.rota("run", "--gpus", "1", "--ranks", "2", "--", "sleep", "0.2")
    config = quiet.work / "reader.conf"
    config.write_text(quiet.rota("kafka-config").stdout)
    served = [json.loads(line) for line in quiet.rota("events", "--from", "1", "--json").stdout.splitlines()]
    until(lambda: len(published(config)) >= len(served))
    assert published(config)[: len(served)] == served

    command = [sys.executable, ROOT / "examples/gpu_hours.py", config]
    hours = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    usage = {row["user"]: row["gpu_hours"] for row in quiet.json("usage", "--by", "user")}
    assert len(hours) == 2
    assert min(hours.values()) > 0
    assert hours == pytest.approx(usage)


def test_a_jobs_metrics_and_readings_are_exported_once(quiet):
    program = "import rota, time\nfor step in range(3): rota.metric('loss', 1 / (step + 1), step=step)\ntime.sleep(4)"
    quiet.rota("run", "--cpus", "4", "--memory", "8G", "--", sys.executable, "-c", program)
    job, folder = quiet.client.job("last/main"), quiet.work / "readings"
    assert (job.efficiency.memory.requested, job.efficiency.cpus.suggested) == (8 << 30, 1)
    assert 0 < job.efficiency.memory.used < job.efficiency.memory.suggested < 1 << 30
    assert "--cpus 1" in quiet.rota("show", job.id).stdout

    def exported(table):
        quiet.client.export(folder)
        return [row for row in rows(folder, table) if row["job"] == job.id]

    until(lambda: len(exported("metrics")) >= 3)
    assert [(row["step"], row["value"]) for row in exported("metrics")] == [(0, 1), (1, 1 / 2), (2, 1 / 3)]
    served = [point.memory_bytes for point in quiet.client.resources(job.id)]
    assert [row["memory"] for row in exported("resources")] == served != []
