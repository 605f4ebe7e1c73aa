"""Find the submitter's paths that lead into the shipped folder, so that nodes can point them at the shipped copy."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from rota.schemas.spec.experiment import SEARCH_PATHS, ExperimentSpec

MAX_SHIPPED_PATHS = 256
_FINDER_MAPPING = re.compile(r"^MAPPING\b.*$", re.MULTILINE)


class ShippedPaths:
    """Paths to what did not ship, such as an ignored `.venv` or data set, are left as they are."""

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
        if editable := [path for path in self._editable_folders() if self._place(path, self._folders)]:
            env["PYTHONPATH"] = ":".join(filter(None, [env.get("PYTHONPATH"), *dict.fromkeys(editable)]))
        return env

    def find(self, spec: ExperimentSpec, process_env: dict[str, str]) -> dict[str, str]:
        """Each path as the experiment has it, with its place in the shipped folder."""
        folders = set(_search_entries(process_env))
        files: set[str] = set()
        for group in spec.groups.values():
            launch = group.launch
            folders.update(_search_entries(launch.env), [launch.workdir or ""])
            for task in launch.tasks:
                files.update(() if isinstance(task.command, str) else task.command)
        places = {path: self._place(path, self._folders) for path in sorted(folders)}
        places |= {path: place for path in sorted(files) if (place := self._place(path, self._files))}
        return dict([(path, place) for path, place in places.items() if place][:MAX_SHIPPED_PATHS])

    def _place(self, path: str, among: set[str]) -> str | None:
        if not path.startswith("/"):
            return None
        # The last part may be a link that ships, so it is first tried unresolved.
        folder, name = os.path.split(os.path.normpath(path))
        for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
            # An environment holds its own absolute path, and does not work from a copy.
            if any(Path(real).is_relative_to(each) for each in self._environments if each != self._code):
                return None
            if (place := os.path.relpath(real, self._code)) in among:
                return place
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
