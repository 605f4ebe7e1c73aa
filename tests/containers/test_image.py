"""compose/Dockerfile built on a base from debootstrap, and a job run through compose/compose.yaml."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import clean_environment
from tests.support.docker import DockerEngine
from tests.support.docs import ROOT
from tests.support.waiting import until

BASE = "rota-test:debian"
MIRROR_SETTINGS = {
    Path("/usr/local/share/ca-certificates"): "usr/local/share/ca-certificates",
    Path("/etc/pip.conf"): "etc/pip.conf",
    Path.home() / ".m2/settings.xml": "root/.m2/settings.xml",
}
"""What lets the build reach the registries in the way that this machine does."""

pytestmark = pytest.mark.timeout(2400)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


def base_layer(folder):
    top = folder / "debian"
    for own, inside in MIRROR_SETTINGS.items():
        if own.exists():
            (top / inside).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if own.is_dir() else shutil.copy)(own, top / inside)
    run(
        "unshare",
        "--mount",
        "debootstrap",
        "--variant=minbase",
        "--include=python3-venv,ca-certificates",
        "bookworm",
        top,
    )
    run("tar", "-C", top, "-cf", folder / "base.tar", ".")
    return folder / "base.tar"


def test_the_image_builds_and_the_compose_file_runs_a_job_and_keeps_its_history(tmp_path):
    with DockerEngine() as engine:
        engine.client.import_image_from_file(str(base_layer(tmp_path)), *BASE.split(":"))
        built = engine.client.build(
            str(ROOT),
            "rota",
            dockerfile="compose/Dockerfile",
            buildargs={"BASE": BASE},
            network_mode="host",
            rm=True,
            decode=True,
        )
        steps = list(built)
        assert not any("error" in step for step in steps), steps[-40:]

        engine.restart_on_a_network_of_its_own()
        env = clean_environment(tmp_path) | engine.env

        def compose(*arguments):
            return run(
                "docker-compose", "-p", "test", "-f", ROOT / "compose/compose.yaml", *arguments, env=env
            )

        def start():
            compose("up", "--detach", "--no-build", "rota")
            until(
                lambda: "is up" in compose("logs", "rota"), 240, interval=2, message=lambda: compose("logs")
            )

        start()
        assert compose("exec", "-T", "rota", "rota", "run", "--", "id", "-un") == "rota\n"
        # The published port, from outside the container.
        assert run(*engine.in_its_network, "curl", "-fsk", "--noproxy", "*", "https://127.0.0.1:8642/readyz")
        compose("down")
        start()
        assert compose("exec", "-T", "rota", "rota", "logs", "1") == "rota\n"
        compose("down", "--volumes")
