"""compose/: the files are valid, and their commands and settings work as plain processes.

A volume becomes a folder, and a container's name and ports become free ports on loopback. tests/containers builds the
image.
"""

import contextlib
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml

from rota.agents.keeper.launch import end_keeper
from rota.config.kafka import KafkaSettings
from rota.local.ports import is_free
from rota.sdk.client import Client
from rota.sdk.errors import Unreachable
from rota.sdk.login import read_login
from rota.streams.kafka.admin import Admin
from rota.streams.kafka.errors import KafkaUnreachable
from tests.support.cluster import ROTA, clean_environment
from tests.support.waiting import free_port, until

COMPOSE = Path(__file__).parents[2] / "compose"


def services(*files):
    flags = [part for file in files for part in ("-f", file)]
    return yaml.safe_load(subprocess.check_output(["docker-compose", *flags, "config"], cwd=COMPOSE))[
        "services"
    ]


class Processes:
    """Runs services of a Compose file, and ends them with the `with` block."""

    def __init__(self, file, folder):
        self.services = {name: found for name, found in services(file).items() if found["image"] == "rota"}
        self.folder = folder
        self.running = {}
        self._ports = {}
        (folder / "node").mkdir()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.running):
            # `rota up` has children to stop.
            self.running[name].send_signal(signal.SIGTERM if name == "rota" else signal.SIGKILL)
        for process in self.running.values():
            process.wait()
        for volume in ("home", "node"):
            end_keeper(self.folder / volume / "agent")

    def start(self, name):
        service = self.services[name]
        # `docker-compose config` leaves a dollar doubled.
        words = [
            word.replace("$$", "$") for word in service.get("entrypoint", ROTA) + service.get("command", [])
        ]
        environment = clean_environment(self._local(name, "/var/lib/rota"))
        environment |= {
            key: self._local(name, value) for key, value in service.get("environment", {}).items()
        }
        environment["PATH"] = f"{Path(sys.executable).parent}:{environment['PATH']}"
        with (self.folder / f"{name}.log").open("ab") as log:
            command = [self._local(name, word) for word in words]
            self.running[name] = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
        return self.running[name]

    def kill(self, name):
        process = self.running.pop(name)
        process.kill()
        process.wait()

    def wait_for(self, question):
        """Wait for the condition's first true value, and fail if any service exits meanwhile."""

        def answer():
            assert not any(process.poll() for process in self.running.values()), self.logs()
            with contextlib.suppress(Unreachable, KafkaUnreachable):
                return question()

        return until(answer, 200, interval=0.3, message=self.logs)

    def client(self, volume):
        saved = self.wait_for(lambda: read_login(self.folder / volume / "client.json"))
        return Client(saved.url, saved.token, authority=saved.authority)

    def logs(self):
        return "\n".join(f"--- {log.name}\n{log.read_text()[-1500:]}" for log in self.folder.glob("*.log"))

    def _local(self, name, text):
        mounts = {
            target: source for source, target, _ in (v.split(":") for v in self.services[name]["volumes"])
        }
        mounts.setdefault("/var/lib/rota-blobs", "blobs")  # named by `provision`, used by the gateways
        text = re.sub(
            r"/(etc|var/lib)/rota[\w-]*", lambda path: str(self.folder / mounts.get(path[0], name)), text
        )
        text = re.sub(r"\b(\w+):(\d{4})\b", lambda found: f"127.0.0.1:{self.port(*found.groups())}", text)
        return (
            str(self.port(name, text))
            if text.isdigit() and len(text) == 4
            else text.replace("0.0.0.0", "127.0.0.1")
        )

    def port(self, service, inside):
        if (service, inside) not in self._ports:
            # A broker also takes the port after its own.
            self._ports[service, inside] = until(
                lambda: (port := free_port()) % 2 == 0 and is_free(port + 1) and port
            )
        return self._ports[service, inside]


@pytest.mark.parametrize("base", ["compose.yaml", "compose.ha.yaml"])
def test_the_gpu_overlay_fits_and_every_mounted_path_exists(base):
    found = services(base, "compose.gpu.yaml")
    assert found["rota"]["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]
    paths = [
        v.partition(":")[0] for service in found.values() for v in service["volumes"] if v.startswith("/")
    ]
    assert paths and all(Path(path).exists() for path in paths)


def test_the_systemd_units_verify_and_their_commands_parse(tmp_path):
    for unit in (COMPOSE / "systemd").glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/rota/bin/rota", ROTA[0]))
        command = re.search(r"^ExecStart=\S+ (.*)$", unit.read_text(), re.M)[1].replace("%i", "1").split()
        subprocess.run([*ROTA, *command, "--help"], check=True, capture_output=True)
    checked = subprocess.run(
        ["systemd-analyze", "verify", *tmp_path.iterdir()], capture_output=True, text=True
    )
    assert checked.returncode == 0 and "rota" not in checked.stderr, checked.stderr


def test_the_one_machine_file_runs_a_job(tmp_path):
    with Processes("compose.yaml", tmp_path) as processes:
        processes.start("rota")
        client = processes.client("home")
        assert client.submit({"jobs": {"main": {"command": "true"}}}).wait(60).state == "succeeded"


def test_the_highly_available_file_works_on_without_a_broker_the_leader_and_a_gateway(tmp_path):
    with Processes("compose.ha.yaml", tmp_path) as processes:
        assert processes.start("provision").wait() == 0, processes.logs()
        settings = tomllib.loads((tmp_path / "settings/rota.toml").read_text())
        kafka = KafkaSettings(
            servers=settings["kafka"],
            user="server",
            password=settings["kafka_password"],
            authority=tmp_path / "settings" / settings["kafka_authority"],
        )

        def journal():
            return Admin(kafka).metadata("rota.journal").topics["rota.journal"].partitions[0]

        # In containers all start at once, and the restart policy brings back those that came too early.
        for name in ("broker1", "broker2", "broker3"):
            processes.start(name)
        processes.wait_for(lambda: len(Admin(kafka).metadata().brokers) == 3)
        for name in ("processor1", "processor2", "gateway1", "gateway2"):
            processes.start(name)
        client = processes.client("settings")
        processes.wait_for(client.status)
        assert processes.start("invite").wait() == 0, processes.logs()
        processes.start("rota")
        assert processes.running.keys() == processes.services.keys()
        processes.wait_for(lambda: client.nodes() and len(journal().isrs) == 3)

        (tmp_path / "code").mkdir()
        (tmp_path / "code/hello.sh").write_text("echo still here\n")
        first = client.submit(
            {"code": ".", "jobs": {"main": {"command": "sh hello.sh"}}}, folder=tmp_path / "code"
        )
        assert first.wait(90).state == "succeeded"

        leader = client.status().metrics_url
        leading = next(
            name for name in ("processor1", "processor2") if f":{processes.port(name, '8643')}/" in leader
        )
        for name in (f"broker{journal().leader}", leading, "gateway1"):
            processes.kill(name)

        again = client.rerun(first.id)
        assert again.wait(120).state == "succeeded", processes.logs()
        assert again.logs("main") == b"still here\n"
        assert client.status().metrics_url != leader
        assert client.audit().violations == []
