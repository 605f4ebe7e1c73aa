"""Find and pack all that an installer reads to build an environment, so that any node can build it.

That is the named file, the files it includes, local wheels, and the source of local projects such as `-e .`.
The archive keeps their relative paths. Its digest is the environment's content hash.
"""

import codecs
import glob
import os
import re
import stat
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rota.fs import tarball, windows
from rota.schemas.spec.experiment import ExperimentSpec
from rota.specfile import local
from rota.specfile.document import MAX_BYTES, Document, Invalid, decode
from rota.specfile.readers.environment import MAX_ENVIRONMENTS, PROJECT_FILES

_PACKAGES = (".whl", ".tar.gz", ".zip", ".tgz", ".tar.bz2")
_SETTINGS = (".python-version", "uv.toml")
_OPTION = re.compile(r"(-[rcef]|--requirement|--constraint|--editable|--find-links)[\s=]*(.+)")
_URL = re.compile(r"(?!file:)[a-zA-Z][\w+.-]*:|\$")


class PackedEnvironments(NamedTuple):
    """The archives of an experiment's environment files, ready to upload."""

    described: dict[str, Document]
    """The submission's `environments`: each archive's description, by the `environment` value as typed."""
    blobs: list[bytes]
    warnings: list[str]


def pack_environments(spec: ExperimentSpec, document: dict[str, Document], base: Path) -> PackedEnvironments:
    users = {group.launch.environment: name for name, group in reversed(spec.groups.items())}
    packed = PackedEnvironments({}, [], [])
    for typed, job in users.items():
        if typed is None:
            continue
        try:
            if len(packed.blobs) == MAX_ENVIRONMENTS:
                raise Invalid(
                    f"an experiment can have {MAX_ENVIRONMENTS} environments; split it into several"
                )
            collector = _Collector(local.local_path(base, typed), base)
            packed.described[typed], blob = collector.pack()
        except OSError as error:
            cause = (
                f"{str(error.filename)[:500]} cannot be read ({str(error.strerror).lower()}); check the path"
            )
            raise Invalid(cause, _key_path(document, job, typed)) from None
        except (Invalid, tarball.PackingError) as error:
            raise Invalid(str(error).removesuffix("."), _key_path(document, job, typed)) from None
        packed.blobs.append(blob)
        packed.warnings.extend(collector.warnings)
    return packed


def _key_path(document: dict[str, Any], job: str, typed: str) -> tuple[str, ...]:
    """The path of the `environment` key that applies to this job, for error messages."""
    if document.get("environment") == typed:
        return ("environment",)
    if isinstance(document.get("defaults"), dict) and document["defaults"].get("environment") == typed:
        return ("defaults", "environment")
    return ("jobs", job, "environment")


