"""Outputs follow `needs` and attempts from node to node, on two real agents with separate folders."""

import hashlib
import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.files import get_outputs, list_outputs
from tests.support.cluster import Cluster
from tests.support.files import contents, write
from tests.support.waiting import until
from tests.support.work import FOR_EVER, by_name, cancel_all, gate, output, printed, reach

A, B = "node", "other"
OUT, EXP = '"$ROTA_OUTPUT_DIR"', '"$ROTA_EXPERIMENT_DIR"'
TIMEOUTS = {"ROTA_UNREACHABLE_SECONDS": "8"}


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("inputs"), "--cpus", "8", broker=broker, env=TIMEOUTS) as cluster:
        cluster.other = cluster.add_agent(B, "--cpus", "8")
        yield cluster


@pytest.fixture
def client(pair):
    """A client with the member role, which most users have."""
    with Client(pair.url, pair.client.create_token("ada").token) as member:
        yield member
    cancel_all(pair.client)


def on(node, command, **keys):
    return {"node": node, "command": command, **keys}


def run(client, jobs, state="succeeded", **top):
    ended = client.submit({"jobs": jobs, **top}).wait(timeout=100)
    assert ended.state == state, [(job.name, job.state, job.message) for job in ended.jobs]
    return ended.id


def outputs_on(cluster, node):
    return (cluster.home / "agent" if node == A else cluster.folder / node) / "outputs"


def transfers(cluster):
    """How many streams nodes have been asked for."""
    events = cluster.client.http.pages("/v1/events", dict, type="rota.errand.sent.v1")
    return sum(event["data"]["kind"] == "send_files" for event in events)


def rerun_on(cluster, node, number):
    """Retry an experiment while only one node takes work."""
    drained = B if node == A else A
    cluster.client.drain(drained)
    try:
        cluster.client.retry(number)
        return cluster.client.wait(number, 60).state
    finally:
        cluster.client.undrain(drained)


def started_on(cluster, client, node, jobs):
    drained = B if node == A else A
    cluster.client.drain(drained)
    try:
        return run(client, jobs, state="failed")
    finally:
        cluster.client.undrain(drained)


def test_a_job_sees_all_that_it_needs_directly_or_not(pair, client):
    make = (
        f"cd {OUT}; mkdir -p deep/er empty; echo data > deep/er/x; printf '#!/bin/sh\\necho ran' > tool; "
        f"chmod +x tool; ln -s {OUT}/deep/er/x best; ln -s /etc outside; echo odd > $'\\xff'; touch -d @1000 tool"
    )
    check = (
        f"cd {EXP}; cat make/best make/$'\\xff' grid.*/n; make/tool; readlink make/outside; "
        "stat -c %Y make/tool; ls -d make/empty silent; ls"
    )
    jobs = {
        "make": on(A, make),
        "silent": on(A, "true"),
        "unrelated": on(A, f"touch {OUT}/x"),
        "grid": on(A, f"echo $ROTA_INDEX > {OUT}/n", count=2, needs=["make", "silent"]),
        "check": on(B, check, needs="grid"),
    }
    number = run(client, jobs)
    seen = "data odd 0 1 ran /etc 1000 make/empty silent check grid.0 grid.1 make silent"
    assert output(client, f"{number}/check").split() == seen.split()


def test_many_jobs_fetch_an_input_once_and_none_where_it_is(pair, client, tmp_path):
    def fetches(node, **top):
        before = transfers(pair)
        use = on(node, f"grep data {EXP}/make/x", needs="make", count=40, cpus=0.5)
        run(client, {"make": on(A, f"echo data > {OUT}/x"), "elsewhere": on(B, "true"), "use": use}, **top)
        return transfers(pair) - before

    assert (fetches(B), fetches(A), fetches(B, outputs=str(tmp_path))) == (1, 0, 0)


