"""What a node measures, drops and keeps in its folders, and when it counts as short of disk."""

import os
import subprocess
import threading
import time
from types import SimpleNamespace

import pytest

from rota.agents.files.disk import allocations
from rota.agents.files.disk.allocations import Departure, record_departure
from rota.agents.files.disk.collection import Collection
from rota.agents.files.disk.expiry import remove_outputs
from rota.agents.files.disk.layout import Layout
from rota.agents.files.disk.space import shortage
from rota.agents.files.disk.usage import measure
from rota.agents.files.folders import Record, Source
from rota.agents.files.leases import Leases, experiment_lease
from rota.agents.files.outputs import Outputs
from rota.agents.files.trees import Sizes, fingerprint
from rota.agents.files.workspace import Workspaces
from rota.agents.state.directory import StateFolder
from rota.agents.state.store import RankState
from rota.api.readers.node_disks import _count_shared_once
from rota.config.agent import AgentSettings
from rota.schemas.messages.file_operations import RemoveOutputs
from tests.support.disks import small_disk
from tests.support.files import write

KB, MB, DAY = 1024, 1 << 20, 86_400
SUBMITTED_AT = 1_700_000_000.123456
DATA = "x" * (100 * KB)


def layout_of(folder, name="n", **keys):
    settings = AgentSettings(name=name, state_dir=folder, **keys)
    (state := StateFolder(settings))._make()
    store = SimpleNamespace(starts={}, rank_states={})
    return Layout(settings, state, store, Workspaces(state.path, None, name), Outputs(settings))


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setenv("ROTA_HOME", str(tmp_path))
    return layout_of(tmp_path / "agent")


def start_rank(node, job, **variables):
    rank_id = len(node.state_store.starts) + 1
    node.state_store.starts[rank_id] = SimpleNamespace(job=job)
    state = node.state_store.rank_states[rank_id] = RankState("running", variables=variables)
    return state


def experiment(node, number):
    folder = node.outputs.folder(number, None, SUBMITTED_AT)
    folder.register(node.settings.node_name)
    folder.claim_path()
    return folder


def copy_of(job):
    write(job.path, {"data": DATA})
    job.write(Record([Source(1, "other")]))
    return job.path


def code(node, number):
    folder = write(node.folder.path / "code" / f"{number}-abc", {"train.py": DATA})
    folder.with_suffix(".unpacked").write_bytes(fingerprint(folder, node.folder.path / "sync"))
    return folder


def environment(node, name, user="ada", days=0):
    folder = write(node.environments / "0" / name, {"venv/lib.py": DATA})
    folder.with_suffix(".ready").write_text(f"user {user}")
    os.utime(folder.with_suffix(".ready"), (0, time.time() - days * DAY - 1))
    return folder


def collect(node, older_than_s=0, **options):
    dropped = Collection(node, older_than_s, **options).run()
    assert not dropped.errors
    return dropped


def hundreds(size):
    return size // (100 * KB)


def test_each_file_is_counted_once_and_under_its_owner(node):
    folder = experiment(node, 7)
    write(folder.path, {"train/model": DATA * 2})
    os.link(folder.path / "train/model", folder.path / "train/best")
    (folder.path / "train/outside").symlink_to("/usr")
    copy_of(folder.job("prepare")), copy_of(folder.input(6, "old")), code(node, 7)
    write(node.folder.path, {"sync/vision/0/data": DATA, "private/logs/1": DATA})
    os.mkfifo(folder.job("pipe").record_path)
    start_rank(node, "8/main")
    cache = write(node.environments / "0" / "cache", {"packages/own": DATA * 3})
    os.link(environment(node, "aa") / "venv/lib.py", cache / "packages/shared")

    usage = measure(node)
    sizes = [
        [each.experiment, *map(hundreds, (each.outputs, each.inputs, each.code, each.logs))]
        for each in usage.experiments
    ]
    assert sizes == [[7, 2, 2, 1, 0], [8, 0, 0, 0, 1]]
    assert [
        hundreds(size) for size in (usage.synced["vision"], usage.environments["ada"], usage.package_cache)
    ] == [1, 1, 3]
    by_du = int(subprocess.check_output(["du", "-sB1", node.folder.path]).split()[0])
    assert 0 <= by_du - usage.total < 50 * KB


