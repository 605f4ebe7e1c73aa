"""The latest-resource table, in real processors on real Kafka."""

import time

import pytest

from rota.schemas.base import codec
from rota.schemas.messages.samples import Latest
from rota.streams.kafka.topics import RESOURCES, RESOURCES_LATEST
from tests.support.processors import Bench
from tests.support.telemetry import by_node, sample, scrape, total
from tests.support.waiting import until

NODES = [f"node{number}" for number in range(8)]
LONG = 600.0
"""An interval after which no reading is stale within a test."""


@pytest.fixture
def bench(kafka, tmp_path):
    with Bench(kafka, tmp_path) as bench:
        yield bench


def series(*processors):
    return [
        row for each in processors for row in scrape(f"http://127.0.0.1:{each.settings.metrics_port}/metrics")
    ]


def holding(processor, partitions):
    processor.wait_until_ready()
    until(lambda: total(series(processor), "rota_telemetry_partitions") == partitions)
    return processor


def send(bench, reading):
    bench.commander.producer.submit(RESOURCES, codec.encode(reading), key=reading.node).result()


def send_until_seen(bench, processors, cores):
    def seen():
        for node, value in cores.items():
            send(bench, sample(node, cpu_cores=value, interval=LONG))
        return by_node(series(*processors), "rota_node_used_cpus") == cores

    until(seen)


def table(bench):
    return {record.key: record.value for record in bench.records(RESOURCES_LATEST)}


def test_the_table_is_recovered_after_each_rebalance_and_a_restart_and_counted_once(bench):
    cores = {node: float(number) for number, node in enumerate(NODES)}
    first = holding(bench.processor(failover_seconds=2), 2)
    send_until_seen(bench, [first], cores)
    until(lambda: len(table(bench)) == len(NODES))
    bench.node()

    # No node sends samples from here on, so all that a processor shows has come from the changelog.
    second = holding(bench.processor(failover_seconds=2), 1)
    holding(first, 1)
    until(lambda: total(series(first, second), "rota_nodes") == 1)
    shares = [by_node(series(each), "rota_node_used_cpus") for each in (first, second)]
    assert all(shares) and not shares[0].keys() & shares[1].keys()
    assert shares[0] | shares[1] == cores
    assert sum(name == "rota_node_cpus" for name, _, _ in series(first, second)) == 1

    first.kill()
    assert by_node(series(holding(second, 2)), "rota_node_used_cpus") == cores
    second.kill()
    second.start()
    assert by_node(series(holding(second, 2)), "rota_node_used_cpus") == cores

    send_until_seen(bench, [second], dict.fromkeys(NODES, 7.0))


def test_bad_records_are_counted_and_silence_is_marked(bench):
    producer = bench.commander.producer
    long_gone = Latest(time.time() - 2 * 3600, sample("node0"))
    for node in NODES:
        producer.submit(RESOURCES_LATEST, codec.encode(long_gone), key=f"gone-{node}").result()
    producer.submit(RESOURCES_LATEST, b"not json", key="node0").result()
    processor = holding(bench.processor(), 2)
    send_until_seen(bench, [processor], dict.fromkeys(NODES, 1.0))
    until(lambda: {key.decode() for key, value in table(bench).items() if value} == set(NODES))

    bad = [b"", b"\xff", b"[]", b'{"type": "sample.v9"}', codec.encode(sample("another"))]
    for value in bad:
        producer.send(RESOURCES, value, key="node0")
    send(bench, sample("node0", interval=0.01))

    until(lambda: by_node(series(processor), "rota_node_reading_stale")["node0"] == 1)
    shown = series(processor)
    assert total(shown, "rota_telemetry_rejected_records_total") == len(bad)
    assert by_node(shown, "rota_node_used_cpus").keys() == set(NODES[1:])
