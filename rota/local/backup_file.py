"""The format of a backup: a zip archive, whose checksums cover every member. Reading it needs no server's libraries.

manifest.json   the format's version, and what is inside
facts.jsonl     one fact a line, byte for byte as the journal held it
blobs/SHA256
"""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, Literal

from msgspec import Struct

from rota.local.errors import LocalError
from rota.schemas.base import codec
from rota.schemas.messages.parts import MAX_MESSAGE_BYTES

VERSION = 1
MANIFEST, FACTS, BLOBS = "manifest.json", "facts.jsonl", "blobs/"
CHUNK_BYTES = 1 << 20
UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, NotImplementedError, codec.Malformed)
"""What reading a file that is damaged, or is no backup, may raise."""

_MAX_MANIFEST_BYTES = 1 << 16
_BLOB = re.compile(BLOBS + "([0-9a-f]{64})")


class BackupManifest(Struct):
    """The `manifest.json` of a backup: its format version, and how many facts and blobs it has."""

    format: Literal["rota-backup"]
    version: int
    made_at: float
    facts: int
    blobs: int


def read_manifest(archive: zipfile.ZipFile) -> BackupManifest:
    with archive.open(MANIFEST) as file:
        document = codec.decode(file.read(_MAX_MANIFEST_BYTES), dict)
    if codec.from_document(document.get("version"), int) > VERSION:
        raise LocalError(f"{archive.filename} is from a newer release; upgrade Rota to read it.")
    return codec.from_document(document, BackupManifest)


def read_facts(archive: zipfile.ZipFile) -> Iterator[bytes]:
    """Each fact's JSON, without the end of its line."""
    with archive.open(FACTS) as member, io.BufferedReader(member, CHUNK_BYTES) as lines:  # type: ignore[type-var]
        while line := lines.readline(MAX_MESSAGE_BYTES):
            yield line.strip()


def blob_digests(archive: zipfile.ZipFile) -> set[str]:
    return {found[1] for name in archive.namelist() if (found := _BLOB.fullmatch(name))}


def is_blob_intact(archive: zipfile.ZipFile, digest: str) -> bool:
    with archive.open(BLOBS + digest) as blob:
        return digest_of(blob) == digest


def digest_of(content: IO[bytes]) -> str:
    found = hashlib.sha256()
    while chunk := content.read(CHUNK_BYTES):
        found.update(chunk)
    return found.hexdigest()
