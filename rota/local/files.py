"""Small files that hold secrets, and must never be seen half written."""

import os
import tempfile
from pathlib import Path
from typing import TypeVar

from rota.local.errors import LocalError
from rota.schemas import codec

FORMAT_VERSION = 1

T = TypeVar("T")


def write_private(path: Path, content: str) -> None:
    """Replace a file in one step, with mode 0600, and have it on disk before returning."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    os.replace(file.name, path)


def store(path: Path, value: object) -> None:
    """Write a struct as JSON, with the format's version."""
    write_private(path, codec.encode({"version": FORMAT_VERSION, **codec.to_document(value)}).decode())


def fetch(path: Path, kind: type[T]) -> T | None:
    """What `store` wrote, or None if it never did."""
    try:
        document = codec.decode(path.read_bytes(), dict)
        if codec.from_document(document.get("version"), int) > FORMAT_VERSION:
            raise LocalError(f"{path} was written by a newer release; upgrade Rota.")
        return codec.from_document(document, kind)
    except FileNotFoundError:
        return None
    except codec.Malformed as error:
        raise LocalError(
            f"{path} is damaged ({error}); put back a copy, or delete it to start anew."
        ) from None
