"""Each key of a job, through the SDK, the scheduler and a real agent with four declared GPUs."""

import json
import sys
import urllib.request

import psutil
import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from tests.support.docs import ROOT
from tests.support.waiting import until
from tests.support.work import (
    FOR_EVER,
    by_name,
    cancel_all,
    finish,
    gate,
    output,
    printed,
    reach,
    span,
    states,
    submit,
)

WORKFLOWS = ROOT.parent / "shared/data/wfcommons"


@pytest.fixture
def client(cluster):
    yield cluster.client
    cancel_all(cluster.client)


def test_a_failure_skips_what_follows_and_retry_keeps_successes(client):
    experiment = submit(
        client,
        first={"command": "true"},
        flaky={"command": "[ $ROTA_ATTEMPT = 2 ]", "needs": "first"},
        then={"command": "true", "needs": "flaky"},
        last={"command": "true", "needs": "then"},
        alarm={"command": "true", "needs": "flaky", "when": "failure"},
        tidy={"command": "true", "needs": "last", "when": "always"},
    )
    ended = experiment.wait(60)
    assert ended.state == "failed"
    assert states(by_name(ended)) == dict.fromkeys(["first", "alarm", "tidy"], "succeeded") | {
        "flaky": "failed",
        "then": "skipped",
        "last": "skipped",
    }
    client.retry(experiment.id)
    jobs = by_name(experiment.wait(60))
    # What depends on the retried job is judged again: nothing has failed now, and `tidy` runs a second time.
    assert states(jobs) == dict.fromkeys(jobs, "succeeded") | {"alarm": "skipped"}
    assert [len(jobs[name].attempts) for name in ("first", "flaky", "last", "tidy")] == [1, 2, 1, 2]


def test_values_reach_the_job_as_typed_and_are_never_shell_text(client):
    nasty = "$(echo no); 'a' \"b\" é"
    jobs = finish(
        client,
        shell={"command": 'echo "$ROTA_INDEX $v $n"', "grid": {"v": [nasty], "n": "1..2"}},
        words={"command": ["printf", "%s|", "a 'b'", "", "$HOME", "${v}"], "grid": {"v": [nasty]}},
    )
    assert output(client, jobs["shell.1"].id) == f"1 {nasty} 2\n"
    assert output(client, jobs["words.0"].id) == f"a 'b'||$HOME|{nasty}|"


def test_max_parallel_and_max_failures(client):
    jobs = finish(client, g={"command": "false", "count": 6, "max_parallel": 1, "max_failures": 1})
    assert list(states(jobs).values()) == ["failed"] * 2 + ["skipped"] * 4
    assert span(jobs["g.0"])[1] <= span(jobs["g.1"])[0]


def test_tasks_run_in_order_until_one_fails(client):
    tasks = [
        {"name": "a", "command": "echo $ROTA_TASK", "count": 2},
        {"name": "b", "command": "exit 4"},
        "echo no",
    ]
    job = finish(client, j={"tasks": tasks})["j"]
    assert (job.state, job.exit_code, output(client, job.id)) == ("failed", 4, "a.0\na.1\n")
    assert [(task.name, task.exit_code) for task in job.attempts[0].tasks] == [
        ("a.0", 0),
        ("a.1", 0),
        ("b", 4),
    ]


def test_whole_shared_and_ranges_of_gpus(client):
    def hold(**keys):
        return submit(client, j={"command": f"echo [$CUDA_VISIBLE_DEVICES]; {FOR_EVER}", **keys})

    def devices(ref):
        printed(client, ref, "]")
        listed = json.loads(output(client, ref))
        assert listed == client.job(ref).attempts[0].ranks[0].gpus
        return listed

    halves = hold(gpus=0.5, count=2)
    shared = devices(f"{halves}/j.0")
    assert devices(f"{halves}/j.1") == shared
    assert sorted(shared + devices(f"{hold(gpus='2..4', gpu_model='a100')}/j")) == [0, 1, 2, 3]
    assert devices(f"{hold()}/j") == []
    why = client.why(f"{hold(gpus=1)}/j")
    assert (why.state, why.can_ever_fit, why.nodes[0].name) == ("queued", True, "node")


@pytest.mark.parametrize(
    "keys",
    [
        {"gpus": 16},
        {"gpus": 1, "gpu_model": "A10"},
        {"memory": "1T"},
        {"node": "other"},
        {"labels": {"a": "b"}},
    ],
)
def test_what_can_never_fit_is_reported_at_once_and_blocks_nobody(client, keys):
    impossible = submit(client, j={"command": "true", **keys})
    assert impossible.warnings
    assert client.why(f"{impossible}/j").can_ever_fit is False
    assert finish(client, small={"command": "true", "gpus": 1})["small"].state == "succeeded"


def test_a_server_is_found_at_its_port(client):
    server = f"exec {sys.executable} -m http.server --bind 127.0.0.1 $ROTA_PORT_WEB"
    ref = f"{submit(client, j={'command': f'echo hi > page; {server}', 'ports': ['web']})}/j"
    printed(client, ref, "Serving")
    port = until(lambda: client.job(ref).ports.get("web")).rpartition(":")[2]
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"http://127.0.0.1:{port}/page"
    ) as page:
        assert page.read() == b"hi\n"


def test_retries_wait_and_run_out(client):
    job = finish(client, j={"command": "echo $ROTA_ATTEMPT; exit 3", "retries": 2, "retry_delay": "0.2s"})[
        "j"
    ]
    assert (job.state, [attempt.exit_code for attempt in job.attempts]) == ("failed", [3, 3, 3])
    assert (output(client, job.id), output(client, job.id, attempt=1)) == ("3\n", "1\n")
    assert job.attempts[0].ended_at < job.attempts[1].placed_at