class _Collector:
    """Collects the files that an installer reads for one `environment` file."""

    def __init__(self, file: Path, base: Path) -> None:
        self.warnings: list[str] = []
        self._file = file
        self._folder = file.parent
        """The installer's working folder. Relative paths of packages in a requirements file start there."""
        self._texts: dict[Path, str] = {}
        """The text files that were read, by path. They are shipped as UTF-8, whatever their encoding on disk.
        """
        self._files: dict[Path, os.stat_result] = {}
        self._projects: set[Path] = set()
        self._sources: set[Path] = set()
        self._variables: set[str] = set()
        if file.name in PROJECT_FILES:
            self._add_main_project()
        else:
            self._add_requirements(base)
        self._add_settings(self._folder)

    def pack(self) -> tuple[Document, bytes]:
        paths = self._files.keys() | self._texts.keys()
        root = Path(os.path.commonpath([self._folder, *(path.parent for path in paths)]))

        def relative(path: Path) -> str:
            return windows.posix(os.path.relpath(path, root))

        found = [
            tarball.Found(relative(path), self._files.get(path) or path.stat()) for path in sorted(paths)
        ]
        packed = tarball.pack(root, found, {relative(path): text for path, text in self._texts.items()})
        described: Document = {
            "blob": packed.digest,
            "file": relative(self._file),
            "folder": relative(self._folder),
            "variables": sorted(self._variables),
        }
        return described, packed.data

    def _read(self, path: Path) -> str:
        if not stat.S_ISREG(path.stat().st_mode):
            raise Invalid(f"{path} is not a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        try:
            # PowerShell writes `pip freeze > requirements.txt` as UTF-16.
            is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) and len(data) <= MAX_BYTES
            text = self._texts[path] = decode(data.decode("utf-16", "replace").encode() if is_wide else data)
        except Invalid as error:
            error.source = str(path)
            raise
        if "\0" in text:
            raise Invalid(f"{path} is not text; save it as UTF-8")
        return text

    def _add_settings(self, folder: Path) -> None:
        for path in (folder / name for name in _SETTINGS):
            if path.is_file():
                self._read(path)

    def _add_requirements(self, base: Path) -> None:
        packages: list[str] = []
        links: list[tuple[Path, str]] = []
        pending = [self._file]
        while pending:
            if (file := pending.pop()) in self._texts:
                continue
            text = self._read(file)
            self._variables.update(re.findall(r"\$\{([A-Za-z_]\w*)\}", text, re.ASCII))
            for option, path in _references(text):
                if os.path.isabs(path) or path.startswith("~"):
                    if option != "-f":
                        self._warn_absolute(file, path)
                elif option in ("-r", "-c"):
                    pending.append(_joined(file.parent, path))
                elif option == "-f":
                    links.append((file.parent, path))
                else:
                    packages.append(path)
        # `-e .` in requirements/dev.txt means the folder that people run pip in, not the file's own.
        if not all(_is_package(self._folder / path) for path in packages) and all(
            _is_package(base / path) for path in packages
        ):
            self._folder = base
        for path in packages:
            self._add_package(_joined(self._folder, path))
        for beside, path in links:
            self._add_links(_joined(beside if (beside / path).exists() else self._folder, path))

    def _add_main_project(self) -> None:
        self._read(self._file)
        project = _table(self._toml(self._folder / "pyproject.toml"))
        if not ("project" in project or "dependency-groups" in project or _uv(project).get("workspace")):
            raise Invalid(
                f"{self._folder / 'pyproject.toml'} has no [project] table for uv to read; "
                "name a requirements.txt with the line `-e .`"
            )
        root = _workspace_root(self._folder) or self._folder
        for folder in (self._folder, root):
            self._add_project(folder)
            self._add_settings(folder)
        if (root / "uv.lock").is_file():
            lock = self._toml(root / "uv.lock")
            self._add_locked(root, lock)
            if self._file.name == "uv.lock":
                _check_lock(self._file, project, lock)

    def _add_project(self, folder: Path) -> None:
        if folder in self._projects or not (folder / "pyproject.toml").is_file():
            return
        self._projects.add(folder)
        project = self._toml(folder / "pyproject.toml")
        settings = _uv(project)
        if settings.get("package", "build-system" in project) or _table(project.get("project")).get(
            "dynamic"
        ):
            self._add_source(folder)
        for sources in _table(settings.get("sources")).values():
            for source in sources if isinstance(sources, list) else [sources]:
                if path := self._local(folder / "pyproject.toml", _table(source).get("path")):
                    self._add_package(path)
        for member in _members(folder, project):
            self._add_package(member)
        if (folder / "uv.toml").is_file():
            settings = settings | self._toml(folder / "uv.toml")
        flat = [_table(index).get("url") for index in _list(settings.get("index"))]
        for link in (*_list(settings.get("find-links")), *flat):
            if isinstance(link, str) and not _URL.match(link) and not link.startswith(("/", "file:")):
                self._add_links(_joined(folder, link))

    def _add_locked(self, root: Path, lock: dict[str, Any]) -> None:
        for package in map(_table, _list(lock.get("package"))):
            source = _table(package.get("source"))
            for kind in ("path", "directory", "editable"):
                if path := self._local(root / "uv.lock", source.get(kind)):
                    self._add_package(path)
            registry = source.get("registry")
            if (
                isinstance(registry, str)
                and not _URL.match(registry)
                and not registry.startswith(("/", "file:"))
            ):
                for file in map(_table, (package.get("sdist"), *_list(package.get("wheels")))):
                    if isinstance(file.get("path"), str) and not os.path.isabs(file["path"]):
                        self._add_package(_joined(root / registry, file["path"]))

    def _local(self, named_in: Path, path: object) -> Path | None:
        if not isinstance(path, str):
            return None
        if os.path.isabs(path):
            self._warn_absolute(named_in, path)
            return None
        return _joined(named_in.parent, path)

    def _add_package(self, path: Path) -> None:
        if not _is_package(path):
            raise Invalid(
                f"it needs {path}, which is neither a package's file nor a Python project; check the path"
            )
        if path.is_file():
            self._files[path] = path.stat()
        else:
            self._add_source(path)
            self._add_project(path)

    def _add_source(self, folder: Path) -> None:
        if folder not in self._sources:
            self._sources.add(folder)
            for entry in tarball.list_code(folder):
                self._files.setdefault(folder / entry.name, entry.status)

    def _add_links(self, path: Path) -> None:
        """Ship every package in a `--find-links` folder, even if git ignores it, as it usually does."""
        if not os.path.exists(path):
            raise Invalid(f"it takes packages from {path}, which does not exist; check the path")
        self._files[path] = path.stat()
        for file in path.rglob("*"):
            if file.name.endswith((*_PACKAGES, ".html")) and file.is_file():
                self._files[file] = file.stat()

    def _toml(self, path: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self._read(path))
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise Invalid(f"{path} is not valid TOML: {error}") from None

    def _warn_absolute(self, named_in: Path, path: str) -> None:
        self.warnings.append(
            f"environment: {named_in.name} names {path}, which is not shipped, so every node must have it. "
            "A relative path is shipped."
        )


