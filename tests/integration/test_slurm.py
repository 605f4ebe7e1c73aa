"""Slurm's commands as a member, on two nodes with GPUs. tests/differential compares them with Slurm's own."""

import subprocess
import sys

import pytest

from rota.sdk.client import Client
from rota.sdk.errors import Refused
from rota.streams.kafka.tail import Tail
from rota.streams.kafka.topics import PLANS
from tests.support import slurm_shell
from tests.support.cluster import Cluster
from tests.support.work import cancel_all, output, submit

LABELS = {"n1": ("partition=gpu", "ssd=true"), "n2": ("partition=gpu,long", "rack=r2")}


@pytest.fixture(scope="module")
def pair(broker, tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("slurm"), "--no-agent", broker=broker) as cluster:
        for name, labels in LABELS.items():
            hardware = ("--cpus", 4, "--memory", "8G", "--gpus", 2, "--gpu-model", "NVIDIA A100")
            cluster.add_agent(name, *hardware, *(f"--label={label}" for label in labels))
        token = cluster.client.create_token("bea", projects=["vision"]).token
        cluster.slurm_env = cluster.env | slurm_shell.install(cluster) | {"ROTA_TOKEN": token}
        with Client(cluster.url, token) as cluster.member:
            yield cluster


@pytest.fixture
def shell(pair, tmp_path):
    def run(snippet, status=0):
        done = slurm_shell.run(snippet, pair.slurm_env, tmp_path, 60)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    yield run
    cancel_all(pair.client)


def test_install_overwrites_no_other_program(pair, tmp_path):
    (tmp_path / "squeue").write_text("#!/bin/sh\n")
    assert "is not Rota's" in pair.rota("slurm", "install", tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["squeue"]
    assert len(pair.json("slurm", "install", pair.folder / "slurm")["commands"]) == 10


def test_a_batch_job_is_an_experiment_and_its_environment_is_in_no_topic(pair, shell, tmp_path):
    secret = "hunter2-" + tmp_path.name
    id = shell(
        f"KEY={secret} submit -W -J named --export=ALL,MORE={secret} --wrap 'echo ${{#KEY}} ${{#MORE}}'"
    ).stdout
    experiment = pair.client.experiment(int(id))
    assert (experiment.name, experiment.user, experiment.project) == ("named", "bea", "vision")
    assert output(pair.member, experiment.jobs[0].id) == f"{len(secret)} {len(secret)}\n"
    topics = b""
    for topic in PLANS:
        with Tail(pair.kafka, topic) as tail:
            topics += b"".join(record.value for batch in tail.catch_up() for record in batch)
    assert b"named" in topics and secret.encode() not in topics
    [row] = pair.client.all_jobs(experiments=[int(id)])
    with Client(pair.url, pair.client.create_token("eve").token) as other, pytest.raises(Refused):
        list(other.http.chunks(f"/v1/blobs/{row.tags['attachment']}"))


def test_each_step_and_task_gets_its_own_gpus(shell):
    script = """
        echo $SLURM_JOB_GPUS $SLURM_GPUS_ON_NODE
        srun -l printenv CUDA_VISIBLE_DEVICES | sort | xargs
        srun -l --gpus-per-task=1 printenv CUDA_VISIBLE_DEVICES | sort | xargs
        for n in 1 2; do
          srun -N1 -n1 -w n2 --gres=gpu:1 sh -c "touch up$n; until [ -e up1 -a -e up2 ]; do sleep 0.1; done; printenv CUDA_VISIBLE_DEVICES" &
        done | sort | xargs"""  # noqa: E501
    done = shell(f"sbatch -Q -W -o out -N2 --ntasks-per-node=2 --gres=gpu:a100:2 --wrap '{script}'; cat out")
    assert done.stdout.splitlines() == ["0,1 2", "0: 0,1 1: 0,1 2: 0,1 3: 0,1", "0: 0 1: 1 2: 0 3: 1", "0 1"]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ("--gpus=4", "2 2 gres:gpu:2 0"),
        ("-n8 --mem-per-cpu=1G", "2 8 N/A 4G"),
        ("--gpus-per-node=2 --cpus-per-gpu=2 --mem-per-gpu=1G", "1 4 gres:gpu:2 2G"),
        ("--exclusive --mem=0", "1 4 gres:gpu:2 8G"),
        ("-n8 -O -N1", "1 1 N/A 0"),
    ],
)
def test_a_job_is_sized_for_the_nodes(shell, options, shown):
    assert shell(f"squeue -h -o '%D %C %b %m' -j $(submit -H {options} --wrap :)").stdout == f"{shown}\n"


