"""The real pynvml, against a fake NVML library."""

import ctypes
import os
import subprocess
import sys
import time

import psutil
import pytest

from rota.agents.samplers import gpu
from rota.agents.samplers.attribution import OutsideLimits
from rota.agents.samplers.gpu import Gpus
from rota.agents.samplers.sampler import Sampler
from rota.schemas.messages.samples import GpuProcess, GpuReading, RankGpuReading
from tests.support.nvml import GIB, LOST, NO_PERMISSION, NOT_SUPPORTED, UNKNOWN, Cards, build_library
from tests.support.waiting import until

MODELS = ["Tesla T4", "NVIDIA A100-SXM4-40GB", "Tesla T4", "NVIDIA H100"]
UNSEEN_PID = 2**22 + 5
"""Above any pid of this machine, as one of another namespace may be."""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """Build and load the fake NVML library, so that pynvml finds it by name."""
    return ctypes.CDLL(build_library(tmp_path_factory.mktemp("nvml")))


@pytest.fixture
def cards(library, tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("FAKE_NVML", str(tmp_path / "cards"))
    return Cards(tmp_path / "cards", MODELS)


@pytest.fixture
def sampler(cards, tmp_path):
    return Sampler("node", 2.0, Gpus(), tmp_path)


@pytest.fixture
def run(sampler, tmp_path):
    """Starts a rank on some GPUs, and gives its watch and its pid."""
    processes = []

    def start(job, gpus, millis=1000):
        processes.append(subprocess.Popen(["sleep", "300"]))
        watch = sampler.watch(job, 1, 0, gpus, millis, tmp_path / "metrics")
        watch.pids = [processes[-1].pid]
        return watch, processes[-1].pid

    yield start
    for process in processes:
        process.kill()
        process.wait()


def take(sampler, times=1):
    return [sampler.sample("timeline", 0) for _ in range(times)][-1]


def health(sampler):
    take(sampler)
    return [device.healthy for device in sampler.offered()]


def taken(sampler, times=2):
    take(sampler, times)
    return [device.index for device in sampler.offered() if device.taken]


def test_mixed_cards_keep_bus_order_and_are_known_by_uuid(cards, sampler):
    cards.set(1, utilization="75 20", memory=f"{GIB} {40 * GIB}", serial="0324")
    offered = [(device.index, device.uuid, device.model, device.memory_bytes) for device in sampler.offered()]
    assert offered == [(index, cards.uuid(index), model, 40 * GIB) for index, model in enumerate(MODELS)]
    assert take(sampler).gpus[1] == GpuReading(
        1, cards.uuid(1), MODELS[1], True, 0.75, GIB, 40 * GIB, 0.2, 35, 55.5, 400.0, 1, "00000000:02:00.0"
    )


@pytest.mark.parametrize(
    ("visible", "indices"),
    [
        ("2,0", [0, 2]),
        (" 3 , 1", [1, 3]),
        (Cards.uuid(1), [1]),
        ("GPU-33", [3]),
        ("GPU-", []),
        ("", []),
        ("-1", []),
        ("0,2,-1,1", [0, 2]),
        ("1,9,0", [1]),
        ("NoDevFiles", []),
    ],
)
def test_only_the_devices_in_cuda_visible_devices_are_offered(cards, monkeypatch, visible, indices):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    gpus = Gpus()
    assert [device.index for device in gpus.offered()] == indices
    assert [sample.reading.index for sample in gpus.sample()] == indices


def test_declared_devices_replace_detected_ones_and_have_no_readings(cards, tmp_path):
    sampler = Sampler("node", 2.0, Gpus(2, "L4"), tmp_path)
    watch = sampler.watch("1/a", 1, 0, [1], 1000, tmp_path / "metrics")
    sample = take(sampler, 2)
    assert [(device.index, device.model) for device in sampler.offered()] == [(0, "L4"), (1, "L4")]
    assert (sample.gpus, sample.ranks[0].gpus) == ([], [RankGpuReading(1)])
    assert sampler.finish(watch)[0].gpu_seconds is None
    assert Gpus(0).offered() == []


@pytest.mark.parametrize("refusal", [NOT_SUPPORTED, NO_PERMISSION])
@pytest.mark.parametrize(
    ("field", "reading"),
    [("memory", "memory_bytes"), ("utilization", "utilization"), ("power", "power_watts")],
)
def test_a_refused_field_is_null_and_the_gpu_stays(cards, sampler, refusal, field, reading):
    cards.set(0, **{field: refusal})
    device = take(sampler).gpus[0]
    assert getattr(device, reading) is None
    assert (device.healthy, device.temperature_celsius) == (True, 35)


@pytest.mark.parametrize("fault", [LOST, UNKNOWN])
def test_a_card_that_falls_off_the_bus_is_unhealthy_until_it_is_back(cards, tmp_path, fault):
    gpus = Gpus()
    sampler = Sampler("node", 2.0, gpus, tmp_path)
    assert gpus.cuda_names([0, 3]) == ["0", "3"]
    cards.set(2, fault=fault)
    assert health(sampler) == [True, True, False, True]
    assert sampler.offered()[2].uuid == cards.uuid(2)
    assert gpus.cuda_names([3]) == [cards.uuid(3)]
    cards.set(2, fault="")
    assert health(sampler) == [True] * 4


def test_a_card_that_is_lost_at_the_start_keeps_its_place(cards, tmp_path):
    cards.set(0, fault=LOST)
    assert health(Sampler("node", 2.0, Gpus(), tmp_path)) == [False, True, True, True]


def test_a_card_that_hangs_is_unhealthy_and_holds_up_no_other(cards, sampler, monkeypatch):
    monkeypatch.setattr(gpu, "HUNG_SECONDS", 0.5)
    cards.set(1, fault="hang")
    cards.set(3, utilization=90)
    until(lambda: health(sampler) == [True, False, True, True])
    assert [device.utilization for device in take(sampler).gpus] == [0, None, 0, 0.9]
    cards.set(1, fault="")
    until(lambda: all(health(sampler)))


def test_a_driver_that_hangs_at_the_start_is_offered_when_it_answers(cards, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "START_TIMEOUT_SECONDS", 0.1)
    cards.set(None, fault="hang")
    sampler = Sampler("node", 2.0, Gpus(), tmp_path)
    assert health(sampler) == []
    cards.set(None, fault="")
    until(lambda: health(sampler) == [True] * 4)


def test_ranks_that_share_a_device_each_get_their_own_part(cards, sampler, run):
    (_, one), (_, two), _ = run("1/a", [0], 250), run("1/b", [0], 250), run("1/c", [0], 250)
    cards.set(
        0, utilization=80, memory=f"{3 * GIB} {40 * GIB}", processes=f"{one} {GIB} 50\n{two} {2 * GIB} 30"
    )
    sample = take(sampler)
    assert [process.job for process in sample.gpus[0].processes] == ["1/a", "1/b"]
    parts = [(rank.gpus[0].utilization, rank.gpus[0].memory_bytes) for rank in sample.ranks]
    assert parts == [(0.5, GIB), (0.3, 2 * GIB), (0, 0)]
    assert taken(sampler) == []


def test_an_unknown_pid_or_a_missing_figure_is_put_down_to_nobody(cards, sampler, run):
    run("1/a", [0], 500)
    _, pid = run("1/b", [1])
    cards.set(0, utilization=60, processes=f"{UNSEEN_PID} {GIB} 60")
    cards.set(1, utilization=40, processes=f"{pid} -1 40")
    sample = take(sampler)
    assert sample.gpus[0].processes == [GpuProcess(UNSEEN_PID, GIB, None)]
    assert sample.gpus[1].processes == [GpuProcess(pid, None, "1/b")]
    assert [(rank.gpus[0].utilization, rank.gpus[0].memory_bytes) for rank in sample.ranks] == [
        (None, None),
        (0.4, None),
    ]


def test_a_gpu_in_use_outside_rota_is_taken_until_it_is_free(cards, sampler):
    cards.set(0, processes=f"{os.getpid()} {GIB} 99")
    cards.set(1, memory=f"{30 * GIB} {40 * GIB}")  # from inside a container, the driver lists no process
    cards.set(2, memory=f"{2 * GIB} {40 * GIB}", graphics=f"{UNSEEN_PID} {2 * GIB} 1")  # only a desktop
    assert taken(sampler, times=1) == [0, 1]
    cards.set(0, processes="")
    assert taken(sampler, times=1) == [1]


def test_a_foreign_process_on_an_allocated_gpu_is_not_attributed_to_its_job(cards, sampler, run):
    _, pid = run("1/a", [0])
    cards.set(0, utilization=100, processes=f"{pid} {GIB} 10\n{os.getpid()} {GIB} 90")
    assert take(sampler).ranks[0].gpus[0].utilization == 0.1
    assert taken(sampler) == [0]


def test_a_rank_that_has_just_ended_does_not_make_its_gpu_taken(cards, sampler, run):
    watch, pid = run("1/a", [0])
    cards.set(0, processes=f"{pid} {GIB} 10")
    take(sampler)
    sampler.finish(watch)
    assert taken(sampler, times=1) == []


def test_gpu_seconds_are_time_weighted_by_load_and_outlast_a_restart(cards, sampler, run, tmp_path):
    cards.set(0, utilization=50)
    cards.set(1, utilization=25)
    before_start = time.monotonic()
    run("1/a", [0, 1])
    take(sampler)
    after_first = time.monotonic()
    until(lambda: take(sampler) and time.monotonic() - after_first > 0.2)
    before_last = time.monotonic()
    take(sampler)
    again = Sampler("node", 2.0, Gpus(), tmp_path)
    usage, _ = again.finish(again.watch("1/a", 1, 0, [0, 1], 1000, tmp_path / "metrics", adopted=True))
    assert before_last - after_first <= usage.gpu_seconds / 0.75 <= time.monotonic() - before_start


MIB = 1 << 20


@pytest.mark.parametrize(
    "fields",
    [
        {"processes": f"{os.getpid()} {6 * MIB} 0", "memory": f"{400 * MIB} {8 * GIB}", "graphics": "7 1 1"},
        {"processes": f"{os.getpid()} {6 * MIB} 60", "utilization": 60, "graphics": "7 1 1"},
        {"processes": f"{os.getpid()} {28 * MIB} 0", "memory": f"{31 * MIB} {40 * GIB}"},
        {"memory": f"{2800 * MIB} {8 * GIB}", "utilization": 7},
    ],
    ids=["a desktop", "a desktop that plays a video", "an MPS server", "WSL"],
)
def test_a_workstations_gpu_is_usable(cards, sampler, fields):
    cards.set(0, **fields)
    assert taken(sampler, times=3) == []


def test_a_gpu_is_taken_by_memory_or_by_load_and_the_process_is_named(cards, tmp_path):
    cards.set(0, processes=f"{os.getpid()} {3 * GIB} 0\n1 {6 * MIB} 0")
    cards.set(1, processes=f"{UNSEEN_PID} {600 * MIB} 80", utilization=80)
    cards.set(2, memory=f"{3 * GIB} {40 * GIB}", utilization=80)
    cards.set(3, processes=f"{os.getpid()} {600 * MIB} 0")
    sampler, lenient = (
        Sampler("node", 2.0, Gpus(), tmp_path, outside=each) for each in (None, OutsideLimits(4 * GIB, 0.9))
    )
    assert (taken(sampler), taken(lenient)) == ([0, 1, 2], [])
    own = psutil.Process()
    assert [device.taken_by for device in sampler.offered()] == [
        f"{own.name()}, pid {own.pid}, of the account {own.username()}",
        f"pid {UNSEEN_PID}",
        "a process that the driver does not list, which keeps it busy",
        "",
    ]


def test_an_mps_server_does_not_hide_the_load_of_the_job_that_uses_it(cards, sampler, run):
    run("1/a", [0])
    cards.set(0, utilization=90, processes=f"{os.getpid()} {28 * MIB} 90")
    assert (taken(sampler), take(sampler).ranks[0].gpus[0].utilization) == ([], 0.9)


def test_each_mig_slice_is_a_gpu_and_its_card_is_not(cards, sampler):
    cards.slice(1, "3g.20gb", "1g.5gb")
    cards.set(201, memory=f"{GIB // 2} {5 * GIB}")
    readings = {each.index: each for each in take(sampler).gpus}
    assert [(device.index, device.model) for device in sampler.offered() if device.healthy] == [
        (0, MODELS[0]),
        (200, "3g.20gb"),
        (201, "1g.5gb"),
        (2, MODELS[2]),
        (3, MODELS[3]),
    ]
    assert (readings[201].memory_bytes, readings[201].utilization) == (GIB // 2, None)
    assert sampler.gpus.cuda_names([201, 2]) == ["MIG-201aa00", cards.uuid(2)]
    cards.set(1, mig=0)
    assert health(sampler) == [True] * 4 and sampler.gpus.cuda_names([2]) == ["2"]


@pytest.mark.parametrize(("visible", "indices"), [("1", [200, 201]), ("MIG-201aa00,0", [0, 201]), ("3", [])])
def test_cuda_visible_devices_selects_slices_by_their_card_or_their_uuid(
    cards, monkeypatch, visible, indices
):
    cards.slice(1, "3g.20gb", "1g.5gb")
    cards.slice(3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [device.index for device in Gpus().offered()] == indices


def faults(sampler):
    take(sampler)
    return {device.index: device.fault for device in sampler.offered() if not device.healthy}


def test_a_hardware_xid_or_an_ecc_error_marks_one_gpu_and_an_applications_xid_none(cards, sampler):
    for xid in (13, 31, 43, 45, 68, 109):
        cards.raise_xid(0, xid)
    assert faults(sampler) == {}
    cards.raise_xid(1, 48)
    cards.set(2, ecc=1)
    assert faults(sampler) == faults(sampler) == {1: "Xid 48", 2: "uncorrectable ECC error"}
    cards.set(2, ecc=0)
    assert faults(sampler) == {1: "Xid 48"}


def test_an_xid_marks_only_its_slice_unless_it_is_the_whole_cards(cards, sampler):
    cards.slice(1, "3g.20gb", "1g.5gb")
    cards.raise_xid(1, 94, instance=1)
    assert faults(sampler) == {201: "Xid 94"}
    cards.raise_xid(1, 79)
    assert faults(sampler) == {200: "Xid 79", 201: "Xid 94"}


def test_a_driver_that_comes_late_or_is_reloaded_needs_no_restart(cards, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu, "INITIALISE_AGAIN_SECONDS", 0)
    cards.set(None, fault="!9", load=1)
    sampler = Sampler("node", 2.0, Gpus(), tmp_path)
    assert health(sampler) == []
    cards.set(None, fault="")
    assert health(sampler) == [True] * 4
    cards.raise_xid(0, 79)
    assert faults(sampler) == {0: "Xid 79"}
    cards.set(None, fault="!9", load=2)
    take(sampler)
    assert faults(sampler) == dict.fromkeys(range(4), "its driver has gone")
    assert [device.uuid for device in sampler.offered()] == list(map(cards.uuid, range(4)))
    cards.set(None, fault="")
    assert faults(sampler) == {}


UPGRADE = """
import os, sys
from rota.agents.samplers import gpu
gpu.INITIALISE_AGAIN_SECONDS = 0
gpus = gpu.Gpus()
assert gpus.offered()[0].healthy
os.replace(sys.argv[1], sys.argv[2])
for name in ("build", "load"):
    with open(f"{os.environ['FAKE_NVML']}/{name}", "w") as file:
        file.write("1")
print(*(gpus.sample()[0].reading.healthy for _ in range(3)))
"""


def test_after_an_upgrade_of_the_driver_its_new_library_is_loaded(cards, tmp_path):
    old, new = build_library(tmp_path), build_library(cards.folder, build=1)
    env = os.environ | cards.environment(old)
    assert (
        subprocess.check_output([sys.executable, "-c", UPGRADE, new, old], env=env) == b"False False True\n"
    )


def test_pairs_are_scored_by_nvlink_and_then_by_pcie(cards):
    assert Gpus().links() == ()
    cards.link(0, 2, count=2)
    cards.set(1, ancestor3=10)
    scores = {(one, other): score for one, other, score in Gpus().links()}
    assert scores == dict.fromkeys([(0, 1), (0, 3), (1, 2), (2, 3)], 10) | {(0, 2): 210, (1, 3): 50}
    for card in (1, 3):
        cards.set(card, nvlink0="00000000:C0:00.0")  # an NVSwitch
    assert (1, 3, 150) in Gpus().links()