def test_inputs_narrow_what_travels_and_a_later_job_can_have_the_rest(pair, client):
    listing = f"cd {EXP}; find . -type f | sort"
    jobs = {
        "fit": on(A, f"cd {OUT}; touch score.json model.pt", count=2),
        "log": on(A, f"touch {OUT}/log"),
        "none": on(B, listing, needs=["fit", "log"], inputs=[]),
        "some": on(B, listing, needs="none", inputs=["fit/*.json"]),
        "one": on(B, listing, needs="some", inputs="fit.1"),
    }
    number = run(client, jobs)
    some = ["./fit.0/score.json", "./fit.1/score.json"]
    seen = [output(client, f"{number}/{job}").split() for job in ("none", "some", "one")]
    assert seen == [[], some, sorted([*some, "./fit.1/model.pt"])]


def test_another_experiments_job_is_an_input_for_those_who_may_see_it(pair, client):
    first = run(client, {"prepare": on(A, f"echo data > {OUT}/x")}, project="secret")
    before = transfers(pair)
    read = f'cat "$ROTA_INPUT_DIR"/{first}/prepare/x'
    second = run(client, {node: on(node, read, inputs=f"{first}/prepare") for node in (A, B)})
    assert [output(client, f"{second}/{node}") for node in (A, B)] == ["data\n"] * 2
    assert transfers(pair) == before + 1
    with Client(pair.url, pair.client.create_token("bob", projects=["default"]).token) as outsider:
        with pytest.raises(Refused):
            outsider.submit({"jobs": {"a": on(B, read, inputs=f"{first}/prepare")}})
        with pytest.raises(Refused):
            list_outputs(outsider, first)


def test_an_attempt_finds_what_the_last_one_left_and_stale_files_never_win(pair, client, tmp_path):
    step = (
        f"cd {OUT}; echo $ROTA_NODE >> trail; rm -f only-*; touch only-$ROTA_ATTEMPT; [ $ROTA_ATTEMPT = 4 ]"
    )
    jobs = {"train": {"command": step}, "report": on(A, f"cd {EXP}/train; cat trail; ls", needs="train")}
    number = started_on(pair, client, A, jobs)
    assert [rerun_on(pair, node, number) for node in (B, A)] == ["failed", "failed"]
    pair.client.drain(A)
    client.retry(number)
    reach(client, f"{number}/train", "succeeded")
    pair.client.undrain(A)
    assert client.wait(number, 60).state == "succeeded"
    assert output(client, f"{number}/report").split() == [A, B, A, B, "only-4", "trail"]

    pair.rota("get", f"{number}/train", tmp_path / "3", "--attempt", "3")
    assert contents(tmp_path / "3") == {"trail": f"{A}\n{B}\n{A}\n", "only-3": ""}
    assert "later attempt" in pair.rota("get", f"{number}/train", "--attempt", "1", status=3).stderr
    assert "no attempt 9" in pair.rota("get", f"{number}/train", "--attempt", "9", status=2).stderr


def test_a_gangs_ranks_each_find_their_own_files_and_those_of_rank_0(pair, client, tmp_path):
    def barrier(name):
        place = f"{tmp_path}/{name}.$ROTA_ATTEMPT"
        return f"touch {place}.$RANK; {gate(f'{place}.$((1 - RANK))')}"

    step = (
        f"cd {OUT}; echo found $(cat state shared); {barrier('read')}; echo $RANK.$ROTA_ATTEMPT > state; "
        f"[ $RANK = 0 ] && echo shared.$ROTA_ATTEMPT > shared; {barrier('written')}; [ $ROTA_ATTEMPT = 3 ]"
    )
    gang = {"command": step, "ranks": 2, "placement": "spread", "retries": 2, "retry_delay": 0}
    number = run(client, {"gang": gang, "use": on(B, f"cd {EXP}/gang; cat shared state", needs="gang")})
    found = [output(client, f"{number}/gang", rank=rank, attempt=3) for rank in (0, 1)]
    assert found == ["found 0.2 shared.2\n", "found 1.2 shared.2\n"]
    assert output(client, f"{number}/use") == "shared.3\n0.3\n"
    get_outputs(client, f"{number}/gang", tmp_path / "got")
    assert sorted(contents(tmp_path / "got").values()) == ["0.3\n", "1.3\n", "shared.3\n"]


