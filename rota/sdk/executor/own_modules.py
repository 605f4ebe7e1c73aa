"""The caller's own modules, which a node cannot have installed, packed as an experiment's code."""

import os
import shutil
import site
import sys
import sysconfig
import tempfile
from functools import cache
from pathlib import Path

from rota.fs.tarball import list_code, pack_code

_NOT_SHIPPED = {"__main__", "__mp_main__", "rota", "cloudpickle"}


def find() -> dict[str, Path]:
    """The file or folder of each top-level module that is not installed, by its name within the code.

    These are the imported ones, and those beside the script, which a function may import only when it runs.
    """
    found = {}
    beside = Path(sys.path[0] if sys.path else "").absolute()
    if beside.is_dir() and not _is_installed(str(beside)):
        for path in beside.iterdir():
            is_module = os.path.isfile(path if path.suffix == ".py" else path / "__init__.py")
            if is_module and path.stem.isidentifier() and path.stem not in _NOT_SHIPPED:
                found[path.name] = path
    for name, module in sys.modules.copy().items():
        if "." not in name and name not in _NOT_SHIPPED:
            attributes = getattr(module, "__dict__", {})
            place = next(iter(attributes.get("__path__") or ()), None) or attributes.get("__file__")
            if isinstance(place, str) and not _is_installed(place) and os.path.exists(place):
                found[name if os.path.isdir(place) else os.path.basename(place)] = Path(place).absolute()
    return found


def signature(modules: dict[str, Path]) -> list[tuple[str, int]]:
    """A value that changes when a Python file of these modules does."""
    files = (file for path in modules.values() for file in (path.rglob("*.py") if path.is_dir() else [path]))
    return sorted((str(file), file.lstat().st_mtime_ns) for file in files)


def pack(modules: dict[str, Path]) -> bytes:
    """Raises `PackingError`. Of a package, the files go that `code` would ship."""
    with tempfile.TemporaryDirectory() as top:
        for name, path in modules.items():
            if not path.is_dir():
                shutil.copy(path, Path(top, name))
                continue
            for source in (path / found.name for found in list_code(path)):
                if source.is_file():
                    target = Path(top, name, source.relative_to(path))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copy(source, target)
        return pack_code(Path(top)).data


def import_paths_within(code: Path) -> list[str]:
    """The entries of `sys.path` that lie in a shipped folder, relative to it."""
    inside = (path for path in map(Path, map(os.path.abspath, sys.path)) if path.is_relative_to(code))
    return [path.relative_to(code).as_posix() for path in inside if not _is_installed(str(path))]


def _is_installed(path: str) -> bool:
    return f"{path}/".startswith(_library_folders()) or "-packages/" in f"{path}/"


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path("stdlib"), sysconfig.get_path("platstdlib"), *site.getsitepackages()]
    return tuple(f"{folder}/" for folder in folders)
