"""The lines that differ between two archives of shipped files. This runs in a worker process."""

import difflib
import hashlib
import tarfile
import zlib
from collections.abc import Collection, Iterator
from itertools import islice
from typing import IO, Literal, NamedTuple

from rota.api.stores.blobs import Blobs
from rota.fs.tarball import MAX_CODE_BYTES, MAX_CODE_FILES
from rota.schemas.base.units import format_size
from rota.schemas.http.provenance import FileChange

MAX_FILES = 1000
MAX_FILE_BYTES = 1 << 20
MAX_READ_BYTES = 32 << 20
MAX_FILE_PATCH_CHARACTERS = 200_000
MAX_PATCH_CHARACTERS = 2_000_000
_MAX_ARCHIVE_BYTES = 4 * MAX_CODE_BYTES
_MAX_PATH_CHARACTERS = 1000


class Entry(NamedTuple):
    """A file or a link in an archive. `content` is a file's hash, or a link's target."""

    kind: Literal["file", "executable", "link"]
    size: int
    content: str


def changed_files(
    blobs_url: str, archives: list[tuple[str, str | None, str | None]], with_lines: bool
) -> tuple[list[FileChange], list[str]]:
    """The files that differ within each pair of archives, and notes on what could not be compared."""
    blobs, notes = Blobs(blobs_url), []
    files: dict[str, FileChange] = {}
    room = MAX_PATCH_CHARACTERS
    for what, a, b in archives:
        try:
            changes, more = _compare(blobs, a, b, with_lines, room)
        except FileNotFoundError:
            notes.append(
                f"One side of {what} is no longer stored, as after `rota rm`, so no lines are shown."
            )
        except (tarfile.TarError, zlib.error, EOFError) as error:
            notes.append(f"One side of {what} cannot be read ({error}), so no lines are shown.")
        else:
            room -= sum(len(each.patch) for each in changes)
            files |= {each.path: each for each in changes if each.path not in files}
            notes += [f"{more:,} more files of {what} differ."] if more else []
        if len(files) >= MAX_FILES:
            break
    return list(files.values()), notes


def _compare(
    blobs: Blobs, a: str | None, b: str | None, with_lines: bool, room: int
) -> tuple[list[FileChange], int]:
    old, new = _index(blobs, a), _index(blobs, b)
    differing = sorted(name for name in old | new if old.get(name) != new.get(name))
    names, wanted, unread = differing[:MAX_FILES], set(), MAX_READ_BYTES
    for name in names if with_lines else ():
        sizes = [side[name].size for side in (old, new) if name in side]
        if max(sizes) <= MAX_FILE_BYTES and sum(sizes) <= unread:
            wanted.add(name)
            unread -= sum(sizes)
    before, after, changes = _read(blobs, a, wanted), _read(blobs, b, wanted), []
    for name in names:
        was, now = old.get(name), new.get(name)
        change = FileChange(_printable(name), "changed" if was and now else "added" if now else "removed")
        remarks = [f"{was.kind} became {now.kind}"] if was and now and was.kind != now.kind else []
        remarks += [
            f"{side} links to {_printable(entry.content)}"
            for side, entry in (("a", was), ("b", now))
            if entry and entry.kind == "link"
        ]
        sizes_text = " to ".join(format_size(each.size) for each in (was, now) if each)
        if not (was and now and was.content == now.content):
            if name not in wanted or room <= 0:
                remarks.append(f"{sizes_text}; its lines are past the limits of a diff")
            elif (patch := _patch(before.get(name, b""), after.get(name, b""))) is None:
                remarks.append(f"binary, {sizes_text}")
            else:
                kept = min(room, MAX_FILE_PATCH_CHARACTERS)
                change.patch = patch[: patch.rfind("\n", 0, kept) + 1]
                room -= len(change.patch)
                if left_out := patch.count("\n", len(change.patch)):
                    remarks.append(f"{left_out:,} more lines of the diff are left out")
        change.note = "; ".join(remarks)
        changes.append(change)
    return changes, len(differing) - len(names)


def _members(blobs: Blobs, digest: str | None) -> Iterator[tuple[tarfile.TarInfo, IO[bytes] | None]]:
    """Each file and link, with a file's content, which can be read only until the next is taken."""
    if digest is None:
        return
    with blobs.open(digest) as blob, tarfile.open(fileobj=blob, mode="r|*") as archive:
        unpacked = 0
        for count, member in enumerate(archive):
            unpacked += member.size
            if max(unpacked, member.offset_data) > _MAX_ARCHIVE_BYTES or count > MAX_CODE_FILES:
                raise tarfile.ReadError("it is larger than shipped code may be")
            if not member.isdir():
                yield member, archive.extractfile(member) if member.isfile() else None


def _index(blobs: Blobs, digest: str | None) -> dict[str, Entry]:
    found = {}
    for member, content in _members(blobs, digest):
        if content is None:
            found[member.name] = Entry("link", 0, member.linkname)
            continue
        hashed = hashlib.sha256()
        while chunk := content.read(MAX_FILE_BYTES):
            hashed.update(chunk)
        found[member.name] = Entry(
            "executable" if member.mode & 0o100 else "file", member.size, hashed.hexdigest()
        )
    return found


def _read(blobs: Blobs, digest: str | None, names: Collection[str]) -> dict[str, bytes]:
    members = _members(blobs, digest if names else None)
    return {
        member.name: content.read(MAX_FILE_BYTES)
        for member, content in members
        if content and member.name in names
    }


def _patch(old: bytes, new: bytes) -> str | None:
    """The hunks of a unified diff, or None unless both sides are UTF-8 text."""
    if b"\0" in old or b"\0" in new:
        return None
    try:
        lines = difflib.unified_diff(_lines(old.decode()), _lines(new.decode()))
    except UnicodeDecodeError:
        return None
    return "".join(islice(lines, 2, None))


def _lines(text: str) -> list[str]:
    """Only a newline ends a line. `str.splitlines` would also cut at a carriage return or a form feed."""
    *whole, last = text.split("\n")
    return [f"{line}\n" for line in whole] + ([f"{last}\n\\ No newline at end of file\n"] if last else [])


def _printable(name: str) -> str:
    """A name that JSON can carry, even if its bytes are not UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")[:_MAX_PATH_CHARACTERS]