@pytest.mark.parametrize(
    ("job", "step", "seen"),
    [
        ("--gpus=2 --ntasks-per-gpu=2", "", "0 0 1 1"),
        ("-n2 --gpus=2", "--gpu-bind=map_gpu:1,0", "1 0"),
        ("-n2 --gpus-per-task=1", "--gpu-bind=none", "0,1 0,1"),
        ("--gpus=2", "--gres=gpu:0", ""),
    ],
)
def test_tasks_are_bound_to_gpus(shell, job, step, seen):
    script = f"srun -l {step} printenv CUDA_VISIBLE_DEVICES | sort | cut -c4- | xargs"
    assert shell(f"sbatch -Q -W -o out -N1 {job} --wrap '{script}'; cat out").stdout == f"{seen}\n"


def test_exclusive_steps_take_turns_on_the_jobs_gpu(shell):
    step = 'srun -n1 --exclusive sh -c "mkdir lock && sleep 0.3 && echo ok >> done && rmdir lock"'
    assert (
        shell(f"sbatch -Q -W -n2 --gres=gpu:1 --wrap '{step} & {step}; wait'; cat done").stdout == "ok\nok\n"
    )


def test_a_waiting_task_shows_its_own_time_limit(shell):
    update = "id=$(submit -H -a 1-3 -t 20 --wrap :); scontrol up job ${id}_2 TimeLimit=30"
    assert shell(f"{update}; squeue -h -o '%K %l'").stdout == "1,3 20:00\n2 30:00\n"


def test_sacct_lists_each_run_of_a_requeued_job(shell):
    script = '[ -n "$SLURM_RESTART_COUNT" ] || scontrol requeue $SLURM_JOB_ID'
    assert shell(f"sacct -DXnP -o State -j $(submit -W --wrap '{script}')").stdout == "REQUEUED\nCOMPLETED\n"


def test_the_lines_of_several_nodes_stay_whole(shell):
    count = "srun seq 30000 | sort -n | uniq -c | grep -c '^ *4 '"
    assert shell(f'sbatch -Q -W -o out -N2 --ntasks-per-node=2 --wrap "{count}"; cat out').stdout == "30000\n"


def test_partitions_and_constraints_are_labels(shell):
    run = "sbatch -Q -W -o nodes --open-mode=append --wrap 'echo $SLURMD_NODENAME $SLURM_JOB_PARTITION'"
    done = shell(f"{run} -p long; {run} -p gpu -C ssd; {run} -C rack=r2; cat nodes; sinfo -h -o '%P %N'")
    assert done.stdout == "n2 long\nn1 gpu\nn2 all\nall* n[1-2]\ngpu n[1-2]\nlong n2\n"


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("sbatch -p nope --wrap :", "invalid partition specified: nope"),
        ("sbatch -p long -C ssd --wrap :", "no node meets every constraint"),
        ("sbatch -A other --wrap :", "other"),
        ("sbatch --container-image=x --wrap :", "cannot follow --container-image"),
        ("sbatch -d 'afterok:1?afterok:2' --wrap :", "any one of them"),
        ("sbatch -d afterok:99999 --wrap :", "there is no job 99999"),
        ("sbatch --nice=-5 --wrap :", "max_priority"),
        ("srun -n2 --mpi=pmix true", "no PMI"),
    ],
)
def test_what_would_change_the_result_is_refused(shell, command, cause):
    assert cause in shell(command, status=1).stderr


def test_options_that_cannot_matter_give_one_warning(shell):
    done = shell("sbatch -H --qos=high --licenses=x --hint=nomultithread --wrap :")
    assert done.stderr == "sbatch: warning: ignoring --qos, --licenses, --hint\n"