def test_a_file_that_is_being_written_is_never_stored_torn(pair, client, tmp_path):
    script = (
        f"cd {OUT}; echo one > old.pt; {gate(tmp_path / 'begin')}; exec 3> new.pt; echo half >&3; rm old.pt; "
        f"touch marker; {gate(tmp_path / 'finish')}; echo rest >&3; exec 3>&-; {FOR_EVER}"
    )
    number = client.submit({"jobs": {"train": on(B, script, persist="1s")}}).id

    def stored():
        facts = pair.client.http.pages("/v1/events", dict, type="rota.outputs.stored.v1", ref=number)
        return [(event["data"]["files"], event["data"]["size"]) for event in facts][-1:]

    until(lambda: stored() == [(1, 4)])
    (tmp_path / "begin").touch()
    until(lambda: stored() == [(2, 4)], message=stored)  # the marker, and the deleted checkpoint
    (tmp_path / "finish").touch()
    until(lambda: stored() == [(2, 10)], message=stored)


def test_listing_and_fetching_part_of_the_outputs(pair, client, tmp_path):
    script = f"cd {OUT}; mkdir logs; echo 1 > logs/a.json; echo weights > e3.pt; ln -s {OUT}/e3.pt best.pt"
    number = run(
        client, {"train": on(B, f"{script}; echo x > {EXP}/loose"), "kept": on(B, script, persist=True)}
    )
    files = pair.json("ls-files", f"{number}/train")["files"]
    assert [(file["path"], file["size"], file["link"], file["node"]) for file in files] == [
        ("best.pt", 0, "e3.pt", B),
        ("e3.pt", 8, None, B),
        ("logs/a.json", 2, None, B),
    ]
    table = pair.rota("ls-files", number).stdout
    assert "kept/best.pt -> e3.pt" in table and "the blob store" in table and "loose" in table
    for job in ("train", "kept"):
        pair.rota("get", f"{number}/{job}", tmp_path / job, "--only", "best.pt")
        assert contents(tmp_path / job) == {"best.pt": "-> e3.pt", "e3.pt": "weights\n"}
    pair.rota("get", number, tmp_path / "json", "--only", "*.json")
    assert sorted(contents(tmp_path / "json")) == ["kept/logs/a.json", "train/logs/a.json"]
    assert "matches" in pair.rota("get", number, tmp_path / "none", "--only", "*.csv").stdout


@pytest.mark.parametrize("persist", [False, True])
def test_an_interrupted_get_resumes_within_a_file(pair, client, tmp_path, persist):
    size = 20 << 20
    script = f"cd {OUT}; head -c {size} /dev/urandom | tee a b | sha256sum"
    number = run(client, {"make": on(B, script, persist=persist)})

    def interrupt(received, total):
        assert total == 2 * size
        if received > 1.6 * size:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        get_outputs(client, f"{number}/make", tmp_path, progress=interrupt)
    [whole] = [path for path in tmp_path.iterdir() if not path.name.startswith(".")]
    inode, steps = whole.stat().st_ino, []
    fetched = get_outputs(
        client, f"{number}/make", tmp_path, progress=lambda received, _: steps.append(received)
    )
    assert [(file.path, file.size) for file in fetched.files] == [("a", size), ("b", size)]
    assert sorted(os.listdir(tmp_path)) == ["a", "b"] and whole.stat().st_ino == inode
    assert (
        max(after - before for before, after in itertools.pairwise(steps) if after != before + size)
        > 0.6 * size
    )
    digests = {hashlib.sha256((tmp_path / name).read_bytes()).hexdigest() for name in "ab"}
    assert digests == {output(client, f"{number}/make").split()[0]}


def test_inputs_that_are_gone_fail_the_job_and_the_retry_that_it_names_mends_that(pair, client, tmp_path):
    jobs = {
        "make": on(A, f"echo data > {OUT}/x"),
        "hold": on(B, gate(tmp_path / "go"), needs="make", inputs=[]),
        "use": on(B, f"cat {EXP}/make/x", needs="hold"),
    }
    submission = client.submit({"jobs": jobs})
    reach(client, f"{submission}/hold", "running")
    shutil.rmtree(outputs_on(pair, A) / str(submission.id) / "make")
    (tmp_path / "go").touch()
    failed = by_name(submission.wait(60))["use"]
    assert (failed.state, failed.attempts[0].tasks) == ("failed", [])
    assert f"`rota retry {submission}/make`" in failed.message
    client.retry(f"{submission}/make")
    assert (submission.wait(60).state, output(client, f"{submission}/use")) == ("succeeded", "data\n")