def test_a_shared_folder_is_counted_once_and_its_copies_stay(node, tmp_path):
    nodes = {name: layout_of(tmp_path / name, name, outputs=tmp_path / "shared") for name in "abc"}
    folder, _ = (experiment(nodes[name], 1) for name in "ab")
    write(folder.path, {"train/model": DATA})
    copy = copy_of(folder.job("prepare"))
    usages = _count_shared_once({name: measure(each) for name, each in nodes.items()})
    assert [hundreds(usage.total) for usage in usages.values()] == [2, 0, 0]
    assert [collect(each).total for each in nodes.values()] == [0, 0, 0] and copy.exists()


def test_a_dry_run_deletes_nothing_and_says_what_a_real_one_frees(node):
    folder = experiment(node, 1)
    write(folder.records, {"draft-a-1-0-node/part": DATA, "attachments-77/job": DATA})
    copy_of(folder.job("prepare")), code(node, 1)
    cache = write(node.environments / "0" / "cache", {"packages/own": DATA})
    os.link(environment(node, "aa") / "venv/lib.py", cache / "packages/shared")
    before = Sizes().used(node.folder.path)
    foretold = collect(node, dry_run=True)
    assert Sizes().used(node.folder.path) == before
    assert collect(node) == foretold and hundreds(foretold.total) == 6
    assert 0 <= before - Sizes().used(node.folder.path) - foretold.total <= 8 * KB
    assert collect(node).total == 0


def test_what_a_job_wrote_is_never_dropped(node):
    pristine, written, renamed = (code(node, number) for number in (1, 2, 3))
    write(pristine, {"__pycache__/train.pyc": "x"})
    (pristine / "data").symlink_to(node.folder.path / "sync/vision/0/data")
    os.utime(write(written, {"model": "x"}) / "model", (0, 0))
    (renamed / "train.py").rename(renamed / "other.py")
    from_older_agent = write(node.folder.path / "code" / "4-abc", {"train.py": DATA})
    folder = experiment(node, 5)
    original, resumed = write(folder.path / "own", {"x": DATA}), copy_of(folder.job("resumed"))
    folder.job("resumed").write(Record([Source(1, "other")], running=2))
    copy, changed = copy_of(folder.job("copy")), copy_of(folder.job("changed"))
    os.utime(write(changed, {"notes": "x"}) / "notes", (0, time.time() + 1))
    collect(node)
    assert not pristine.exists() and not copy.exists()
    assert all(path.exists() for path in (written, renamed, from_older_agent, original, resumed, changed))


def test_what_running_and_staging_jobs_use_is_kept(node):
    paths = [
        code(node, 1),
        copy_of(experiment(node, 1).job("prepare")),
        code(node, 2),
        environment(node, "aa"),
    ]
    interpreter = write(node.environments / "0" / "cache" / "python", {"bin/python": "x"})
    state = start_rank(node, "1/train", VIRTUAL_ENV=str(paths[-1] / "venv"))
    with node.workspaces.leases.shared(experiment_lease(2)):
        assert collect(node).total == 0
    assert all(path.exists() for path in [*paths, interpreter])
    state.phase = "ended"
    collect(node)
    assert not any(path.exists() for path in [*paths, interpreter])


def test_only_what_is_older_goes_and_a_cache_that_is_linked_to_stays(node):
    old, recent, unpacked = environment(node, "aa", days=40), environment(node, "bb", days=20), code(node, 1)
    packages = write(node.environments / "0" / "cache" / "packages", {"numpy.py": DATA})
    os.utime(packages.parent, (0, 0))
    (link := recent / "venv/numpy.py").symlink_to(packages / "numpy.py")
    collect(node, 30 * DAY)
    assert [path.exists() for path in (old, recent, unpacked, packages)] == [False, True, True, True]
    link.unlink()
    collect(node, 30 * DAY)
    assert recent.exists() and not packages.exists()


