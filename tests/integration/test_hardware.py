"""A member's jobs on two nodes with real agents: one has fake cards, and one a health check and FPGAs."""

import os
import shutil

import pytest

from rota.sdk.client import Client
from tests.support.cluster import NODE, Cluster
from tests.support.nvml import GIB, Cards, build_library
from tests.support.waiting import until
from tests.support.work import FOR_EVER, cancel_all, finish, gate, output, printed, reach, submit


@pytest.fixture(scope="module")
def shared(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hardware")
    cards = Cards(folder / "cards", ["NVIDIA A100-SXM4-40GB"] * 4)
    cards.link(0, 2)
    cards.slice(3, "1g.5gb")
    env = cards.environment(build_library(folder))
    with Cluster(folder, "--cpus", "8", "--sample-seconds", "0.2", broker=broker, env=env) as cluster:
        check = f"! cat {folder}/trouble 2>/dev/null"
        flags = ("--health-check", check, "--health-check-seconds", "0.2", "--outputs", folder / "outputs")
        cluster.add_agent("lab", "--gpus", "0", "--resource", "fpga=2", "--cpus", "8", *flags)
        token = cluster.client.create_token("bea").token
        cluster.cards, cluster.as_member = cards, {"ROTA_TOKEN": token}
        with Client(cluster.url, token) as cluster.member:
            yield cluster


@pytest.fixture
def lab(shared):
    yield shared
    cancel_all(shared.client)


def test_a_job_gets_a_slice_by_its_profile_and_a_pair_by_its_link(lab):
    show = ("--", "printenv", "CUDA_VISIBLE_DEVICES")
    assert (
        lab.rota("run", "--gpus", 1, "--gpu-model", "1g.5gb", *show, env=lab.as_member).stdout
        == "MIG-400aa00\n"
    )
    pair = lab.rota("run", "--gpus", 2, "--gpu-memory", "40G", *show, env=lab.as_member).stdout
    assert pair == f"{Cards.uuid(0)},{Cards.uuid(2)}\n"


def test_the_sharer_that_goes_past_its_share_is_the_one_stopped(lab):
    job = {"command": f"echo $$; {FOR_EVER}", "gpus": 0.5, "gpu_model": "A100", "count": 2}
    refs = [f"{number}/a.{index}" for number in [submit(lab.member, a=job).id] for index in (0, 1)]
    for ref in refs:
        printed(lab.member, ref, "\n")
    [index] = {lab.member.job(ref).attempts[0].ranks[0].gpus[0] for ref in refs}
    modest, greedy = (int(output(lab.member, ref)) for ref in refs)
    lab.cards.set(index, processes=f"{modest} {19 * GIB} 10\n{greedy} {21 * GIB} 10")
    stopped = reach(lab.member, refs[1], "failed")
    lab.cards.set(index, processes="")
    assert (stopped.reason, lab.member.job(refs[0]).state) == ("oom", "running")
    assert f"21G of GPU {index}, where its share is 20G" in stopped.message


def test_why_says_which_process_has_a_gpu(lab):
    lab.cards.set(1, processes=f"{os.getpid()} {8 * GIB} 0")
    until(lambda: lab.member.node(NODE).gpus[1].taken)
    number = submit(lab.member, a={"command": "true", "gpus": 3, "gpu_model": "A100"}).id
    assert f"pid {os.getpid()}, of the account" in lab.rota("why", number, env=lab.as_member).stdout
    lab.cards.set(1, processes="")
    assert lab.member.wait(number, 60).state == "succeeded"


def test_resources_of_a_node_and_of_the_cluster(lab):
    lab.rota("policy", "set", "resources=matlab=1")
    assert "resources=matlab=1" in lab.rota("policy", "show").stdout
    flags = ("--resource", "fpga=1", "--resource", "matlab=1", "--count", 2)
    number = lab.json("run", "-d", *flags, "--", "sleep", 600, env=lab.as_member)["id"]
    job = reach(lab.member, f"{number}/main.0", "running")
    assert (job.attempts[0].ranks[0].node, job.resources.resources) == ("lab", {"fpga": 1, "matlab": 1})
    assert "the cluster has 1, with 1 in use" in lab.member.why(f"{number}/main.1").summary
    assert "1/2 fpga free" in lab.rota("nodes", env=lab.as_member).stdout
    lab.client.set_policy({"resources": {"matlab": 2}})
    reach(lab.member, f"{number}/main.1", "running")


def test_a_health_check_drains_the_node_with_its_output(lab):
    (lab.folder / "trouble").write_text("fan 3\nhas \x1b stopped\n")
    until(lambda: lab.member.node("lab").state == "drained")
    assert lab.member.node("lab").drain_reason == "its health check fails: fan 3 has  stopped"
    (lab.folder / "trouble").unlink()
    until(lambda: lab.member.node("lab").state == "ready")


def test_a_node_that_can_start_nothing_is_drained_and_one_with_mistyped_jobs_is_not(lab):
    for _ in range(4):
        assert finish(lab.member, a={"command": ["pyhton"], "node": "lab"})["a"].reason == "start_error"
    assert lab.member.node("lab").state == "ready"
    shutil.rmtree(lab.folder / "outputs")
    (lab.folder / "outputs").write_text("a mount has gone")
    for _ in range(3):
        finish(lab.member, a={"command": "true", "node": "lab"})
    assert "failed to start in a row" in lab.member.node("lab").drain_reason
    assert "node_broken" in {finding.code for finding in lab.client.doctor().findings}


def test_a_job_that_an_xid_ended_runs_again_on_another_gpu(lab):
    fault = "printf '\\n79 4294967295' >> $XIDS; exit 1"
    command = f"[ $ROTA_ATTEMPT = 2 ] || {{ {gate(lab.folder / 'go')}; {fault}; }}"
    (lab.folder / "xids").symlink_to(lab.folder / "chosen")
    job = {"command": command, "gpus": 1, "gpu_model": "A100", "env": {"XIDS": str(lab.folder / "xids")}}
    ref = f"{submit(lab.member, a=job).id}/a"
    [index] = reach(lab.member, ref, "running").attempts[0].ranks[0].gpus
    (lab.folder / "chosen").symlink_to(lab.cards.folder / f"{index}/xids")
    (lab.folder / "go").touch()
    first, second = reach(lab.member, ref, "succeeded").attempts
    assert second.ranks[0].gpus != [index]
    events = lab.member.http.call("GET", "/v1/events", list, job=ref, type="rota.attempt.ended.v1")
    assert f"{Cards.uuid(index)}) failed: Xid 79" in first.message
    assert first.message in [event["data"]["message"] for event in events]
    assert f"GPU {index} is unhealthy: Xid 79" in lab.rota("nodes").stdout
    assert lab.client.audit().violations == []