def _references(text: str) -> Iterator[tuple[str, str]]:
    """Yield each local path in a requirements file as (option, path), with option `-r`, `-c`, `-e`, `-f` or
    "".
    """
    for line in text.replace("\\\n", " ").split("\n"):
        line = re.sub(r"(^|\s)#.*", "", line).strip()
        option, value = "", line
        if found := _OPTION.fullmatch(line):
            option, value = "-" + found[1].lstrip("-")[0], found[2]
        elif line.startswith("-"):
            continue
        if option in ("", "-e"):
            value = re.split(r";|\s--", value)[0].strip()
            value, named = re.subn(r"^[\w.-]+\s*(\[[^]]*\])?\s*@\s*", "", value)
            value = re.sub(r"\[[^]]*\]$|#.*", "", value.strip("'\""))
            if not (option or named or value.startswith(".") or "/" in value or value.endswith(_PACKAGES)):
                continue
        if (value := value.strip("'\"")) and not _URL.match(value):
            yield option, re.sub("^file:(//)?", "", value)


def _check_lock(file: Path, project: dict[str, Any], lock: dict[str, Any]) -> None:
    """Fail if uv.lock lacks a dependency of the project. It is installed as it is, so that one would be
    missing.
    """
    locked = {_package_name(_table(package).get("name")) for package in _list(lock.get("package"))}
    for requirement in _list(_table(project.get("project")).get("dependencies")):
        if ";" not in str(requirement) and _package_name(requirement) not in locked:
            raise Invalid(f"{file} lacks {requirement}, which pyproject.toml asks for; run `uv lock`")


def _package_name(requirement: object) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", str(requirement).strip())[0]).lower()


def _workspace_root(folder: Path) -> Path | None:
    """The uv workspace that has this project as a member."""
    for parent in folder.parents:
        try:
            project = tomllib.loads(local.read_text(parent / "pyproject.toml"))
        except (Invalid, tomllib.TOMLDecodeError):
            continue
        return parent if folder in _members(parent, project) else None
    return None


def _members(root: Path, project: dict[str, Any]) -> list[Path]:
    def matching(key: str) -> set[Path]:
        patterns = _list(_table(_uv(project).get("workspace")).get(key))
        return {_joined(root, path) for each in patterns for path in glob.glob(str(each), root_dir=root)}

    found = matching("members") - matching("exclude") - {root}
    return sorted(path for path in found if (path / "pyproject.toml").is_file())


def _is_package(path: Path) -> bool:
    return any(os.path.isfile(each) for each in (path, path / "pyproject.toml", path / "setup.py"))


def _joined(folder: Path, path: str) -> Path:
    return Path(os.path.normpath(folder / path))


def _uv(project: dict[str, Any]) -> dict[str, Any]:
    return _table(_table(project.get("tool")).get("uv"))


def _table(value: object) -> dict[str, Any]:
    """A TOML table, or an empty one for a value of another type, which uv will report itself."""
    return value if isinstance(value, dict) else {}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
