"""A real Prometheus scrapes a real processor and gateway, and answers every query of the alerts and the dashboard."""

import json
import re
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest
import yaml

from rota import specfile
from rota.schemas.base import codec
from rota.schemas.messages import parts
from rota.schemas.messages.commands import Submit
from rota.schemas.messages.reports import Hello, TaskStarted
from rota.streams.kafka.topics import RESOURCES
from tests.support.core import inventory
from tests.support.gateway import Gateway
from tests.support.processors import Bench, StandInNode
from tests.support.prometheus import Prometheus
from tests.support.telemetry import sample
from tests.support.waiting import until

COMPOSE = Path(__file__).parents[2] / "compose"
CONFIG = COMPOSE / "prometheus" / "prometheus.yml"
ALERTS = COMPOSE / "prometheus" / "alerts.yml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
DASHBOARD = json.loads((COMPOSE / "grafana" / "dashboards" / "rota.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]


@pytest.fixture(scope="module")
def watched(broker, tmp_path_factory):
    """Two of five one-GPU jobs run on a node with two GPUs, and one of them leaves its GPU idle."""
    folder = tmp_path_factory.mktemp("prometheus")
    config = yaml.safe_load(CONFIG.read_text()) | {"rule_files": [str(ALERTS)]}
    with Bench(broker.fresh(), folder) as bench, closing(StandInNode(bench.kafka, bench.commander)) as node:
        processor = bench.processor(unreachable_seconds=250, lost_seconds=300).wait_until_leading()
        with (
            Gateway(bench.kafka, folder / "gateway") as gateway,
            Prometheus(
                folder, processor.settings.metrics_port, config, {"rota-gateway": gateway.start().port}
            ) as prometheus,
        ):
            reading = codec.encode(start_work(bench, node))

            def has_idled():
                bench.commander.producer.send(RESOURCES, reading, key=node.name)
                return re.search(r"^rota_gpu_held_idle_seconds\S+ (?!0\.0$)", processor.get("/metrics"), re.M)

            until(has_idled)
            prometheus.until("count_over_time((rota_gpu_held_idle_seconds > 0)[1m:1s]) > 1")
            yield processor, prometheus


def start_work(bench, node):
    """Gives the node's sample."""
    node._hello = Hello("nonce", parts.PROTOCOL, 1, inventory(cpus=8, gpus=2))
    node.join()
    job = {"command": "true", "count": 5, "gpus": 1, "memory": "1G", "estimate": "1h"}
    bench.commander.ask(Submit(specfile.from_json(codec.encode({"deadline": "90m", "jobs": {"train": job}}))))
    until(lambda: len(node.starts()) == 2)
    node.report(*(TaskStarted(start.job, 1, 0, 0) for start in node.starts()))
    return sample(node.name, [0.75, 0.0], {start.job: start.gpus for start in node.starts()}, 600.0)


def promtool(*arguments, input=None):
    done = subprocess.run(["promtool", *map(str, arguments)], input=input, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_promtool_passes_the_configuration_the_rules_and_the_scrape(watched):
    promtool("check", "config", CONFIG)
    promtool("check", "metrics", input=watched[0].get("/metrics"))


def test_the_gauges_say_what_the_cluster_is_doing(watched):
    expected = {
        'rota_jobs{state="running"}': 2,
        'rota_jobs{state="failed"}': 0,
        "rota_queue_jobs": 3,
        "rota_queue_gpus": 3,
        "rota_node_cpus": 8,
        "rota_node_allocated_gpus": 2,
        "rota_node_allocated_memory_bytes": 2 << 30,
        'rota_user_allocated_gpus{user="ada"}': 2,
        "rota_node_used_gpus": 0.75,
        "sum(rota_gpu_healthy)": 2,
        "count(rota_gpu_held_idle_seconds > 0)": 1,
        'rota_experiment_late{experiment="1"}': 1,
        "rota_experiment_nodes_needed": 3,
        "rota_nodes_needed": 3,
        'rota_problems{kind="no_leader"}': 0,
    }
    prometheus = watched[1]
    assert {query: prometheus.values(query) for query in expected} == {
        q: [value] for q, value in expected.items()
    }
    [finish] = prometheus.values("rota_experiment_finish_timestamp_seconds")
    assert finish == pytest.approx(time.time() + 3 * 3600, abs=300)


def test_every_query_of_the_dashboard_has_an_answer(watched):
    queries = [query.replace("$__rate_interval", "1m").replace("$node", ".*") for query in PANEL_QUERIES]
    assert [query for query in queries if not watched[1].values(query)] == []


def test_the_page_on_monitoring_lists_every_series(watched):
    page = (COMPOSE.parent / "docs" / "monitoring.md").read_text()
    names = re.findall(r"^# TYPE (rota_\w+)", watched[0].get("/metrics"), re.M)
    assert [name for name in names if f"`{name}`" not in page and not name.endswith("_created")] == []
    assert [rule["alert"] for rule in RULES if f"`{rule['alert']}`" not in page] == []


def test_every_alert_is_evaluated_on_series_that_exist(watched):
    prometheus = watched[1]
    names = {name for rule in RULES for name in re.findall(r"\brota_\w+", rule["expr"])}
    until(
        lambda: all(map(prometheus.values, names)),
        message=lambda: [n for n in names if not prometheus.values(n)],
    )
    assert [rule["alert"] for rule in RULES if prometheus.values(rule["expr"])] == ["RotaDeadlineAtRisk"]
    evaluated = [rule for group in prometheus.ask("rules")["groups"] for rule in group["rules"]]
    assert [rule["health"] for rule in evaluated] == ["ok"] * len(RULES)


STEADY = "{}+0x20".format
TROUBLES = {
    "RotaNoLeader": {"rota_processor_leader": STEADY(0)},
    "RotaProblem": {'rota_problems{kind="disk"}': STEADY(1), 'rota_problems{kind="lag"}': STEADY(0)},
    "RotaGatewayDown": {'up{job="rota-gateway"}': STEADY(0)},
    "RotaProcessorDown": {'up{job="rota-processor"}': STEADY(0)},
    "RotaSchedulerBehind": {"rota_processor_input_lag_seconds": STEADY(30)},
    "RotaSchedulerRebuilding": {"rota_processor_rebuilds_total": "0+1x20"},
    "RotaExportBehind": {"rota_processor_export_lag_facts": STEADY(10**6)},
    "RotaTelemetryBehind": {"rota_telemetry_lag_seconds": STEADY(60)},
    "RotaRecordsRejected": {"rota_telemetry_rejected_records_total": "0+1x20"},
    "RotaNodeAway": {'rota_node_state{node="a",state="lost"}': STEADY(1)},
    "RotaReadingsStale": {
        'rota_node_reading_stale{node="a",instance="two"}': STEADY(1),
        'rota_node_state{node="a",state="ready",instance="one"}': STEADY(1),
    },
    "RotaNodeDiskFull": {"rota_node_used_disk_bytes": STEADY(99), "rota_node_disk_bytes": STEADY(100)},
    "RotaNodeBacklog": {"rota_node_backlog_bytes": STEADY(1 << 30)},
    "RotaGpuUnhealthy": {"rota_gpu_healthy": STEADY(0)},
    "RotaGpuHot": {"rota_gpu_temperature_celsius": STEADY(95)},
    "RotaGpuIdleWhileOthersWait": {
        'rota_gpu_held_idle_seconds{gpu="0"}': STEADY(7200),
        "rota_queue_gpus": STEADY(1),
    },
    "RotaQueueStuck": {
        "rota_queue_longest_wait_seconds": STEADY(7200),
        'rota_jobs{state="running"}': STEADY(0),
    },
    "RotaExperimentHeld": {"rota_held_experiments": STEADY(1)},
    "RotaDeadlineAtRisk": {"rota_experiment_late": STEADY(1)},
}


def test_each_alert_fires_on_its_own_trouble_alone(tmp_path):
    cases = [
        {
            "interval": "1m",
            "input_series": [
                {"series": series, "values": values}
                for series, values in ({"rota_processor_leader": STEADY(1)} | TROUBLES[rule["alert"]]).items()
            ],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "20m",
                    "exp_samples": [{"labels": f'{{alertname="{rule["alert"]}"}}', "value": 1}],
                }
            ],
        }
        for rule in RULES
    ]
    (tmp_path / "cases.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": cases}))
    promtool("test", "rules", tmp_path / "cases.yml")