def test_while_a_node_is_away_stored_outputs_serve_and_others_are_waited_for(pair, client, tmp_path):
    make = f"echo data > {OUT}/x"
    jobs = {
        "plain": on(B, make),
        "stored": on(B, make, persist=True),
        "hold": on(A, gate(tmp_path / "go"), needs=["plain", "stored"], inputs=[]),
        "waits": on(A, f"cat {EXP}/plain/x", needs="hold", inputs="plain"),
        "goes": on(A, f"cat {EXP}/stored/x", needs="hold", inputs="stored"),
    }
    submission = client.submit({"jobs": jobs})
    reach(client, f"{submission}/hold", "running")
    pair.other.send_signal(signal.SIGKILL)
    (tmp_path / "go").touch()
    printed(client, f"{submission}/goes", "data")
    until(lambda: B in pair.rota("why", f"{submission}/waits").stdout)
    assert client.job(f"{submission}/waits").state == "queued"
    assert get_outputs(client, f"{submission}/stored", tmp_path / "got").missing == {}
    assert contents(tmp_path / "got") == {"x": "data\n"}
    pair.other = pair.add_agent(B, "--cpus", "8")
    assert (submission.wait(60).state, output(client, f"{submission}/waits")) == ("succeeded", "data\n")


def test_an_evacuated_node_can_go_and_removing_another_warns(pair, client, tmp_path):
    def leave_outputs_on(name):
        agent = pair.add_agent(name, "--cpus", "1")
        return agent, run(client, {"make": on(name, f"echo data > {OUT}/x; echo loose > {EXP}/y")})

    agent, number = leave_outputs_on("evacuated")
    assert "switched off" in pair.rota("drain", "evacuated", "--evacuate").stdout
    agent.terminate()
    agent.wait()
    assert "lost" not in pair.rota("nodes", "remove", "evacuated").stdout
    get_outputs(client, number, tmp_path)
    assert contents(tmp_path) == {"make/x": "data\n", "y": "loose\n"}
    run(client, {"use": on(A, f'grep data "$ROTA_INPUT_DIR"/{number}/make/x', inputs=f"{number}/make")})

    agent, number = leave_outputs_on("dropped")
    pair.client.drain("dropped")
    agent.terminate()
    agent.wait()
    assert f"({number}/make, 5B) are only on dropped" in pair.rota("nodes", "remove", "dropped").stdout
    assert "was removed" in pair.rota("get", number, status=3).stderr


@pytest.mark.parametrize("shares_outputs", [False, True])
def test_a_restored_history_never_meets_the_files_of_the_other(broker, tmp_path, shares_outputs):
    node = ("--state-dir", tmp_path / "node")
    top = {"code": ".", **({"outputs": str(tmp_path / "shared")} if shares_outputs else {})}
    code, file = write(tmp_path / "code", {"shipped": ""}), tmp_path / "backup.zip"

    def submit(cluster, command):
        return cluster.client.submit({"jobs": {"main": {"command": command}}, **top}, folder=code).wait(60)

    with Cluster(tmp_path / "old", *node, broker=broker) as old:
        submit(old, f"echo before > {OUT}/model")
        old.rota("backup", file)
        other = submit(old, f"echo other > {OUT}/model; touch litter").jobs[0].output_dir
    new = Cluster(tmp_path / "new", *node, broker=broker)
    new.rota("restore", file)
    with new:
        job = submit(new, f"ls . {OUT}").jobs[0]
        assert job.output_dir == other
        assert output(new.client, job.id).split() == [".:", "shipped", f"{other}:"]
        assert get_outputs(new.client, "last", tmp_path / "last").files == []
        get_outputs(new.client, 1, tmp_path / "first")
        assert contents(tmp_path / "first") == {"main/model": "before\n"}
        new.rota("rm", "last")
        until(lambda: not os.path.exists(other))
    assert [path.read_text() for path in Path(other).parents[1].glob("2.history-*/main/model")] == ["other\n"]
