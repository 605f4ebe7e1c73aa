"""What only the container runtimes do, on a real engine."""

import base64
import json
import subprocess

import pytest

from rota.schemas.spec.experiment import Workspace
from tests.support.docker import IMAGE
from tests.support.node import Node
from tests.support.nvml import Cards, build_library
from tests.support.registry import Registry


@pytest.fixture(scope="module")
def node(broker, docker_engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("node")
    (folder / "allowed").mkdir()
    (folder / "allowed").chmod(0o777)
    with Node(broker.fresh(), folder, "--allow-mount", folder / "allowed", env=docker_engine.env) as running:
        yield running


def in_image(node, *commands, shape=None, **launch):
    return node.run(*commands, shape={"runtime": "image", **(shape or {})}, launch={"image": IMAGE, **launch})


def jobs_containers(engine):
    return engine.client.containers(all=True, filters={"label": "rota.mark"})


def test_a_new_container_has_limits_an_init_no_gpu_and_is_removed(node, docker_engine):
    command = 'echo "$NVIDIA_VISIBLE_DEVICES ${CUDA_VISIBLE_DEVICES-unset} $(id -u)" > /tmp/seen'
    shape = {"cpu_millis": 500, "memory_bytes": 64 << 20}
    job = in_image(node, command, "cat /tmp/seen; sleep 300", shape=shape, shm_size=8 << 20).printed("\n")
    assert job.log_so_far() == b"void unset 65534\n"
    (container,) = jobs_containers(docker_engine)
    host = docker_engine.client.inspect_container(container["Id"])["HostConfig"]
    assert [host[key] for key in ("NanoCpus", "Memory", "MemorySwap", "ShmSize", "Init")] == [
        500_000_000,
        64 << 20,
        64 << 20,
        8 << 20,
        True,
    ]
    job.stop().ended()
    assert node.inventory.docker and not node.inventory.containers
    assert not jobs_containers(docker_engine)


def test_shared_memory_is_roomy_and_files_are_not_roots(node):
    allowed = node.folder / "allowed"
    command = "dd if=/dev/zero of=/dev/shm/x bs=1M count=256 && touch /data/made $ROTA_OUTPUT_DIR/made"
    job = in_image(node, command, "touch /frozen/other", mounts=[f"{allowed}:/data", f"{allowed}:/frozen:ro"])
    assert job.outcome == ("exit", 1) and b"Read-only" in job.log
    assert (allowed / "made").stat().st_uid == (job.output_dir / "made").stat().st_uid == 65534


def test_a_container_runs_in_the_submitters_folder_where_it_can(node, tmp_path):
    def where(folder, **start):
        options = {"shape": {"runtime": "image"}, "launch": {"image": IMAGE}}
        job = node.run(["pwd"], workspace=Workspace(folder=str(folder)), **options, **start)
        return job.log.decode().strip().replace(str(job.output_dir), "outputs")

    assert where(node.folder / "allowed") == str(node.folder / "allowed")
    tmp_path.chmod(0o700)
    assert where(tmp_path) == where(tmp_path / "absent", without_folder=True) == "outputs"


def test_only_allowed_folders_are_mounted(node):
    allowed = node.folder / "allowed"
    (allowed / "link").symlink_to(node.state)
    for host in (node.state, allowed / ".." / "state", allowed / "link", f"{allowed}-too"):
        ended = in_image(node, "true", mounts=[f"{host}:/data"]).ended()
        assert ended.reason == "start_error" and "--allow-mount" in ended.message
    assert "No such file" in in_image(node, "true", mounts=[f"{allowed}/missing:/data"]).ended().message


def test_fifty_containers_that_print_a_word_and_exit_all_have_it_in_their_logs(node):
    for first in range(0, 50, 10):
        jobs = {number: in_image(node, ["echo", f"word{number}"]) for number in range(first, first + 10)}
        for number, job in jobs.items():
            assert job.log == b"word%d\n" % number, job.ended()


@pytest.fixture
def registry():
    with Registry() as serving:
        yield serving


def test_a_missing_image_is_pulled_and_one_that_cannot_be_is_named(node, registry):
    assert in_image(node, "echo pulled", image=f"{registry}/pulled:1").log.splitlines()[-1] == b"pulled"
    ended = in_image(node, "true", image=f"{registry}/absent:1").ended()
    assert ended.reason == "start_error" and f"{registry}/absent:1" in ended.message


def test_a_name_is_the_swarm_service_or_the_kubernetes_container_or_the_docker_name(node, docker_engine):
    swarm, kubernetes = {"com.docker.swarm.service.name": "web"}, {"io.kubernetes.container.name": "pod"}
    containers = [
        docker_engine.up("web.1", {**swarm, **kubernetes}),
        docker_engine.up("web.2", swarm),
        docker_engine.up("k8s_pod_0", kubernetes),
        docker_engine.up("plain"),
    ]
    try:
        node.until(lambda: node.inventory.containers == ["plain", "pod", "web", "web"])
        web = {"runtime": "container", "container": "web"}
        jobs = [node.run("echo ${ROTA_JOB}; sleep 300", shape=web).printed("main") for _ in range(2)]
        for container in containers[:2]:
            assert len(docker_engine.client.top(container)["Processes"]) > 1
        assert "no container named web is free" in node.run("true", shape=web).ended().message
        jobs[0].stop().ended()
        assert node.run("true", shape=web).outcome == ("exit", 0)
        assert len(docker_engine.client.containers()) == 4
    finally:
        for container in containers:
            docker_engine.client.remove_container(container, force=True)
    assert jobs[1].outcome != ("exit", 0)
    node.until(lambda: not node.inventory.containers)


def test_a_wiped_folder_removes_the_containers_that_it_had(node, docker_engine):
    in_image(node, "echo up; sleep 300").printed("up")
    node.kill()
    (node.state / "private" / "ledger").unlink()
    node.start()
    assert not jobs_containers(docker_engine)


def test_a_login_that_was_made_after_the_agents_start_is_used(kafka, docker_engine, registry, tmp_path):
    registry.login = base64.b64encode(b"ada:secret").decode()
    with Node(kafka, tmp_path, env=docker_engine.env | {"DOCKER_CONFIG": str(tmp_path)}) as node:
        assert in_image(node, "true", image=f"{registry}/pulled:1").outcome == ("start_error", None)
        (tmp_path / "config.json").write_text(
            json.dumps({"auths": {str(registry): {"auth": registry.login}}})
        )
        assert in_image(node, "true", image=f"{registry}/pulled:1").outcome == ("exit", 0)


def test_a_pull_that_stalls_shows_its_progress_and_can_be_cancelled(node, registry):
    registry.stalls = True
    job = in_image(node, "true", image=f"{registry}/pulled:1").printed(
        f"[rota: pulling {registry}/pulled:1: "
    )
    assert job.stop().outcome == ("cancelled", None)
    node.until(registry.hung_up.is_set)


def test_a_pull_has_a_time_limit(kafka, docker_engine, registry, tmp_path):
    registry.stalls = True
    with Node(kafka, tmp_path, "--pull-timeout", "1s", env=docker_engine.env) as node:
        ended = in_image(node, "true", image=f"{registry}/pulled:1").ended()
    assert ended.reason == "start_error" and "took over 1s; raise the agent's --pull-timeout" in ended.message


def test_in_a_running_container_gpus_are_named_by_uuid(kafka, docker_engine, tmp_path):
    env = Cards(tmp_path / "cards", ["Tesla T4"] * 2).environment(build_library(tmp_path))
    container = docker_engine.up("holds-one-gpu")
    try:
        with Node(kafka, tmp_path, env=docker_engine.env | env) as node:
            shape = {"runtime": "container", "container": "holds-one-gpu", "gpus": 1}
            assert (
                node.run("echo $CUDA_VISIBLE_DEVICES", shape=shape, gpus=[1]).log.decode()
                == f"{Cards.uuid(1)}\n"
            )
    finally:
        docker_engine.client.remove_container(container, force=True)


def test_a_gangs_container_may_lock_all_memory_or_says_that_it_may_not(node):
    job = node.run("ulimit -l", shape={"runtime": "image"}, launch={"image": IMAGE}, world_size=2)
    may_lift = subprocess.run(["sh", "-c", "ulimit -l unlimited"], capture_output=True).returncode == 0
    assert job.outcome == ("exit", 0)
    assert job.log == b"unlimited\n" if may_lift else b"so RDMA may fail" in job.log
