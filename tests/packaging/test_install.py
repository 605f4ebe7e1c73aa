"""Rota as users install it: from a wheel and from a git URL, away from the checkout."""

import json
import zipfile

import pytest

from rota.agents.keeper.launch import end_keeper
from tests.support.conda import conda_environment
from tests.support.installing import install, run

NEWEST_PYTHON = "3.14"
"""The newest for which every dependency has a wheel."""
PACKAGES = ("rota", "schemas", "projections", "streams", "agents", "api")

IMPORT_ALL = """
import importlib, pkgutil, sys
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    assert "site-packages" in module.__file__, module.__file__
    for found in pkgutil.walk_packages(getattr(module, "__path__", []), name + "."):
        if not found.name.endswith("__main__") and (name == "rota" or found.name != "rota.sdk.export.parquet"):
            importlib.import_module(found.name)
"""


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
    for needed in ("rota/api/dashboard/", "rota/schemas/json/", "rota/local/kafka/pom.xml"):
        assert any(name.startswith(needed) and not name.endswith(".py") for name in shipped), needed


def test_from_a_wheel_every_module_imports_and_the_demo_runs(wheel, tmp_path):
    programs = install(tmp_path, f"rota[all] @ {wheel.as_uri()}")
    run(programs / "python", "-c", IMPORT_ALL, "rota", cwd=tmp_path)
    assert "Best of 6" in run_demo(programs, tmp_path).stdout


def test_from_a_git_url_the_demo_runs_on_the_newest_python(repository, tmp_path):
    python = conda_environment(f"python-{NEWEST_PYTHON}", f"python {NEWEST_PYTHON}.*") / "bin/python"
    programs = install(tmp_path, f"rota[agent,server] @ git+{repository.as_uri()}", python=python)
    assert run(programs / "python", "--version", cwd=tmp_path).stdout.startswith(f"Python {NEWEST_PYTHON}.")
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
        (
            "[agent]",
            ["rota.agents", "rota.local.access.membership"],
            {"up": "agent,server", "processor": "server"},
        ),
        ("[server]", ["rota.api", "rota.streams", "rota.local"], {"up": "agent,server", "agent": "agent"}),
        ("[s3,export]", ["s3fs", "rota.sdk.export.parquet"], {}),
    ],
    ids=["base", "agent", "server", "s3 and export"],
)
def test_each_extra_stands_alone_and_names_what_it_lacks(wheel, tmp_path, extra, modules, missing):
    programs = install(tmp_path, f"rota{extra} @ {wheel.as_uri()}")
    run(programs / "python", "-c", IMPORT_ALL, "rota.cli.main", *modules, cwd=tmp_path)
    for command, needed in missing.items():
        run(programs / "rota", command, "--help", cwd=tmp_path)
        refused = run(programs / "rota", command, cwd=tmp_path, status=2)
        assert refused.stderr.endswith(f"pip install 'rota[{needed}]'\n")
