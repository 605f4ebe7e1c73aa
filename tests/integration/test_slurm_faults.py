"""Slurm's commands on nodes that share no disk and through failures, and an agent inside an allocation."""

import subprocess
import time

import pytest

from tests.support import slurm_shell
from tests.support.cluster import ROTA, Cluster
from tests.support.isolated import IsolatedCluster
from tests.support.waiting import until
from tests.support.work import output, printed, reach, submit


@pytest.fixture(scope="module")
def isolated(broker, tmp_path_factory):
    with IsolatedCluster(tmp_path_factory.mktemp("isolated"), "--cpus", "2", broker=broker) as cluster:
        cluster.slurm_env = cluster.env | cluster.member_env | slurm_shell.install(cluster)
        yield cluster


def shell(cluster, snippet):
    done = slurm_shell.run(snippet, cluster.slurm_env, cluster.work)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_job_runs_without_the_submitters_folder_and_its_files_are_its_outputs(isolated):
    id = shell(
        isolated, "WORD=far submit -W -N2 --wrap 'srun -l printenv WORD | sort; echo 1 > made'"
    ).strip()
    job = isolated.member.job(f"{id}/batch")
    assert output(isolated.member, job.id).endswith("0: far\n1: far\n")
    assert "lacks the folder" in job.attempts[-1].warnings[0]
    listed = isolated.rota("ls-files", job.id, env=isolated.member_env).stdout
    assert "made" in listed and f"slurm-{id}.out" in listed


def test_a_step_across_nodes_survives_the_death_of_the_leader_and_the_gateway(isolated):
    task = 'trap "echo done \\$SLURM_PROCID; exit 0" USR1; echo up $SLURM_PROCID; while :; do sleep 0.1 & wait; done'
    ref = shell(isolated, f"submit -N2 <<'EOF'\n#!/bin/sh\nsrun sh -c '{task}'\nEOF").strip() + "/batch"
    for rank in (0, 1):
        printed(isolated.member, ref, f"up {rank}")
    isolated.kill("processor")
    isolated.kill("gateway")
    until(lambda: isolated.rota("ls", status=None).returncode == 0)
    assert (
        shell(isolated, f"scancel -s USR1 {ref.partition('/')[0]}; outcome {ref.partition('/')[0]}")
        == "COMPLETED|0:0\n"
    )
    assert {"done 0", "done 1"} <= set(output(isolated.member, ref).splitlines())
    assert isolated.client.audit().violations == []


def test_an_allocation_ends_when_its_srun_is_killed(isolated):
    command = ["srun", "-J", "orphan", "sh", "-c", "echo up; sleep 600"]
    options = {
        "env": isolated.slurm_env,
        "cwd": isolated.work,
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
    }
    with subprocess.Popen(command, **options) as srun:
        assert srun.stdout.readline() == b"up\n"
        srun.kill()
    [experiment] = isolated.member.experiments(search="orphan")
    assert isolated.member.wait(experiment.id, 60).state == "cancelled"


def test_an_agent_offers_only_its_allocation_and_leaves_with_it(broker, tmp_path):
    with Cluster(tmp_path, "--no-agent", broker=broker) as cluster:
        client = cluster.client
        allocation = {
            "SLURM_JOB_ID": "77",
            "SLURM_CPUS_ON_NODE": "3",
            "SLURM_MEM_PER_CPU": "500",
            "SLURM_JOB_END_TIME": str(int(time.time()) + 3600),
            "CUDA_VISIBLE_DEVICES": "1",
        }
        agent = cluster.add_agent("pilot", "--gpus", 2, env=allocation)
        node = client.node("pilot")
        assert (node.cpus, node.memory, [gpu.index for gpu in node.gpus]) == (3, 1500 << 20, [1])
        assert "leaves at" in cluster.rota("nodes").stdout
        resumes = 'cd "$ROTA_OUTPUT_DIR"; cat state && exit; echo saved > state; echo up; sleep 600'
        id = submit(client, long={"command": "true", "time_limit": "2h"}, resumes={"command": resumes}).id
        printed(client, f"{id}/resumes", "up")
        assert "would outlast pilot" in client.why(f"{id}/long").summary

        agent.terminate()
        assert agent.wait(60) == 0, agent.log_file.read_text()
        reach(client, f"{id}/resumes", "queued")
        cluster.add_agent("lasting")
        assert client.wait(id, 60).state == "succeeded"
        assert output(client, f"{id}/resumes").endswith("saved\n")
        until(lambda: [node.name for node in client.nodes()] == ["lasting"])

        brief = cluster.add_agent("brief", "--lifetime", "4s")
        assert brief.wait(60) == 0, brief.log_file.read_text()
        assert client.node("brief").evacuation.state == "done"


def test_an_agent_in_the_shell_of_salloc_is_refused(tmp_path):
    env = {"SLURM_JOB_ID": "7", "ROTA_HOME": str(tmp_path)}
    done = subprocess.run([*ROTA, "agent"], env=env, capture_output=True, text=True)
    assert done.returncode and "srun rota agent" in done.stderr
