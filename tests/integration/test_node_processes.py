"""What only the process runtime does, and what a node does whatever the runtime."""

import json
import socket
import uuid

import pytest

from rota.agents.keeper.launch import keeper_pid
from rota.schemas.messages.reports import PortsChosen, TaskEnded, TaskStarted
from rota.schemas.spec.experiment import TaskSpec, Workspace
from tests.support.node import Node, processes_with, start_order, wait_for

PRINT_ENVIRONMENT = ["python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]


@pytest.fixture(scope="module")
def node(broker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    flags = ("--gpus", 2, "--secrets-dir", folder / "secrets", "--log-cap", "6M")
    with Node(broker.fresh(), folder, *flags, env={"AGENTS_OWN": "private"}) as running:
        yield running


def test_a_task_gets_the_documented_variables_and_none_of_the_agents(node):
    start = start_order(
        "900/train.3",
        PRINT_ENVIRONMENT,
        launch={"env": {"LR": "1e-3", "ROTA_NODE": "forged"}},
        shape={"cpu_millis": 2500},
        params={"fold": "010"},
        index=3,
        attempt=2,
        previous_node="n0",
    )
    env = json.loads(node.place(start).log)
    assert env.pop("PATH") == start.workspace.process_env["PATH"]
    assert all(env.pop(name) for name in ("HOME", "USER", "LANG"))
    env.pop("LC_CTYPE", None)  # Python's own
    assert env == {
        "LR": "1e-3",
        "fold": "010",
        "ROTA_EXPERIMENT": "900",
        "ROTA_JOB": "train.3",
        "ROTA_TASK": "t0",
        "ROTA_INDEX": "3",
        "ROTA_ATTEMPT": "2",
        "ROTA_NODE": "n1",
        "ROTA_PREVIOUS_NODE": "n0",
        "ROTA_OUTPUT_DIR": f"{node.state}/outputs/900/train.3",
        "ROTA_EXPERIMENT_DIR": f"{node.state}/outputs/900",
        "ROTA_METRICS_FILE": env["ROTA_METRICS_FILE"],
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": "2",
        "CUDA_VISIBLE_DEVICES": "",
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
    }


def test_a_gang_rank_gets_what_torchrun_reads(node):
    gang = {"world_size": 2, "master_address": "127.0.0.1", "master_port": 23456}
    job = node.run(PRINT_ENVIRONMENT, rank=1, gpus=[0, 1], shape={"gpus": 2}, **gang)
    expected = {
        "CUDA_VISIBLE_DEVICES": "0,1",
        "RANK": "1",
        "WORLD_SIZE": "2",
        "NODE_RANK": "1",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "23456",
        "PET_NNODES": "2",
        "PET_NODE_RANK": "1",
        "PET_NPROC_PER_NODE": "2",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": "23456",
    }
    assert expected.items() <= json.loads(job.log).items()
    assert not job.reports(PortsChosen)


def test_two_gangs_on_one_node_get_ports_of_their_own(node):
    command = "echo $MASTER_PORT $ROTA_PORT_JUPYTER; sleep 300"
    gang = {"world_size": 2, "master_address": "127.0.0.1", "launch": {"ports": ["jupyter"]}}
    jobs = [node.run(command, **gang).printed("\n") for _ in range(2)]
    ports = [int(port) for job in jobs for port in job.stop().log.split()]
    assert ports == [job.reports(PortsChosen)[0].ports[name] for job in jobs for name in ("", "jupyter")]
    assert len(set(ports)) == 4 and max(ports) < 32768
    socket.create_server(("127.0.0.1", ports[0])).close()


def test_a_task_has_default_signals_no_input_and_no_stray_descriptor(node):
    status = dict(
        line.split(":\t", 1) for line in node.run(["cat", "/proc/self/status"]).log.decode().splitlines()
    )
    assert int(status["SigBlk"], 16) == int(status["SigIgn"], 16) == 0
    assert node.run("cat; ls /proc/$$/fd; true").log == b"0\n1\n2\n"


def test_a_job_runs_in_its_workdir_or_its_folder_or_its_output_folder(node, tmp_path):
    (tmp_path / "below").mkdir()
    workspace = Workspace(folder=str(tmp_path), outputs=str(tmp_path / "out"))
    plain = node.run("pwd")
    assert plain.log.decode() == f"{plain.output_dir}\n"
    elsewhere = node.run("pwd", workspace=workspace)
    assert elsewhere.log.decode() == f"{tmp_path}\n" and elsewhere.output_dir.is_dir()
    assert (
        node.run("pwd", workspace=workspace, launch={"workdir": "below"}).log.decode()
        == f"{tmp_path}/below\n"
    )


def test_counted_tasks_run_in_turn_under_their_own_names(node):
    job = node.run(launch={"tasks": [TaskSpec("a", "echo $ROTA_TASK", 2), TaskSpec("b", "echo $ROTA_TASK")]})
    assert job.log == b"a.0\na.1\nb\n"
    assert [(type(report), report.task) for report in job.reports()[:-1]] == [
        (kind, task) for task in range(3) for kind in (TaskStarted, TaskEnded)
    ]


def test_a_task_that_a_signal_ends_says_so(node):
    assert node.run("kill -SEGV $$").outcome == ("signal", 139)


def test_a_descendant_is_found_without_its_session_parent_or_environment(node):
    marker = f"300.{uuid.uuid4().int % 10**9}"
    bystander = node.run("(setsid sleep 300 &); echo up; sleep 300").printed("up")
    assert node.run(f"(env -i setsid /bin/sleep {marker} >/dev/null 2>&1 &)").outcome == ("exit", 0)
    assert not processes_with(marker)
    assert not bystander.reports(TaskEnded)
    assert bystander.stop().outcome == ("cancelled", 143)


@pytest.mark.parametrize(
    "command", [["a\0b"], [], [""], ["/etc/passwd"], ["true", "x" * 200_000]], ids=range(5)
)
def test_a_command_that_cannot_be_run_fails_the_job_and_not_the_node(node, command):
    assert node.run(command).outcome == ("start_error", None)
    assert node.run("true").outcome == ("exit", 0)


def test_a_malformed_order_stops_nothing(node):
    for value in (b"", b"\xff", b"[]", b'{"type": "orders.v1"}', b'{"type": "orders.v9"}'):
        node.send_raw(value)
    assert node.run("true").outcome == ("exit", 0)
    assert "5 so far" in node.process.log_file.read_text()


def test_an_order_that_is_repeated_starts_nothing_more(node, tmp_path):
    job = node.run(f"echo once >> {tmp_path}/runs; {wait_for(tmp_path / 'go')}").started()
    node.order(job.start)
    node.sync()
    node.run(f"touch {tmp_path}/go")
    assert job.outcome == ("exit", 0)
    assert (tmp_path / "runs").read_text() == "once\n"


def test_a_rank_that_a_sync_leaves_out_is_killed(node):
    job = node.run("trap '' TERM; echo up; sleep 300").printed("up")
    del node.wanted[job.key]
    node.sync()
    assert job.outcome == ("node_lost", 137)


def test_a_gpu_is_never_given_out_past_the_whole_of_it(node):
    half = {"gpus": [1], "shape": {"gpus": 1, "gpu_millis": 500}}
    holders = [node.run("sleep 300", **half).started() for _ in range(2)]
    refused = node.run("true", **half).ended()
    assert (refused.reason, refused.message) == (
        "start_error",
        f"On n1, GPU 1 is already held by {holders[0].start.job}.",
    )
    assert "no GPU 7" in node.run("true", gpus=[7]).ended().message
    for holder in holders:
        holder.stop().ended()
    assert node.run("true", gpus=[1]).outcome == ("exit", 0)


@pytest.mark.parametrize("saved", [b"h\xc3\xa9llo", b"h\xc3\xa9llo\n", b"\xef\xbb\xbfh\xc3\xa9llo\r\n"])
def test_a_secret_comes_from_its_owners_folder_however_it_was_saved(node, saved):
    folder = node.folder / "secrets" / "alice"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "TOKEN").write_bytes(saved)
    launch = {"secrets": ["TOKEN"]}
    assert node.run('printf %s "$TOKEN"', launch=launch).log.decode() == "héllo"
    assert "secrets/bob/TOKEN" in node.run("true", launch=launch, user="bob").ended().message
    assert "héllo".encode() not in (node.state / "private" / "ledger").read_bytes()


def test_redraws_are_seen_live_in_a_few_records(node):
    job = node.run("for i in $(seq 10000); do printf '\\r%d' $i; done; sleep 300").printed("\r10000")
    assert len(job.chunks) < 100
    assert job.stop().log == b"".join(b"\r%d" % number for number in range(1, 10001))


def test_megabytes_without_a_newline_arrive_whole_and_as_text(node):
    job = node.run(["python", "-c", "print('x' + '€' * 1_700_000, end='')"])
    assert job.log.decode() == "x" + "€" * 1_700_000
    assert job.chunks[0].text


def test_past_the_cap_the_head_and_the_tail_are_kept_and_the_gap_is_marked(node):
    job = node.run("echo first; yes | head -c 50000000; echo last; exit 3")
    assert job.outcome == ("exit", 3)
    head, gap, tail = job.log.replace(b"]\n", b"\n[rota: ").split(b"\n[rota: ")
    assert (len(head), len(tail)) == (6 << 20, 1 << 20)
    assert head.startswith(b"first\n") and tail.endswith(b"y\nlast\n")
    assert int(gap.split()[0]) == 50_000_011 - len(head) - len(tail)


def test_an_endless_flood_can_be_cancelled(node):
    job = node.run(["yes"]).printed("y\n")
    assert job.stop().outcome == ("cancelled", 143)
    assert len(job.log) < (7 << 20) + 200


def test_nothing_of_an_ended_rank_is_kept_but_its_outputs(node):
    job = node.run("""echo out; echo '{"loss": 0.5}' >> $ROTA_METRICS_FILE""")
    assert (job.log, job.ended().metrics) == (b"out\n", {"loss": 0.5})
    node.until(
        lambda: not [*(node.state / "private" / "logs").iterdir(), *(node.state / "metrics").iterdir()]
    )
    assert keeper_pid(node.state)


@pytest.mark.parametrize(("gpus", "local_rank"), [([], "0"), ([1], "0"), ([0, 1], "unset")])
def test_only_a_rank_with_at_most_one_gpu_has_a_local_rank(node, gpus, local_rank):
    gang = {"world_size": 2, "master_address": "127.0.0.1", "master_port": 23456}
    job = node.run(
        "echo $NODE_RANK ${LOCAL_RANK-unset}", rank=1, gpus=gpus, shape={"gpus": len(gpus)}, **gang
    )
    assert job.log.decode() == f"1 {local_rank}\n"
