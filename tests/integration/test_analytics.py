"""The public stream and the topics, as outside programs see them."""

import json
import subprocess
import sys

import pytest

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
    shown = run_page(quiet, "topics.md")
    for text in (
        "claim.v1",
        "command.v1",
        "reports.v1",
        "orders.v1",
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
