"""Paths between a client on Windows and the nodes, which run Linux."""

import ntpath
import re
import sys
from pathlib import PurePath, PureWindowsPath

_FORBIDDEN = re.compile(
    r"""[<>:"\\|?*\x00-\x1f]|[. ]\Z|\A(?=(?:CON|PRN|AUX|NUL|COM\d|LPT\d) *(?:\.|\Z)).""", re.IGNORECASE
)


def is_windows() -> bool:
    return sys.platform == "win32"


def posix(relative: str) -> str:
    """A relative path of this machine, as a node would write it."""
    return relative.replace("\\", "/") if is_windows() else relative


def within(word: str, folder: PurePath) -> str | None:
    """A word such as `.\\src\\a.py` or `C:\\work\\src\\a.py`, as a POSIX path from the folder, if it is inside."""
    path, top = PureWindowsPath(ntpath.normpath(ntpath.join(folder, word))), PureWindowsPath(folder)
    return path.relative_to(top).as_posix() if path.is_relative_to(top) else None


def storable(path: str) -> str:
    """A node's relative path under names that Windows allows. What it forbids is escaped as in a URL: `:` is `%3A`."""
    return "/".join(_FORBIDDEN.sub(lambda found: f"%{ord(found[0]):02X}", name) for name in path.split("/"))
