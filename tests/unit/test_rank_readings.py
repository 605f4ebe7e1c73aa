"""Readings of real process trees, of Docker's documents, and of the host."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from types import SimpleNamespace as Entry

import psutil
import pytest

from rota.agents.host import inventory
from rota.agents.samplers import statistics
from rota.agents.samplers.container import ContainerMeter
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Sampler
from rota.schemas.base import codec
from rota.schemas.messages.parts import MAX_RECORD_BYTES
from rota.schemas.messages.reports import Usage
from tests.support.files import write
from tests.support.waiting import until

MB = 1 << 20

FORKS = """
import os, time
block = bytearray(b"x") * (200 << 20)
for number in range(9):
    if os.fork() == 0:
        while True:
            time.sleep(300 * bool(number))
            while not number: pass
print(flush=True)
time.sleep(300)
"""
BURN = "import time\nwhile time.process_time() < 0.3: pass"


@pytest.fixture
def sampler(tmp_path):
    return Sampler("node", 2.0, Gpus(0), tmp_path)


@pytest.fixture
def run(sampler, tmp_path):
    processes = []

    def start(*command):
        process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        processes.append(process)
        watch = sampler.watch("1/a", 1, 0, [], 1000, tmp_path / "metrics")
        watch.pids = [process.pid]
        return watch, process

    yield start
    for process in processes:
        with process:
            os.killpg(process.pid, signal.SIGKILL)


def rank(sampler):
    return sampler.sample("timeline", 0).ranks[0]


def test_forks_share_their_memory_and_one_busy_child_is_one_core(sampler, run):
    watch, process = run(sys.executable, "-c", FORKS)
    process.stdout.readline()
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]

    watch.pids = [member.pid for member in family]

    def clocks():
        return time.monotonic(), sum(sum(member.cpu_times()[:2]) for member in family)

    # On a busy machine the child gets less than a core, so the reading is compared with the kernel's count.
    early = clocks()
    rank(sampler)
    began = clocks()
    until(lambda: clocks()[1] - began[1] > 0.5)
    ended = clocks()
    reading = rank(sampler)
    late = clocks()
    least, most = (ended[1] - began[1]) / (late[0] - early[0]), (late[1] - early[1]) / (ended[0] - began[0])
    assert least - 0.01 <= reading.cpu_cores <= min(most + 0.01, 1.1)
    assert 200 * MB < reading.memory_bytes < 230 * MB
    assert 200 * MB < sampler.finish(watch)[0].peak_memory_bytes < 230 * MB


def test_children_that_have_ended_are_counted_once(sampler, run):
    script = 'for _ in 1 2 3; do "$0" -c "$1"; done; echo; read -r _'
    watch, process = run("sh", "-c", script, sys.executable, BURN)
    os.set_blocking(process.stdout.fileno(), False)

    def read():
        watch.pids = [process.pid, *(child.pid for child in psutil.Process(process.pid).children())]
        return rank(sampler)

    until(lambda: read() and process.stdout.read())
    read()
    counted = sum(psutil.Process(process.pid).cpu_times()[:4])
    assert counted > 0.85
    assert sampler.finish(watch)[0].cpu_seconds == pytest.approx(counted, abs=0.05)


def test_a_rank_that_no_sample_met_has_only_what_the_kernel_counted(sampler, tmp_path):
    def short_rank():
        return sampler.watch("1/a", 1, 0, [], 1000, tmp_path / "metrics")

    assert sampler.finish(short_rank()) == (Usage(), {})
    assert sampler.finish(short_rank(), 0.001, 4096) == (Usage(0.001, None, 4096), {})
    assert sampler.sample("timeline", 0).ranks == []


def document(used_s, system_s, memory, **cpu):
    usage = {"total_usage": int(used_s * 1e9), **cpu.pop("usage", {})}
    return {
        "cpu_stats": {"cpu_usage": usage, "system_cpu_usage": int(system_s * 1e9), **cpu},
        "memory_stats": memory,
    }


@pytest.mark.parametrize(
    ("cpu", "memory", "in_use"),
    [
        ({"online_cpus": 8}, {"usage": 900, "stats": {"inactive_file": 100}}, 800),
        (
            {"usage": {"percpu_usage": [0] * 8}},
            {"usage": 900, "stats": {"total_inactive_file": 300, "inactive_file": 1, "cache": 500}},
            600,
        ),
        ({"online_cpus": 8}, {"usage": 900}, 900),
        ({"online_cpus": 8}, {"usage": 900, "stats": {"inactive_file": 901}}, 900),
    ],
    ids=["cgroup v2", "cgroup v1", "zeros left out", "cache above usage"],
)
def test_docker_statistics(cpu, memory, in_use):
    meter = ContainerMeter()
    assert meter.read("first", document(10, 1000, memory, **cpu)) == (None, in_use)
    assert meter.read("first", document(13, 1016, memory, **cpu)) == (1.5, in_use)
    assert meter.read("first", {"cpu_stats": {"cpu_usage": {"total_usage": 0}}, "memory_stats": {}}) == (
        None,
        None,
    )
    assert meter.read("second", document(1, 1032, memory, **cpu)) == (None, in_use)
    assert meter.cpu_seconds == 14


def test_a_container_under_cgroup_v2_is_read_from_its_files(sampler, tmp_path, monkeypatch):
    files = {
        "memory.current": "900\n",
        "memory.stat": "anon 5\ninactive_file 100\n",
        "cpu.stat": "usage_usec 2500000",
    }
    write(tmp_path / "system.slice" / "docker-abc.scope", files)
    monkeypatch.setattr(statistics, "CGROUPS", tmp_path)
    watch = sampler.watch("1/a", 1, 0, [], 1000, tmp_path / "metrics")
    watch.container = "abc"
    rank(sampler)
    assert sampler.finish(watch)[0] == Usage(2.5, None, 800)


def test_a_daemon_that_hangs_or_fails_gives_nulls_and_is_not_asked_again_meanwhile(
    sampler, tmp_path, monkeypatch
):
    class Daemon:
        asked = 0
        answer = threading.Event()

        def stats(self, container, **_):
            self.asked += 1
            self.answer.wait()
            raise ConnectionError

    monkeypatch.setattr(statistics, "DOCKER_TIMEOUT_SECONDS", 0.01)
    sampler.docker = daemon = Daemon()
    sampler.watch("1/a", 1, 0, [], 1000, tmp_path / "metrics").container = "c" * 64
    until(lambda: rank(sampler) and daemon.asked)
    assert (rank(sampler).memory_bytes, daemon.asked) == (None, 1)
    daemon.answer.set()
    until(lambda: rank(sampler).cpu_cores is None and daemon.asked > 1)


def test_host_rates_are_null_until_there_are_two_readings(sampler):
    first = sampler.sample("timeline", 7)
    assert (first.host.cpu_cores, first.host.network_in_bytes_per_second, first.backlog_bytes) == (
        None,
        None,
        7,
    )
    assert 0 < first.host.memory_bytes < first.host.memory_total_bytes == psutil.virtual_memory().total
    assert 0 < first.host.disk_bytes <= first.host.disk_total_bytes
    until(lambda: sampler.sample("timeline", 0).host.cpu_cores is not None, interval=0.1)


def test_a_sample_fits_a_record_and_keeps_each_last_point_whatever_jobs_report(sampler, tmp_path):
    path = tmp_path / "metrics"
    path.write_text("".join(f'{{"{"x" * 100}": {step}, "step": {step}}}\n' for step in range(1000)))
    for number in range(20):
        sampler.watch(f"1/a.{number}", 1, 0, [], 1000, path)
    sample = sampler.sample("timeline", 0)
    assert len(codec.encode(sample)) <= MAX_RECORD_BYTES
    assert [each.points[-1].step for each in sample.ranks] == [999] * 20


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pod/agent",
            {"pod/cpu.max": "50000 100000", "pod/memory.max": MB, "pod/agent/memory.max": "max"},
        ),
        (
            "2:cpu,cpuacct:/box\n1:memory:/box",
            {
                "cpu/cpu.cfs_quota_us": 50000,
                "cpu/cpu.cfs_period_us": 100000,
                "cpu/box/cpu.cfs_quota_us": -1,
                "cpu/box/cpu.cfs_period_us": 100000,
                "memory/box/memory.limit_in_bytes": MB,
            },
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_an_agent_in_a_container_offers_only_its_limits(tmp_path, monkeypatch, own, files):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(str(text))
    monkeypatch.setattr(inventory, "CGROUPS", tmp_path)
    monkeypatch.setattr(inventory, "OWN_CGROUPS", tmp_path / "own")
    assert (inventory.usable_cpu_millis(), inventory.usable_memory_bytes()) == (500, MB)


def test_the_address_is_that_of_the_default_route_or_a_real_interface(tmp_path, monkeypatch):
    def with_interfaces(**addresses):
        entries = {
            name: [Entry(family=socket.AF_INET, address=address)] for name, address in addresses.items()
        }
        monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
        monkeypatch.setattr(psutil, "net_if_stats", lambda: dict.fromkeys(addresses, Entry(isup=True)))
        return inventory.own_address()

    monkeypatch.setattr(inventory, "ROUTES", tmp_path / "route")
    (tmp_path / "route").write_text(
        "heading\neth0 0000000A 0 1 0 0 0 000000FF\neth1 00000000 1 3 0 0 100 00000000\n"
    )
    assert with_interfaces(lo="127.0.0.1", eth0="10.0.0.5", eth1="192.168.1.5") == "192.168.1.5"
    assert (
        with_interfaces(lo="127.0.0.1", docker0="172.17.0.1", usb0="169.254.3.1", ib0="10.0.0.5")
        == "10.0.0.5"
    )
    assert with_interfaces(lo="127.0.0.1", docker0="172.17.0.1") == "127.0.0.1"
