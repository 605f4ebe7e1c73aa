"""A real Docker engine of the tests' own, with one imported image, as no registry can be counted on."""

import contextlib
import io
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import docker

from tests.support.privileges import require_root
from tests.support.waiting import until

IMAGE = "rota-test:busybox"


class DockerEngine:
    """Give `env` to an agent. `client` is a `docker.APIClient`; `up(name)` starts a container that idles."""

    def __enter__(self):
        require_root()
        with contextlib.ExitStack() as stack:
            # Not under pytest's folder, whose path is too long for the engine's sockets.
            self.folder = folder = Path(tempfile.mkdtemp(prefix="rota-docker-"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            self.address = f"unix://{folder}/docker.sock"
            self.env = {"DOCKER_HOST": self.address}
            (folder / "empty.json").write_text("{}")
            command = ["dockerd", "--config-file", folder / "empty.json", "-H", self.address]
            command += [
                "--data-root",
                folder / "data",
                "--exec-root",
                folder / "run",
                "--pidfile",
                folder / "pid",
            ]
            command += ["--bridge=none", "--iptables=false", "--ip6tables=false"]
            command += ["--ip-forward=false", "--ip-masq=false"]
            self._command = command
            self._start()
            stack.callback(self._stop)
            self.client = docker.APIClient(self.address, version="1.41")
            stack.callback(self.client.close)
            until(self._answers, message=(folder / "log").read_text)
            stack.callback(self._remove_all)
            self.client.import_image_from_data(busybox_layer(), *IMAGE.split(":"))
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def up(self, name, labels=None, **host_config):
        """The id of a new running container. `host_config` takes, for instance, `binds=["/a:/a"]`."""
        config = self.client.create_host_config(network_mode="host", **host_config)
        made = self.client.create_container(
            IMAGE, ["sleep", "3600"], name=name, labels=labels, host_config=config
        )
        self.client.start(made["Id"])
        return made["Id"]

    def restart_on_a_network_of_its_own(self):
        """From now on the engine may make bridges and publish ports. `in_its_network` runs a command there."""
        self._stop()
        self._start("unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "engine")
        until(self._answers, message=(self.folder / "log").read_text)
        self.in_its_network = ("nsenter", "--net", "--target", str(self._process.pid))

    def _start(self, *wrapper):
        with (self.folder / "log").open("ab") as log:
            self._process = subprocess.Popen([*wrapper, *self._command], stdout=log, stderr=log)

    def _answers(self):
        assert self._process.poll() is None, (self.folder / "log").read_text()
        if (self.folder / "docker.sock").exists():
            with contextlib.suppress(OSError):
                return self.client.ping()
        return False

    def _remove_all(self):
        for container in self.client.containers(all=True):
            with contextlib.suppress(docker.errors.APIError):
                self.client.remove_container(container["Id"], force=True)

    def _stop(self):
        self._process.terminate()
        self._process.wait()
        subprocess.run(["umount", self.folder / "run/netns/default"], capture_output=True)


def busybox_layer(files=None):
    program = shutil.which("busybox")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:

        def add(name, kind, mode, target=""):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode, entry.linkname = kind, mode, target
            tar.addfile(entry)

        add("bin", tarfile.DIRTYPE, 0o755)
        add("tmp", tarfile.DIRTYPE, 0o1777)
        tar.add(program, "bin/busybox")
        for name, data in (files or {}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
        for name in set(subprocess.check_output([program, "--list"], text=True).split()) - {"busybox"}:
            add(f"bin/{name}", tarfile.SYMTYPE, 0o777, "busybox")
    return archive.getvalue()
