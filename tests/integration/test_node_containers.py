"""What only the container runtimes do, on a real engine."""

import gzip
import hashlib
import http.server
import json
import subprocess
import threading

import pytest

from rota.schemas.spec.experiment import Workspace
from tests.support.docker import IMAGE, busybox_layer
from tests.support.node import Node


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
    """Serves the test image, and no other, as `pulled:1`."""
    layer = busybox_layer()
    packed = gzip.compress(layer, 1)

    def digest(data):
        return "sha256:" + hashlib.sha256(data).hexdigest()

    def entry(kind, data):
        return {"mediaType": f"application/vnd.docker.{kind}", "size": len(data), "digest": digest(data)}

    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    rootfs = {"type": "layers", "diff_ids": [digest(layer)]}
    config = json.dumps(
        {"architecture": architecture, "os": "linux", "config": {}, "rootfs": rootfs}
    ).encode()
    kind = "application/vnd.docker.distribution.manifest.v2+json"
    parts = {
        "config": entry("container.image.v1+json", config),
        "layers": [entry("image.rootfs.diff.tar.gzip", packed)],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": kind, **parts}).encode()
    served = {"/v2/": b"{}", **{f"/v2/pulled/blobs/{digest(data)}": data for data in (config, packed)}}
    served |= {f"/v2/pulled/manifests/{name}": manifest for name in ("1", digest(manifest))}

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = served.get(self.path, b"{}")
            self.send_response(200 if self.path in served else 404)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_): ...

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_missing_image_is_pulled_and_one_that_cannot_be_is_named(node, registry):
    assert in_image(node, "echo pulled", image=f"{registry}/pulled:1").log == b"pulled\n"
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
