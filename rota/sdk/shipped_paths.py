"""Find the submitter's paths that lead into the shipped folder, so that nodes can point them at the shipped copy."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rota.fs.windows import is_windows
from rota.schemas.spec.experiment import SEARCH_PATHS, ExperimentSpec

MAX_SHIPPED_PATHS = 256
_FINDER_MAPPING = re.compile(r"^MAPPING\b.*$", re.MULTILINE)


class ShippedPaths:
    """Finds absolute paths in an experiment that point to files or folders of the shipped code.

    Paths to files that were not shipped, such as an ignored `.venv` or data set, are left unchanged.
    """

    def __init__(self, code: Path, shipped: Collection[str], process_env: dict[str, str]) -> None:
        """`shipped` names the files and links, relative to `code`."""
        self._code = os.path.realpath(code)
        self._files = set(shipped)
        self._folders = {"."}
        for name in shipped:
            while (name := os.path.dirname(name)) and name not in self._folders:
                self._folders.add(name)
        self._process_env = process_env
        self._environments = [
            os.path.realpath(process_env[name])
            for name in ("VIRTUAL_ENV", "CONDA_PREFIX")
            if process_env.get(name)
        ]

    def process_env(self) -> dict[str, str]:
        """The submitter's variables. An editable install of the shipped folder becomes part of PYTHONPATH."""
        env = dict(self._process_env)
        if editable := [path for path in self._editable_folders() if self._shipped_path(path, self._folders)]:
            env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *dict.fromkeys(editable)]))
        return env

    def find(self, spec: ExperimentSpec, process_env: dict[str, str]) -> dict[str, str]:
        """Map each absolute path in the experiment that points to shipped code to its path within that code."""
        folders = set(_search_entries(process_env))
        files: set[str] = set()
        for group in spec.groups.values():
            launch = group.launch
            folders.update(_search_entries(launch.env), [launch.workdir or ""])
            for task in launch.tasks:
                files.update(() if isinstance(task.command, str) else task.command)
        relatives = {path: self._shipped_path(path, self._folders) for path in sorted(folders)}
        relatives |= {
            path: relative for path in sorted(files) if (relative := self._shipped_path(path, self._files))
        }
        return dict(
            [(path, relative) for path, relative in relatives.items() if relative][:MAX_SHIPPED_PATHS]
        )

    def _shipped_path(self, path: str, among: set[str]) -> str | None:
        if not path.startswith("/") or is_windows():  # there, such a path is one of the node's
            return None
        # The last component may itself be a shipped link, so try the path without resolving it first.
        folder, name = os.path.split(os.path.normpath(path))
        for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
            # A virtual environment has its own absolute path built in, so a copy of it would not work.
            if any(Path(real).is_relative_to(each) for each in self._environments if each != self._code):
                return None
            if (relative := os.path.relpath(real, self._code)) in among:
                return relative
        return None

    def _editable_folders(self) -> Iterator[str]:
        """The folders that `pip install -e` has put on the import path of the submitter's environment."""
        for environment in self._environments[:1]:
            for packages in sorted(Path(environment).glob("lib/python*/site-packages")):
                for file in sorted(packages.glob("*.pth")):
                    with suppress(OSError, ValueError):
                        yield from file.read_text().splitlines()
                for file in sorted(packages.glob("__editable__*finder.py")):  # setuptools, for a flat layout
                    with suppress(OSError, ValueError):
                        mapping = "".join(_FINDER_MAPPING.findall(file.read_text()))
                        for module, path in re.findall(r"'(\w+)': '(/[^']+)'", mapping):
                            if os.path.basename(path) == module:
                                yield os.path.dirname(path)


def _search_entries(env: dict[str, str]) -> Iterator[str]:
    for name in SEARCH_PATHS:
        yield from env.get(name, "").split(":")
