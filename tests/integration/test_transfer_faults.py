"""Transfers and stored copies under faults. Each node reaches the gateway through a proxy that can hold its bytes."""

import contextlib
import hashlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from rota.agents.keeper.launch import end_keeper
from rota.schemas.http.outputs import BLOCK_BYTES, JobOutputs
from rota.sdk.files import get_outputs
from tests.support.cluster import NODE, Cluster
from tests.support.disks import small_disk
from tests.support.files import contents
from tests.support.proxy import Proxy
from tests.support.waiting import free_port, until
from tests.support.work import FOR_EVER, by_name, cancel_all, gate, output, reach

FIRST_RELEASE = Path(__file__).parents[1] / "golden" / "releases" / "95ddf3b.tar.xz"
SOURCE, RECEIVER = "source", "receiver"
OUT, EXP = '"$ROTA_OUTPUT_DIR"', '"$ROTA_EXPERIMENT_DIR"'
TIMEOUTS = {"ROTA_UNREACHABLE_SECONDS": "10", "ROTA_LOST_SECONDS": "20"}
MB = 1 << 20
SIZE = 48 * MB
MAKE = f"cd {OUT}; head -c {SIZE} /dev/urandom > large; mkdir d; echo 1 > d/small; sha256sum large d/*"
USE = f"cd {EXP}/make; sha256sum $(ls -A | grep -vx d) d/*"


class Node:
    """An agent, and the proxy through which it reaches a gateway."""

    def __init__(self, cluster, name, *flags, gateway=None, env=None):
        self.name = name
        self.outputs = cluster.folder / name / "outputs"
        self.proxy = Proxy(urlsplit(gateway or cluster.url).port)
        self._cluster, self._env = cluster, env
        self._flags = ("--cpus", "4", "--gateway", self.proxy.url, *flags)
        self.start()

    def start(self):
        self.agent = self._cluster.add_agent(self.name, *self._flags, env=self._env)

    def start_without_scheduler(self, join_token):
        self.agent = self._cluster.add_agent(
            self.name, *self._flags, env={"ROTA_JOIN": join_token}, wait=False
        )

    def kill(self):
        self.agent.kill()
        self.agent.wait()

    def close(self):
        self.kill()
        end_keeper(self._cluster.folder / self.name)
        self.proxy.close()

    def drafts(self, experiment):
        return list(self.outputs.glob(f".rota-{experiment}-*/draft-*"))


@pytest.fixture(scope="module")
def two_nodes(broker, tmp_path_factory):
    with (
        Cluster(tmp_path_factory.mktemp("faults"), "--cpus", "4", broker=broker, env=TIMEOUTS) as cluster,
        contextlib.closing(Node(cluster, SOURCE, "--label", "train=yes")) as cluster.source,
        contextlib.closing(Node(cluster, RECEIVER, "--label", "train=yes")) as cluster.receiver,
    ):
        yield cluster


@pytest.fixture
def client(two_nodes):
    yield two_nodes.client
    for node in (two_nodes.source, two_nodes.receiver):
        node.proxy.release()
    cancel_all(two_nodes.client)


@pytest.fixture
def add_node(two_nodes):
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(
            contextlib.closing(Node(two_nodes, *arguments, **options))
        )


def on(node, command, **keys):
    return {"node": node, "command": command, **keys}


def make_and_use(client, source=SOURCE, receiver=RECEIVER, **keys):
    jobs = {"make": on(source, MAKE, **keys), "use": on(receiver, USE, needs="make")}
    return client.submit({"jobs": jobs}).id


def succeed(client, number):
    ended = client.wait(number, 120)
    assert ended.state == "succeeded", [(job.name, job.state, job.message) for job in ended.jobs]


def assert_ran_on_whole_inputs(client, number):
    succeed(client, number)
    printed = re.sub(r"\[rota: fetching .* so far]\n", "", output(client, f"{number}/use"))
    assert printed == output(client, f"{number}/make") != ""


def events(client, kind, **filters):
    return [each["data"] for each in client.http.pages("/v1/events", dict, type=f"rota.{kind}.v1", **filters)]


def transfers(client, kind="send_files"):
    return sum(operation["kind"] == kind for operation in events(client, "errand.sent"))


