"""Files that hold secrets, and must never be seen half written."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TypeVar

from rota.fs.os_errors import writing
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.local.errors import LocalError
from rota.schemas.base import codec

FORMAT_VERSION = 1

T = TypeVar("T")


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """A draft of mode 0600, which takes the file's place in one step once all of it is on disk."""
    with writing(path):
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with open(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
            _flush_folder(path.parent)
        finally:
            Path(draft).unlink(missing_ok=True)


def _flush_folder(folder: Path) -> None:
    """Make a rename outlast a power cut. Some file systems cannot, and some folders cannot be read."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_private(path: Path, content: str) -> None:
    make_folder(path.parent, TRAVERSABLE)
    with replacing(path) as file:
        file.write(content.encode())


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