def test_time_limits(client):
    limited = {"command": FOR_EVER, "time_limit": "1s"}
    jobs = finish(
        client,
        fails=limited,
        succeeds=limited | {"on_timeout": "succeed"},
        again=limited | {"command": f"[ $ROTA_ATTEMPT != 1 ] || {FOR_EVER}", "on_timeout": "requeue"},
        stubborn=limited | {"command": f"trap '' INT; {FOR_EVER}", "stop_signal": "INT", "grace": "0.2s"},
        warned={
            "command": "trap 'echo saved; exit' USR1; while :; do sleep 0.05; done",
            "time_limit": "60s",
            "warn_signal": "USR1",
            "warn_before": "58.5s",
        },
    )
    assert {name: (job.state, job.attempts[0].reason) for name, job in jobs.items() if name != "warned"} == {
        "fails": ("failed", "timeout"),
        "succeeds": ("succeeded", "timeout"),
        "again": ("succeeded", "timeout"),
        "stubborn": ("failed", "timeout"),
    }
    assert "saved" in output(client, jobs["warned"].id)


def test_a_paused_job_is_frozen_and_keeps_its_resources(client, tmp_path):
    experiment = submit(client, j={"command": f"echo $$; {gate(tmp_path / 'go')}", "gpus": 4})
    ref = f"{experiment}/j"
    printed(client, ref, "\n")
    shell = psutil.Process(int(output(client, ref)))
    client.pause(ref)
    until(lambda: shell.status() in (psutil.STATUS_STOPPED, psutil.STATUS_DISK_SLEEP))
    (tmp_path / "go").touch()
    assert (client.job(ref).state, client.node("node").free.gpus) == ("paused", 0)
    client.unpause(ref)
    assert experiment.wait(60).state == "succeeded"


def test_a_preempted_job_saves_and_resumes_without_using_a_retry(client):
    train = (
        "cat saved && exit; trap 'echo step 7 > saved; exit 1' TERM; echo up; while :; do sleep 0.05; done"
    )
    low = submit(client, j={"command": train, "gpus": 4, "preemptible": True})
    printed(client, f"{low}/j", "up")
    urgent = finish(client, j={"command": "true", "gpus": 1, "priority": 5})["j"]
    job = low.wait(60).jobs[0]
    assert (job.state, [attempt.reason for attempt in job.attempts]) == ("succeeded", ["preempted", "exit"])
    assert output(client, job.id) == "step 7\n"
    assert span(urgent)[1] <= span(job)[0]


def test_priority_orders_the_queue_and_can_be_changed(client):
    whole = {"command": "true", "gpus": 4}
    blocker = submit(client, j=whole | {"command": FOR_EVER})
    reach(client, f"{blocker}/j", "running")
    waiting = submit(client, early=whole, raised=whole, high=whole | {"priority": 1})
    client.set_priority(f"{waiting}/raised", 2)
    blocker.cancel()
    assert [job.name for job in sorted(waiting.wait(60).jobs, key=span)] == ["raised", "high", "early"]


def test_a_quota_limits_its_user_and_nobody_else(client, cluster):
    ada = Client(cluster.url, client.create_token("quota-ada").token)
    client.set_policy({"max_gpus": 1}, user="quota-ada")
    try:
        flood = submit(ada, j={"command": FOR_EVER, "gpus": 1, "count": 3})
        reach(ada, f"{flood}/j.0", "running")
        assert "quota" in ada.why(f"{flood}/j.1").summary
        assert finish(client, j={"command": "true", "gpus": 3})["j"].state == "succeeded"
        assert flood.show().counts == {"running": 1, "queued": 2}
        with pytest.raises(Refused, match="priority"):
            submit(ada, j={"command": "true", "priority": 1})
    finally:
        client.set_policy({"max_gpus": None}, user="quota-ada")
    reach(ada, f"{flood}/j.2", "running")


def test_a_million_jobs_are_submitted_and_cancelled(client):
    experiment = submit(client, j={"command": FOR_EVER, "count": 1_000_000, "gpus": 4})
    assert client.job(f"{experiment}/j.999999").state == "queued"
    experiment.cancel()
    assert client.wait(experiment.id, 60).counts == {"cancelled": 1_000_000}


@pytest.mark.skipif(not WORKFLOWS.is_dir(), reason="needs the WfCommons workflows")
@pytest.mark.parametrize(
    ("file", "size"),
    [("montage-chameleon-2mass-015d-001.json", 310), ("1000genome-chameleon-2ch-100k-001.json", 52)],
)
def test_a_real_workflow_runs_in_dependency_order(client, tmp_path, file, size):
    workflow = json.loads((WORKFLOWS / file).read_text())["workflow"]
    seconds = {task["id"]: task["runtimeInSeconds"] / 200 for task in workflow["execution"]["tasks"]}
    parents = {task["id"]: task["parents"] for task in workflow["specification"]["tasks"]}
    trace = tmp_path / "trace"
    command = "echo start {0} >> {1}; sleep {2:.3f}; echo end {0} >> {1}"
    jobs = {
        name: {"command": command.format(name, trace, seconds[name]), "needs": parents[name]}
        for name in parents
    }
    assert client.submit({"jobs": jobs}).wait(150).counts == {"succeeded": size}
    lines = trace.read_text().splitlines()
    place = {line: number for number, line in enumerate(lines)}
    assert len(lines) == len(place) == 2 * size
    assert all(
        place[f"end {parent}"] < place[f"start {name}"] for name in parents for parent in parents[name]
    )
