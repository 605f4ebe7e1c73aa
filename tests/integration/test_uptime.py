"""A standby takes over whatever time has brought: long idleness, moved partitions, a broker that hangs."""

import contextlib
import signal

import psutil
import pytest
from confluent_kafka import KafkaError

from rota.schemas.journal import facts
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaUnreachable
from rota.streams.kafka.topics import REPORTS
from tests.support.brokers import Brokers
from tests.support.processors import Bench
from tests.support.telemetry import scrape, total
from tests.support.waiting import until

# Faust's default of 1,000 s becomes 2 s. What Rota sets itself is shortened in the same proportion.
SHORT_POLL_LIMIT = """
from rota.streams.apps import adapter
make = adapter.App
name = "broker_max_poll_interval"
adapter.App = lambda *names, **settings: make(*names, **settings | {name: settings.get(name, 1000) / 500})
"""
NO_PERIODIC_METADATA = """
from rota.streams.apps import adapter
adapter.METADATA_MAX_AGE_MS = 3_600_000
"""
FIRST_SEEK_HANGS = """
import asyncio
from aiokafka import AIOKafkaConsumer
seek = AIOKafkaConsumer.seek_to_end
async def hang_once(self):
    AIOKafkaConsumer.seek_to_end = seek
    await asyncio.Event().wait()
AIOKafkaConsumer.seek_to_end = hang_once
"""


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    settings = {"auto.leader.rebalance.enable": "false"}
    with Brokers(tmp_path_factory.mktemp("brokers"), ("127.0.0.1",) * 3, overrides=settings) as three:
        yield three


@pytest.fixture
def bench(brokers, tmp_path):
    with Bench(brokers.fresh(), tmp_path) as bench:
        yield bench


def leader_and_standby(bench, patch):
    leader = bench.processor(patch).wait_until_leading()
    standby = bench.processor(patch).wait_until_ready()
    leader.wait_until_leading()
    until(lambda: telemetry_partitions(standby) == 1)
    return leader, standby


def telemetry_partitions(processor):
    url = f"http://127.0.0.1:{processor.settings.metrics_port}/metrics"
    return total(scrape(url), "rota_telemetry_partitions")


def assert_takes_over(bench, standby):
    """Check that the standby leads. Nothing restarts a processor here, so it is still the same process."""
    standby.wait_until_leading()
    bench.commander.submit()
    assert len(bench.commander.of(facts.ExperimentSubmitted)) == 1
    until(lambda: telemetry_partitions(standby) == bench.kafka.partitions)


def test_a_standby_that_has_nothing_to_poll_stays_in_the_group(bench):
    leader, standby = leader_and_standby(bench, SHORT_POLL_LIMIT)
    admin, claims = Admin(bench.kafka), leader.metric("claims_total")
    ticks = admin.end_offsets(REPORTS)[0]
    until(lambda: admin.end_offsets(REPORTS)[0] > ticks + 6, interval=0.5)  # three times the poll limit

    assert standby.get("/readyz")
    assert leader.metric("claims_total") == claims
    leader.stop()
    assert_takes_over(bench, standby)


def test_a_standby_takes_over_after_the_partitions_have_moved_to_other_brokers(brokers, tmp_path):
    kafka = brokers.fresh()
    brokers.displace_leader(kafka, REPORTS)
    with Bench(kafka, tmp_path) as bench:
        leader, standby = leader_and_standby(bench, NO_PERIODIC_METADATA)
        brokers.restore_leader(kafka, REPORTS)
        leader.kill()
        assert_takes_over(bench, standby)


def test_a_takeover_whose_first_request_is_never_answered_tries_again(bench):
    assert_takes_over(bench, bench.processor(FIRST_SEEK_HANGS, failover_seconds=3))


def test_a_login_that_failed_long_ago_is_not_blamed_for_a_slow_broker(brokers):
    admin = Admin(brokers.settings(), timeout_s=1)
    until(admin.metadata)
    admin._errors.append(KafkaError(KafkaError._AUTHENTICATION))  # as when a broker dies during a login
    with contextlib.ExitStack() as paused:
        for process in brokers.processes.values():
            process.send_signal(signal.SIGSTOP)
            paused.callback(process.send_signal, signal.SIGCONT)
            until(lambda pid=process.pid: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        with pytest.raises(KafkaUnreachable):
            admin.metadata()