def hold_in_the_middle(two_nodes, client):
    """Submits `make` and `use`, and returns when a part of the large file is on the receiver's disk."""
    two_nodes.source.proxy.hold_after(SIZE // 3)
    two_nodes.receiver.proxy.moved = 0
    number = make_and_use(client)
    two_nodes.source.proxy.wait_until_held()
    until(lambda: bytes_in(*two_nodes.receiver.drafts(number)) > SIZE // 4)
    assert not (two_nodes.receiver.outputs / str(number) / "make").exists()
    return number


def bytes_in(*folders):
    return sum(bytes_of(path) for folder in folders for path in folder.rglob("*"))


def kill_and_restart(two_nodes, victim):
    """Kill and restart the victim. The source's proxy is released once the victim is dead."""
    if victim in (SOURCE, RECEIVER):
        getattr(two_nodes, victim).kill()
        two_nodes.source.proxy.release()
        getattr(two_nodes, victim).start()
    else:
        two_nodes.kill(victim)
        two_nodes.source.proxy.release()


@pytest.mark.parametrize("victim", [RECEIVER, "gateway", SOURCE])
def test_a_transfer_resumes_after_a_kill(two_nodes, client, victim):
    before = transfers(client)
    number = hold_in_the_middle(two_nodes, client)
    kill_and_restart(two_nodes, victim)
    assert_ran_on_whole_inputs(client, number)
    assert transfers(client) >= before + 2, "the kill did not break the stream"
    assert SIZE < two_nodes.receiver.proxy.moved < 1.2 * SIZE
    assert two_nodes.receiver.drafts(number) == []


def test_a_transfer_resumes_after_its_source_was_away(two_nodes, client):
    number = hold_in_the_middle(two_nodes, client)
    two_nodes.source.kill()
    two_nodes.source.proxy.release()
    reach(client, f"{number}/use", "queued")
    assert SOURCE in two_nodes.rota("why", f"{number}/use").stdout
    two_nodes.source.start()
    assert_ran_on_whole_inputs(client, number)
    assert two_nodes.receiver.proxy.moved < 1.2 * SIZE


@pytest.mark.parametrize("breaks", [False, True], ids=["unbroken", "broken meanwhile"])
def test_a_transfer_outlasts_the_leader(two_nodes, client, breaks):
    before = transfers(client)
    number = hold_in_the_middle(two_nodes, client)
    two_nodes.kill("processor")
    if breaks:
        two_nodes.source.proxy.disconnect()
    else:
        succeed(client, client.submit({"jobs": {"probe": on(NODE, "true")}}).id)
    two_nodes.source.proxy.release()
    assert_ran_on_whole_inputs(client, number)
    assert (transfers(client) > before + 1) == breaks
    assert two_nodes.receiver.proxy.moved < 1.2 * SIZE


@pytest.mark.parametrize("victim", [SOURCE, "gateway"])
def test_storing_resumes_after_a_kill(two_nodes, client, victim):
    before = transfers(client)
    two_nodes.source.proxy.hold_after(2 * BLOCK_BYTES + BLOCK_BYTES // 2)
    number = make_and_use(client, persist=True)
    two_nodes.source.proxy.wait_until_held()
    assert events(client, "outputs.stored", ref=number) == []
    kill_and_restart(two_nodes, victim)
    assert_ran_on_whole_inputs(client, number)
    assert transfers(client) == before, "the inputs did not come from the blob store"
    assert SIZE < two_nodes.source.proxy.moved < SIZE + BLOCK_BYTES + MB


def stored_files(client, job, attempt):
    """The number of files and bytes in an attempt's last stored copy, in a list that is empty if it has none."""
    copies = events(client, "outputs.stored", ref=job)
    return [(each["files"], each["size"]) for each in copies if each["attempt"] == attempt][-1:]


@pytest.mark.parametrize("begun_by", ["a restarted agent", "the next attempt"])
def test_a_checkpoint_that_is_being_rewritten_stays_in_the_copies(two_nodes, client, tmp_path, begun_by):
    rewrite = f"exec 3> last.pt; echo ha >&3; touch {tmp_path}/open"
    script = f"cd {OUT}; if [ $ROTA_ATTEMPT = 1 ]; then echo whole > last.pt; {gate(tmp_path / 'go')}; "
    script += "exit 1; fi; " if begun_by == "the next attempt" else "fi; "
    script += f"{rewrite}; touch marker; {FOR_EVER}"
    job = f"{client.submit({'jobs': {'train': on(SOURCE, script, persist='1s', retries=1, retry_delay=0)}})}/train"
    until(lambda: stored_files(client, job, 1) == [(1, 6)])
    if begun_by == "a restarted agent":
        two_nodes.source.kill()
    (tmp_path / "go").touch()
    until((tmp_path / "open").exists)
    if begun_by == "a restarted agent":
        two_nodes.source.start()
    attempt = len(client.job(job).attempts)
    copy = until(lambda: [each for each in stored_files(client, job, attempt) if each != (1, 6)])
    assert copy == [(2, 6)]  # the marker, and the checkpoint as it was


def test_a_restarted_agent_keeps_a_checkpoint_whose_copy_the_journal_still_lacks(two_nodes, client, tmp_path):
    script = f"cd {OUT}; {gate(tmp_path / 'save')}; echo whole > last.pt; {gate(tmp_path / 'rewrite')}; "
    script += f"exec 3> last.pt; touch marker {tmp_path}/open; {FOR_EVER}"
    job = f"{client.submit({'jobs': {'train': on(SOURCE, script, persist='1s')}})}/train"
    until(lambda: client.job(job).state == "running")
    join_token, processor = two_nodes.json("join-token")["token"], two_nodes.pid("processor")
    state_store = two_nodes.folder / SOURCE / "private" / "ledger"

    def refusals():
        return re.findall(r'"403"} (\S+)', httpx.get(f"{two_nodes.url}/metrics", trust_env=False).text)

    os.kill(processor, signal.SIGSTOP)
    try:
        (tmp_path / "save").touch()
        until(lambda: f'"job":"{job}","attempt":1,"manifest"' in state_store.read_text())
        two_nodes.source.kill()
        (tmp_path / "rewrite").touch()
        until((tmp_path / "open").exists)
        before = refusals()
        two_nodes.source.start_without_scheduler(join_token)
        until(lambda: refusals() != before)
    finally:
        os.kill(processor, signal.SIGCONT)
    copy = until(lambda: [each for each in stored_files(client, job, 1) if each != (1, 6)])
    assert copy == [(2, 6)]


def test_inputs_that_do_not_fit_fail_the_job_and_leave_the_disk_free(two_nodes, client, add_node):
    with small_disk(two_nodes.folder / "small", 40) as disk:
        small = add_node("small")
        # One of the two parts would fit, and they come from different nodes.
        make = {
            "command": f"head -c {24 * MB} /dev/zero > {OUT}/part-$RANK",
            "ranks": 2,
            "placement": "spread",
        }
        jobs = {"make": make | {"labels": {"train": "yes"}}, "use": on("small", "true", needs="make")}
        ended = client.submit({"jobs": jobs}).wait(120)
        use = by_name(ended)["use"]
        assert (use.state, use.attempts[-1].tasks) == ("failed", [])
        assert all(words in use.message for words in ("On small", "inputs", "No space left", "make")), (
            use.message
        )
        assert "draft" not in use.message
        assert not (small.outputs / str(ended.id) / "make").exists()
        assert shutil.disk_usage(disk).free > 32 * MB
        jobs = {
            "make": on(SOURCE, f"echo data > {OUT}/x"),
            "use": on("small", f"grep data {EXP}/make/x", needs="make"),
        }
        succeed(client, client.submit({"jobs": jobs}).id)
        assert events(client, "node.unreachable", node="small") == []
        small.close()


def test_a_cancelled_transfer_leaves_nothing_on_the_receiver(two_nodes, client):
    number = hold_in_the_middle(two_nodes, client)
    client.cancel(number)
    reach(client, f"{number}/use", "cancelled")
    two_nodes.source.proxy.release()
    until(lambda: two_nodes.receiver.drafts(number) == [])
    assert not (two_nodes.receiver.outputs / str(number) / "make").exists()


def test_the_files_of_a_stale_attempt_never_win(two_nodes, client, tmp_path):
    """A stopped agent is cut off, and its tasks run on. `ends` finishes there meanwhile, and `hangs` does not."""
    script = f"""cd {OUT}
        case $ROTA_ATTEMPT in
        1) echo early > state; {gate(tmp_path / "stale")}; echo stale > state; touch only-stale {tmp_path}/$ROTA_JOB
           [ $ROTA_JOB != hangs ] || {FOR_EVER};;
        2) cat state; echo fresh > state; [ $ROTA_JOB != again ];;
        3) cat state; ls;;
        esac"""
    train = {"command": script, "labels": {"train": "yes"}, "cpus": 0.1}
    jobs = {"ends": train | {"persist": "1s"}, "hangs": train, "again": train | {"persist": "1s"}}
    jobs["hold"] = on(NODE, gate(tmp_path / "back"), needs=["ends", "hangs"], inputs=[])
    for node in (SOURCE, NODE):
        jobs[node] = on(node, f"cd {EXP}; cat ends/* hangs/*; ls ends hangs", needs="hold")
    with drained(client, RECEIVER):
        number = client.submit({"jobs": jobs}).id
        until(lambda: len(events(client, "outputs.stored", ref=number)) == 2)
        reach(client, f"{number}/hangs", "running")
    two_nodes.source.agent.send_signal(signal.SIGSTOP)
    try:
        reach(client, f"{number}/hold", "running")
        reach(client, f"{number}/again", "failed")
        (tmp_path / "stale").touch()  # so the stale files are also the newest
        until(lambda: all((tmp_path / job).exists() for job in ("ends", "hangs", "again")))
    finally:
        two_nodes.source.agent.send_signal(signal.SIGCONT)
    until(lambda: events(client, "node.returned", node=SOURCE))
    assert contents(two_nodes.source.outputs / str(number) / "ends") == {"state": "stale\n", "only-stale": ""}

    for job in ("ends", "hangs", "again"):
        assert get_outputs(client, f"{number}/{job}", tmp_path / "got" / job).missing == {}
        assert contents(tmp_path / "got" / job) == {"state": "fresh\n"}
    with drained(client, RECEIVER):
        client.retry(f"{number}/again")
        (tmp_path / "back").touch()
        succeed(client, number)
    assert output(client, f"{number}/ends").endswith("starts from its last stored copy.]\nearly\n")
    assert output(client, f"{number}/again").split() == ["fresh", "state"]
    assert client.job(f"{number}/again").attempts[-1].ranks[0].node == SOURCE
    for node in (SOURCE, NODE):
        assert output(client, f"{number}/{node}") == "fresh\nfresh\nends:\nstate\n\nhangs:\nstate\n"
    [first] = client.http.pages(f"/v1/experiments/{number}/jobs/ends/locations", JobOutputs, attempt=1)
    assert first.parts[0].stored == "periodic", "the stale attempt's final copy was accepted"


@contextlib.contextmanager
def drained(client, node):
    client.drain(node)
    try:
        yield
    finally:
        client.undrain(node)


def large_blobs(two_nodes):
    return {path for path in (two_nodes.home / "blobs").glob("*/*") if bytes_of(path) > BLOCK_BYTES}


def bytes_of(path):
    with contextlib.suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def test_the_source_and_the_receiver_reach_different_gateways(two_nodes, client, add_node, tmp_path):
    url = f"http://127.0.0.1:{free_port()}"
    second = two_nodes.spawn("gateway", "--port", urlsplit(url).port, "--gateway-dir", tmp_path / "gateway")

    def is_ready():
        with contextlib.suppress(httpx.TransportError):
            return httpx.get(f"{url}/readyz").is_success

    try:
        until(is_ready, message=second.log_file.read_text)
        far = add_node("far", gateway=url)
        number = make_and_use(client, source="far")
        assert_ran_on_whole_inputs(client, number)
        assert far.proxy.moved > SIZE
        get_outputs(client, f"{number}/make", tmp_path / "got")
        digest = hashlib.sha256((tmp_path / "got" / "large").read_bytes()).hexdigest()
        assert digest in output(client, f"{number}/make")
        until(lambda: not large_blobs(two_nodes), message="a stream was left in the blob store")

        # The receiver leaves while the stream is on its way to the blob store.
        before = len(events(client, "errand.done", node="far"))
        far.proxy.hold_after(SIZE // 3)
        getter = two_nodes.spawn("get", f"{number}/make", tmp_path / "left")
        far.proxy.wait_until_held()
        getter.kill()
        getter.wait()
        far.proxy.release()
        until(lambda: len(events(client, "errand.done", node="far")) > before)
        until(lambda: not large_blobs(two_nodes), 20, message="a stream was left in the blob store")
    finally:
        second.kill()
        second.wait()


def test_an_agent_of_the_first_release_serves_inputs_and_get(two_nodes, client, add_node, tmp_path):
    release = tmp_path / "release"
    release.mkdir()
    subprocess.run(["tar", "-xf", FIRST_RELEASE, "-C", release], check=True)
    add_node("old", env={"PYTHONPATH": str(release)})
    make = f"cd {OUT}; mkdir d empty; echo $ROTA_JOB > d/x; ln -s {OUT}/d/x best; echo loose > {EXP}/y"
    jobs = {
        "make": on("old", make, count=2),
        "silent": on("old", "true"),
        "use": on(
            RECEIVER,
            f"cd {EXP}; cat make.*/best; readlink make.0/best; ls -d make.0/* silent",
            needs=["make", "silent"],
        ),
        "some": on(NODE, f"cd {EXP}; find . -type f", needs="make", inputs=["make.1/d/*"]),
    }
    number = client.submit({"jobs": jobs}).id
    succeed(client, number)
    assert transfers(client, "upload_outputs") > 0, "the agent is not of the first release"
    seen = "make.0 make.1 d/x make.0/best make.0/d make.0/empty silent"
    assert output(client, f"{number}/use").split() == seen.split()
    assert output(client, f"{number}/some").split() == ["./make.1/d/x"]
    two_nodes.rota("get", number, tmp_path / "got")
    links = {f"make.{index}/best": "-> d/x" for index in (0, 1)}
    files = {f"make.{index}/d/x": f"make.{index}\n" for index in (0, 1)}
    assert contents(tmp_path / "got") == links | files | {"y": "loose\n"}
