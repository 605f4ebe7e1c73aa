"""What a gateway finds wrong, from the leader's ticks, the nodes' readings and its own certificate."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import SimpleNamespace

import httpx
import pytest

from rota.api.health import certificates, disks, roles
from rota.local.access import certificates as issuing
from rota.local.home import Home, RunRecord
from rota.schemas.base import codec
from rota.schemas.messages.reports import Tick
from rota.schemas.messages.samples import HostReading, Latest, Sample
from rota.streams.health import Health
from rota.streams.kafka.topics import REPORTS
from rota.streams.leadership.dispatch import Dispatcher
from tests.support.gateway import Gateway
from tests.support.waiting import until

DAY = 86_400


def problems_while_ticking(journal, gateway, wanted, epoch=0, **figures):
    numbers = itertools.count(1)

    def tick_and_get_problems():
        journal.producer.send(REPORTS, codec.encode(Tick(epoch, next(numbers), **figures)))
        return gateway.get("/v1/status")["problems"]

    until(
        lambda: [problem["kind"] for problem in tick_and_get_problems()] == wanted,
        interval=0.2,
        message=tick_and_get_problems,
    )
    return " ".join(problem["message"] for problem in tick_and_get_problems())


@pytest.mark.parametrize(
    ("figures", "said"),
    [
        ({"backlog_seconds": 40}, "The scheduler is 40s behind"),
        ({"unexported": 200_000}, "The public events are 200,000 facts behind"),
        ({"position": 10**6}, "This gateway is 999,"),
    ],
)
def test_each_kind_of_lag_comes_and_goes(journal, gateway, figures, said):
    problems_while_ticking(journal, gateway, [])
    assert said in problems_while_ticking(journal, gateway, ["lag"], **figures)


def test_a_command_that_a_shutdown_cuts_off_gets_an_answer_that_clients_retry(journal, tmp_path):
    with Gateway(journal.kafka, tmp_path).start() as stopping, ThreadPoolExecutor() as pool:
        answer = pool.submit(stopping.request, "POST", "/v1/nodes/n1/drain")
        until(lambda: "rota_gateway_commands_waiting 1" in stopping.http.get("/metrics").text)
        assert stopping.stop() == 0
        assert (answer.result().status_code, "stopped" in answer.result().text) == (504, True)
        assert "Traceback" not in stopping.log()


def test_the_ticks_of_a_deposed_leader_do_not_count_and_a_command_is_told_why_it_waited(journal, gateway):
    problems_while_ticking(journal, gateway, [])
    journal.claim()
    answer = gateway.request("POST", "/v1/nodes/n1/drain")
    assert answer.status_code == 504
    assert "No scheduler is running" in answer.text and "Idempotency" not in answer.text
    for _ in range(10):
        problems_while_ticking(journal, gateway, ["no_leader"], epoch=0)
        assert gateway.get("/v1/status")["leader"] is None
    problems_while_ticking(journal, gateway, [], epoch=10**6)
    assert gateway.get("/v1/status")["leader"] == "test"


def test_a_certificate_near_its_expiry_is_a_problem(journal, tmp_path, monkeypatch):
    lasting = issuing.issue(tmp_path / "lasting", ["127.0.0.1"]).bundle
    expires_at = certificates.first_expiry(lasting)
    assert not list(certificates.certificate_problems(lasting, expires_at, expires_at - 31 * DAY))
    assert (
        "expired on" in next(certificates.certificate_problems(lasting, expires_at, expires_at + 1)).message
    )

    monkeypatch.setattr(issuing, "SERVER_LIFETIME", timedelta(days=10))
    bundle = issuing.issue(tmp_path / "brief", ["127.0.0.1"]).bundle
    env = {"ROTA_TLS_CERTIFICATE": str(bundle), "ROTA_TLS_KEY": str(bundle)}
    with Gateway(journal.kafka, tmp_path, env) as secured:
        secured.http.close()
        secured.http = httpx.Client(
            base_url=secured.url.replace("http", "https"), verify=False, trust_env=False
        )
        found = {each["kind"]: each["message"] for each in secured.start().get("/v1/status")["problems"]}
        assert f"The certificate in {bundle} expires on" in found["certificate"]
        assert 'rota_problems{kind="certificate"} 1.0' in secured.http.get("/metrics").text


def test_a_nodes_disk_counts_only_while_it_is_full_and_its_reading_fresh():
    def reading(free_gib, total_gib, age_s=0):
        host = HostReading(disk_bytes=int((total_gib - free_gib) * 2**30), disk_total_bytes=total_gib << 30)
        return Latest(1000 - age_s, Sample("", "", 0, 2, host))

    latest = {
        "full": reading(0.5, 100),
        "large": reading(20, 1000),
        "small": reading(0.5, 2),
        "away": reading(0, 9, 60),
    }
    assert [each.message.split()[4] for each in disks.node_problems(latest, 1000)] == ["full"]


@pytest.mark.parametrize(
    ("alive", "restart_ages", "kinds"),
    [
        (True, [5, 1], []),
        (True, [20, 10, 1], ["role_restarting"]),
        (True, [60, 50, 40], []),
        (True, [5000, 4000, 1], []),
        (False, [], ["role_down"]),
    ],
)
def test_a_supervised_process_that_is_down_or_keeps_restarting(tmp_path, alive, restart_ages, kinds):
    pids, restarts = {"agent": os.getpid() if alive else 2**30}, [time.time() - age for age in restart_ages]
    Home(tmp_path).save_run(RunRecord("id", "", {}, {}, True, processes=pids, restarts={"agent": restarts}))
    assert [each.kind for each in roles.role_problems(tmp_path, "id")] == kinds
    assert not list(roles.role_problems(tmp_path, "another run"))


def test_a_tick_says_how_many_ticks_of_this_term_have_not_come_back():
    sent = []

    def send(topic, value, headers, on_delivery):
        sent.append(codec.decode(value, Tick))
        on_delivery(0)

    dispatcher = Dispatcher(SimpleNamespace(send=send), Health(), "key")
    for epoch, handled in ((1, 0), (1, 1), (1, 1), (1, 1), (1, 3), (2, 3)):
        dispatcher.last_handled_tick = handled
        dispatcher.tick(epoch)
    assert [tick.backlog_seconds for tick in sent] == [0, 0, 1, 2, 1, 0]