def test_a_script_from_windows_and_a_login_shell_work(shell, tmp_path):
    (tmp_path / "job.sh").write_bytes(
        b"\xef\xbb\xbf#!/bin/bash -l\r\n#SBATCH -o logs/new/out\r\nsrun echo ok\r\n"
    )
    assert shell("sbatch -Q -W job.sh; tail -1 logs/new/out").stdout == "ok\n"


def test_export_none_keeps_only_what_is_named(shell):
    done = shell(
        "A=1 B=2 sbatch -Q -W -o out --export=B,C=3 --wrap 'echo \"[$A] $B $C\"; srun printenv B'; cat out"
    )
    assert done.stdout == "[] 2 3\n2\n"


def test_a_task_of_aftercorr_is_cancelled_if_its_counterpart_failed(shell):
    first = "$(submit -a 0-1 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID')"
    done = shell(f"outcome $(submit -a 0-1 -d aftercorr:{first} -o ran-%a --wrap :); ls")
    assert done.stdout == "COMPLETED|0:0\nCANCELLED|0:0\nran-0\n"


def test_rotas_own_jobs_are_listed_and_cancelled(pair, shell):
    id = submit(
        pair.member, a={"command": "true", "paused": True}, b={"command": "true", "needs": "a", "count": 3}
    ).id
    done = shell(f"squeue -h -u $(id -un) -o '%i %r'; scancel {id}_2; squeue -h -o %i -j {id}")
    assert done.stdout == f"{id}_0 JobHeldUser\n{id}_[1-3] Dependency\n{id}_0\n{id}_[1,3]\n"


def test_the_list_of_jobs_is_paged_and_hides_other_projects(pair, shell):
    id = (
        pair.member.submit({"jobs": {"a": {"command": "true", "count": 5}, "b": {"command": "true"}}})
        .wait(60)
        .id
    )
    hidden = submit(pair.client, a={"command": "true", "paused": True}).id
    rows = list(pair.member.http.pages("/v1/jobs", dict, None, 2, experiments=f"{id},{hidden}"))
    assert [row["job"]["name"] for row in rows] == ["a.0", "a.1", "a.2", "a.3", "a.4", "b"]


def test_a_members_accounts_are_their_projects(shell):
    done = shell("sacctmgr -n -s list user bea format=account%8; sshare -U -n -P --format Account,User")
    assert done.stdout == "  vision \nvision|bea\n"


def test_a_comment_cannot_steer_the_terminal(shell):
    assert shell(r"squeue -h -o %k -j $(submit -H --comment=$'a\e[2J\nb' --wrap :)").stdout == "a?[2J?b\n"


def test_a_converted_script_runs_without_slurms_commands(pair, tmp_path):
    lines = [
        "#!/bin/bash",
        "#SBATCH -J moved -n2 -a 1-3:2 -t 5 -o x.out",
        "srun -u echo $SLURM_JOB_NAME $SLURM_ARRAY_TASK_ID",
    ]
    (tmp_path / "job.sh").write_text("\n".join([*lines, "exit $((SLURM_PROCID >= SLURM_NTASKS))\n"]))
    converted = pair.rota("convert", tmp_path / "job.sh")
    assert "--output is left out" in converted.stderr and "srun" not in converted.stdout
    (tmp_path / "job.yaml").write_text(converted.stdout)
    experiment = pair.client.submit(tmp_path / "job.yaml").wait(60)
    assert [(job.state, job.resources.ranks, job.resources.time_limit) for job in experiment.jobs] == [
        ("succeeded", 2, 300)
    ] * 2
    assert output(pair.client, experiment.jobs[1].id, rank=1) == "moved 3\n"


def test_the_commands_import_neither_click_nor_yaml(pair):
    for command in ("sbatch", "squeue"):
        env = pair.slurm_env
        arguments = [sys.executable, "-X", "importtime", pair.folder / "slurm" / command, "--version"]
        imports = subprocess.run(arguments, env=env, capture_output=True, text=True, check=True).stderr
        assert "rota.sdk.client" in imports and " click" not in imports and " yaml" not in imports
