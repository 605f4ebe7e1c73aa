"""Python packages that install with no index: wheels in a folder, and projects that bring their own build backend."""

import inspect
import subprocess
import sys
import zipfile
from pathlib import Path

from uv import find_uv_bin

from tests.support.files import write


def write_wheel(folder, name, version, files):
    """Write a wheel. This function must stay self-contained: `project` copies its source into a build backend."""
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in (*files, f"{info}/RECORD"))
    Path(folder).mkdir(parents=True, exist_ok=True)
    path = Path(folder, f"{name}-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(zipfile.ZipInfo(member), text)
    return path.name


def wheel(folder, name, version="1.0"):
    """Write a wheel of one module that has a `VERSION`."""
    return write_wheel(folder, name, version, {f"{name}.py": f"VERSION = {version!r}\n"})


def project(folder, name, version="1.0", while_building=""):
    """A project with `src/NAME.py`. Its build runs the shell text `while_building`."""
    backend = f"""import os, zipfile
from pathlib import Path
{inspect.getsource(write_wheel)}
def build_editable(folder, *_, **__):
    assert os.system({while_building!r}) == 0
    return write_wheel(folder, {name!r}, "1", {{"{name}.pth": os.path.abspath("src")}})
"""
    pyproject = f"""[project]
name = "{name}"
version = "1"
[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
    source = f"VERSION = {version!r}\n"
    return write(folder, {"pyproject.toml": pyproject, "backend.py": backend, f"src/{name}.py": source})


def lock(folder):
    command = [find_uv_bin(), "lock", "--offline", "--no-cache", "--python", sys.executable]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
