"""Read and write the home's private files. Writes are atomic and durable."""

from pathlib import Path
from typing import TypeVar

from rota.fs.atomic import replacing
from rota.fs.permissions import TRAVERSABLE, make_folder
from rota.local.errors import LocalError
from rota.schemas.base import codec

FORMAT_VERSION = 1

T = TypeVar("T")


def write_private(path: Path, content: str) -> None:
    make_folder(path.parent, TRAVERSABLE)
    with replacing(path, 0o600, durable=True) as file:
        file.write(content.encode())


def store(path: Path, value: object) -> None:
    """Write a struct as JSON, with the format's version."""
    write_private(path, codec.encode({"version": FORMAT_VERSION, **codec.to_document(value)}).decode())


def fetch(path: Path, kind: type[T]) -> T | None:
    """Read a struct that `store` wrote, or None if there is no file. Raises `LocalError` if it is unusable."""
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