def test_a_job_that_starts_waits_for_a_deletion():
    leases, order = Leases(), []

    def start():
        with leases.shared("x"):
            order.append("started")

    with leases.exclusive("x") as is_held:
        (thread := threading.Thread(target=start)).start()
        thread.join(0.1)
        order.append("deleted")
    thread.join()
    assert is_held and order == ["deleted", "started"]


def test_ended_allocations_go_but_not_outputs_that_were_never_evacuated(node, tmp_path):
    now = time.time()
    departures = {
        "left": Departure(now + DAY, evacuated=True),
        "leaving": Departure(now, evacuated=True),
        "killed": Departure(now - DAY),
        "running": Departure(now + DAY),
        "older": None,
    }
    for name, departure in departures.items():
        files = {"private/ledger": "", "outputs/1/x": "x", "environments/0/x": "x"}
        record_departure(write(tmp_path / allocations.FOLDER / name, files), departure)
    (tmp_path / allocations.FOLDER / "leaving" / "ready").touch()
    assert collect(node).leftovers
    kept = {
        top: {path.parent.name for path in tmp_path.glob(f"allocations/*/{top}")}
        for top in ("outputs", "environments")
    }
    assert kept["outputs"] == {"leaving", "killed", "running", "older"}
    assert kept["environments"] == {"leaving", "running", "older"}


def test_expired_outputs_go_unless_spared_running_or_written_by_a_later_attempt(node):
    folder = experiment(node, 1)
    write(
        folder.path,
        {f"{name}/x": "x" for name in ("a", "b", *(f"grid.{n}" for n in range(4)))} | {"loose": "x"},
    )
    write(folder.job("a").kept, {"x": "x"})
    (folder.path / "grid.best").symlink_to("grid.0")
    folder.job("grid.2").write(Record(running=2))
    state = start_rank(node, "1/grid.3")
    jobs = {
        "jobs": {"a": 1, "grid": 1},
        "spare": ["grid.1"],
        "loose_files": True,
        "groups": ["a", "b", "grid"],
    }
    operation = RemoveOutputs(1, None, "ada", SUBMITTED_AT, **jobs)
    remove_outputs(node, operation, None)
    assert sorted(os.listdir(folder.path)) == ["b", "grid.1", "grid.2", "grid.3", "loose"]
    assert not folder.job("a").kept.exists()
    state.phase = "ended"
    remove_outputs(node, operation, None)
    assert sorted(os.listdir(folder.path)) == ["b", "grid.1", "grid.2"]


@pytest.mark.root
def test_a_node_that_was_short_needs_more_room_to_resume(tmp_path):
    def is_short(least=None):
        return [bool(shortage([tmp_path], least, resuming=resuming)) for resuming in (False, True)]

    with small_disk(tmp_path, 20, "nr_inodes=1000"):
        for free, expected in (
            (2 * MB, [False, False]),
            (1200 * KB, [False, True]),
            (900 * KB, [True, True]),
        ):
            (tmp_path / "filler").write_bytes(bytes(20 * MB - free))
            assert is_short() == expected
        assert shortage([tmp_path], None, resuming=False) == f"the disk of {tmp_path} needs 1.5M free"
        assert is_short(0) == is_short(100 * KB) == [False, False]
        (tmp_path / "filler").unlink()
        for number in range(995):
            (tmp_path / str(number)).touch()
        assert shortage([tmp_path], None, resuming=False).endswith("needs 15 free inodes")


@pytest.mark.parametrize("keys", [{"min_free_disk": "5"}, {"min_free_disk": "-1G"}, {"cache_age": "soon"}])
def test_a_bad_setting_is_named(keys):
    with pytest.raises(ValueError, match=f"{next(iter(keys))}: "):
        AgentSettings(**keys)
