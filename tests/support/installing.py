"""Install Rota into a virtual environment of its own, away from the checkout."""

import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

from tests.support.cluster import clean_environment

ROOT = Path(__file__).parents[2]
UV = [sys.executable, "-m", "uv", "--quiet"]


def run(*command, cwd, status=0, env=None):
    environment = {
        key: value for key, value in clean_environment(cwd / "home").items() if key != "PYTHONPATH"
    }
    done = subprocess.run(command, cwd=cwd, env=environment | (env or {}), capture_output=True, text=True)
    assert done.returncode == status, done.stdout[-3000:] + done.stderr[-3000:]
    return done


def install(folder, requirement, constraints=None, python=sys.executable):
    """Install into `folder/venv`, in place of any Rota that is there, and return its `bin` folder.

    Without a `constraints` file, dependencies get the versions that the other tests run on.
    """
    if constraints is None:
        constraints = folder / "pins.txt"
        pins = [f"{found.name}=={found.version}" for found in distributions() if found.name != "rota"]
        constraints.write_text("\n".join(pins))
    if not (folder / "venv").exists():
        run(*UV, "venv", "--python", python, "venv", cwd=folder)
    options = ("--python", "venv", "--reinstall-package", "rota", "-c", constraints)
    run(*UV, "pip", "install", *options, requirement, cwd=folder)
    return folder / "venv/bin"
