"""Rota as users install it: from a wheel and from a git URL, away from the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest

from rota.agents.keeper.launch import end_keeper
from tests.support.cluster import clean_environment

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]
PACKAGES = ("rota", "schemas", "projections", "streams", "agents", "api")

IMPORT_ALL = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    assert "site-packages" in module.__file__, module.__file__
    for found in pkgutil.walk_packages(getattr(module, "__path__", []), name + "."):
        if not found.name.endswith("__main__"):
            importlib.import_module(found.name)
"""


def run(*command, cwd, status=0, env=None):
    environment = {
        key: value for key, value in clean_environment(cwd / "home").items() if key != "PYTHONPATH"
    }
    done = subprocess.run(command, cwd=cwd, env=environment | (env or {}), capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that what is not committed yet is tested too."""
    copy = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).stdout
    for name in filter(None, listed.split("\0")):
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    run("git", "init", cwd=copy)
    run("git", "add", ".", cwd=copy)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "Copy", cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*UV, "build", "--wheel", "--out-dir", folder, cwd=repository)
    return next(folder.glob("*.whl"))


def install(folder, requirement):
    """With the versions that the other tests run on."""
    pins = [f"{found.name}=={found.version}" for found in distributions() if found.name != "rota"]
    (folder / "pins.txt").write_text("\n".join(pins))
    run(*UV, "venv", "--python", sys.executable, "venv", cwd=folder)
    run(*UV, "pip", "install", "--python", "venv", "-c", "pins.txt", requirement, cwd=folder)
    return folder / "venv/bin"


def run_demo(programs, folder, *flags):
    try:
        return run(programs / "rota", "demo", "--exit", "--port", "0", *flags, cwd=folder)
    finally:
        run(programs / "rota", "down", cwd=folder)
        end_keeper(folder / "home/agent")


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(repository, wheel):
    tracked = run("git", "ls-files", *PACKAGES, cwd=repository).stdout.splitlines()
    files = [name for name in tracked if not (repository / name).is_symlink()]
    expected = {name if name.startswith("rota/") else f"rota/{name}" for name in files}
    with zipfile.ZipFile(wheel) as archive:
        shipped = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert shipped == expected
    for needed in ("rota/api/dashboard/", "rota/schemas/json/", "rota/local/pom.xml"):
        assert any(name.startswith(needed) and not name.endswith(".py") for name in shipped), needed


def test_from_a_wheel_every_module_imports_and_the_demo_runs(wheel, tmp_path):
    programs = install(tmp_path, f"rota[all] @ {wheel.as_uri()}")
    run(programs / "python", "-c", IMPORT_ALL, "rota", cwd=tmp_path)
    assert "Best of 6" in run_demo(programs, tmp_path).stdout


def test_from_a_git_url_the_demo_runs(repository, tmp_path):
    programs = install(tmp_path, f"rota[agent,server] @ git+{repository.as_uri()}")
    experiment = json.loads(run_demo(programs, tmp_path, "--json").stdout)
    assert (experiment["state"], experiment["counts"]) == ("succeeded", {"succeeded": 8})


@pytest.mark.parametrize(
    ("extra", "modules", "missing"),
    [
        (
            "",
            ["rota.sdk", "rota.schemas", "rota.job"],
            {"up": "agent,server", "agent": "agent", "gateway": "server"},
        ),
        ("[agent]", ["rota.agents", "rota.local.membership"], {"up": "agent,server", "processor": "server"}),
        ("[server]", ["rota.api", "rota.streams", "rota.local"], {"up": "agent,server", "agent": "agent"}),
        ("[s3]", ["s3fs"], {}),
    ],
    ids=["base", "agent", "server", "s3"],
)
def test_each_extra_stands_alone_and_names_what_it_lacks(wheel, tmp_path, extra, modules, missing):
    programs = install(tmp_path, f"rota{extra} @ {wheel.as_uri()}")
    run(programs / "python", "-c", IMPORT_ALL, "rota.cli.main", *modules, cwd=tmp_path)
    for command, needed in missing.items():
        run(programs / "rota", command, "--help", cwd=tmp_path)
        refused = run(programs / "rota", command, cwd=tmp_path, status=2)
        assert refused.stderr.endswith(f"pip install 'rota[{needed}]'\n")
