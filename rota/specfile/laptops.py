"""What a submitter on macOS or Windows sends in place of its own paths, which mean nothing on a node."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from rota.fs import windows
from rota.specfile.document import Document, Invalid
from rota.specfile.readers import values


def is_like_a_node() -> bool:
    return sys.platform == "linux"


def folder_keys(folder: Path) -> dict[str, Document]:
    """The submission's keys for a job that ships no code. A Mac may share the folder with the nodes, at one path."""
    if windows.is_windows():
        return {}
    return {"folder": str(folder)} if is_like_a_node() else {"folder": str(folder), "folder_optional": "true"}


def outputs_from_windows(value: Document) -> str:
    if not values.text(value).startswith("/"):
        raise Invalid("it is a folder on the nodes, so from Windows it must be written like /data/outputs")
    return values.text(value)


def convert_windows_paths(document: dict[str, Document], code: Path | None) -> None:
    """Rewrite `environment`, `workdir`, and each word of a list command that names a shipped file."""
    for keys in _mappings_of_job_keys(document):
        for key in ("environment", "workdir"):
            if isinstance(keys.get(key), str):
                keys[key] = windows.posix(keys[key])
        if code and isinstance(keys.get("command"), list):
            keys["command"] = [_shipped(word, code) for word in keys["command"]]


def _shipped(word: Document, code: Path) -> Document:
    path = windows.within(word, code) if isinstance(word, str) and "\\" in word else None
    return f"./{path}" if path and os.path.exists(code / path) else word


def _mappings_of_job_keys(document: dict[str, Document]) -> Iterator[dict[str, Document]]:
    jobs = document.get("jobs")
    for keys in (document, document.get("defaults"), *(jobs.values() if isinstance(jobs, dict) else ())):
        if isinstance(keys, dict):
            yield keys
            tasks = keys.get("tasks")
            yield from (task for task in (tasks if isinstance(tasks, list) else ()) if isinstance(task, dict))
