"""`rota.Executor` and jobs' tokens on a live cluster, as a member."""

import asyncio
import concurrent.futures
import os
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest

import rota
from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.sdk.executor import CallFailed, own_modules, submitting
from rota.sdk.uploads import attach
from tests.support.files import write
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, finish, output, printed


@pytest.fixture(scope="module")
def member(cluster):
    with Client(cluster.url, cluster.client.create_token("fay").token) as client:
        yield client


@pytest.fixture
def executor(member, monkeypatch):
    """Makes executors that ship no module, since this process has imported most of the checkout."""
    monkeypatch.setattr(own_modules, "find", dict)
    made = []

    def make(**keys):
        made.append(rota.Executor(client=member, **keys))
        return made[-1]

    yield make
    cancel_all(member)
    for each in made:
        each.shutdown()


def script(cluster, member, folder, text, **options):
    env = cluster.env | {"ROTA_URL": cluster.url, "ROTA_TOKEN": member.http.login.token}
    write(folder, {"main.py": text})
    return subprocess.Popen([sys.executable, folder / "main.py"], env=env, text=True, **options)


def test_a_map_is_one_grid_and_yields_in_order_up_to_an_exception(executor, member):
    results = executor().map(lambda a, b: 12 // (a - b), [3, 4, 5, 6, 2, 8], [2] * 9, chunksize=2)
    assert [next(results) for _ in range(4)] == [12, 6, 4, 3]
    with pytest.raises(ZeroDivisionError) as raised:
        next(results)
    assert f'File "{__file__}"' in str(raised.value.__cause__)
    assert [group.size for group in member.experiment("last").groups] == [3]
    assert list(executor().map(abs, [])) == []


def test_futures_work_with_wait_as_completed_and_asyncio(executor):
    pool, offset = executor(env={"WHO": "me"}), 5
    futures = [pool.submit(lambda x, by: x * by + offset, x, by=2) for x in range(6)]
    assert sorted(each.result() for each in concurrent.futures.as_completed(futures, 90)) == [
        5,
        7,
        9,
        11,
        13,
        15,
    ]

    async def call():
        return await asyncio.get_running_loop().run_in_executor(pool, os.getenv, "WHO")

    assert asyncio.run(call()) == "me"


def test_a_waiting_future_cancels_its_job_and_a_running_one_cannot(executor, member):
    pool = executor(cpus=64)
    running = pool.submit(time.sleep, 600)
    until(running.running)
    waiting = pool.submit(time.sleep, 600)
    until(lambda: waiting.job)
    assert (running.cancel(), waiting.cancel()) == (False, True)
    assert concurrent.futures.wait([waiting], 60).done == {waiting}
    assert member.wait(waiting.job, 60).state == "cancelled"
    member.cancel(running.job)
    with pytest.raises(concurrent.futures.CancelledError):
        running.result(60)


def test_a_map_that_times_out_cancels_its_jobs(executor, member):
    pool = executor(name="slow map")
    with pytest.raises(TimeoutError):
        list(pool.map(time.sleep, [600] * 3, timeout=0))
    pool.shutdown()
    assert [each.state for each in member.experiments(search="slow map")] == ["cancelled"]
    with pytest.raises(RuntimeError, match="shut down"):
        pool.submit(abs, 1)


def test_each_failure_names_its_cause(executor, monkeypatch):
    class Picky(Exception):
        def __init__(self, one, two):
            super().__init__(one)

    def raise_picky():
        raise Picky(1, 2)

    pool = executor()
    causes = {
        "its result cannot be pickled": pool.submit(threading.Lock),
        "An argument cannot be pickled": pool.submit(abs, threading.Lock()),
        "cannot be unpickled here": pool.submit(raise_picky),
        "exit code 3": pool.submit(os._exit, 3),
        "No module named 'tests'": pool.submit(until),
        "timeout": executor(time_limit="0.1s").submit(time.sleep, 600),
    }
    for cause, future in causes.items():
        with pytest.raises(CallFailed, match=cause):
            future.result(90)
    version = type("Version", (tuple,), {"minor": sys.version_info.minor})((3, 4))
    monkeypatch.setattr(submitting, "sys", SimpleNamespace(**vars(sys) | {"version_info": version}))
    with pytest.raises(CallFailed, match=r"the caller has Python 3\.4, and node ran it with 3\."):
        pool.submit(abs, 1).result(90)
    with pytest.raises(Refused, match="did you mean `gpus`"):
        executor(gpu=1)
    with pytest.raises(Refused, match="max_priority"):
        executor(priority=9).submit(abs, 1).result(90)


def test_a_result_over_the_limit_fails_with_the_limit(executor):
    def too_large():
        sys.modules["__main__"].MAX_RESULT_BYTES = 100
        return bytes(200)

    with pytest.raises(CallFailed, match="over the limit of 1 GiB"):
        executor().submit(too_large).result(90)


def test_large_arguments_are_spread_over_several_attachments(executor):
    assert list(executor().map(len, [bytes(700_000 + n) for n in range(3)])) == [700_000, 700_001, 700_002]


def test_a_scripts_own_modules_travel_even_if_imported_late(cluster, member, tmp_path):
    write(tmp_path, {"late.py": "X = 1", "pack/__init__.py": "def f(): return __file__", "notes.txt": ""})
    text = """import os, rota, pack
def work():
    import late
    return late.X, pack.f() == os.path.abspath("pack/__init__.py"), os.path.exists("notes.txt")
print(rota.Executor().submit(work).result(), rota.Executor(code=".").submit(work).result())"""
    with script(cluster, member, tmp_path, text, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        assert process.communicate(timeout=90)[0] == "(1, True, False) (1, True, True)\n"


def test_ctrl_c_cancels_running_calls(cluster, member, tmp_path):
    text = """import rota, signal, time
signal.signal(signal.SIGINT, signal.default_int_handler)
with rota.Executor(name="interrupted") as pool:
    pool.submit(time.sleep, 600).result()"""
    with script(cluster, member, tmp_path, text, stderr=subprocess.DEVNULL) as process:
        until(lambda: any("running" in each.counts for each in member.experiments(search="interrupted")))
        process.send_signal(signal.SIGINT)
        process.wait(60)
    assert member.experiment("last").state == "cancelled"


def test_an_attachment_is_only_for_its_owner(cluster, member):
    digest = attach(member.http, b"private")
    assert b"".join(member.http.chunks(f"/v1/blobs/{digest}")).endswith(b"private")
    with Client(cluster.url, cluster.client.create_token("gus").token) as other:
        with pytest.raises(Refused, match="another user's"):
            list(other.http.chunks(f"/v1/blobs/{digest}"))
        submission = {"attachments": {"a": {"ROTA_DATA": [[digest, 1]]}}}
        document = {"jobs": {"a": {"command": 'cat "$ROTA_DATA"'}}, "submission": submission}
        own, stolen = (
            each.http.call("POST", "/v1/experiments", dict, document)["id"] for each in (member, other)
        )
        assert (member.wait(own, 60).state, other.wait(stolen, 60).state) == ("succeeded", "failed")
        assert output(member, f"{own}/a") == "private"
        assert "not an attachment of gus" in other.job(f"{stolen}/a").message


def test_a_job_submits_jobs_in_its_own_project(cluster, member):
    command = f"{sys.executable} -m rota run -- echo from the child"
    parent = member.submit({"project": "vision", "jobs": {"a": {"command": command, "token": True}}})
    assert parent.wait(90).state == "succeeded" and b"from the child" in parent.logs("a")
    child = member.experiment("last")
    assert (child.id > parent.id, child.user, child.project) == (True, "fay", "vision")
    assert finish(member, a={"command": 'test -z "$ROTA_TOKEN"'})["a"].state == "succeeded"


def test_a_jobs_token_is_a_members_and_dies_with_the_attempt(cluster, tmp_path):
    admin = cluster.client
    job = {"command": f'echo "$ROTA_TOKEN" > {tmp_path}/token; echo ready; {FOR_EVER}', "token": True}
    number = admin.submit({"project": "vision", "jobs": {"a": job}}).id
    printed(admin, f"{number}/a", "ready")
    secret = (tmp_path / "token").read_text().strip()
    with Client(cluster.url, secret) as inside, Client(cluster.url, secret[:-4] + "beef!") as forged:
        assert (inside.status().role, inside.status().projects) == ("member", ["vision"])
        with pytest.raises(Refused, match="may not submit"):
            inside.submit({"project": "other", "jobs": {"a": {"command": "true"}}})
        with pytest.raises(Refused, match="not running"):
            forged.status()
        stream = inside.watch(number)
        next(stream)
        admin.cancel(number)
        with pytest.raises(Refused, match="revoked"):
            list(stream)
        with pytest.raises(Refused, match="not running"):
            inside.status()
