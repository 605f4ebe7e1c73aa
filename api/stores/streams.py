"""File streams that are read from the blob store. Every call blocks."""

import os
import tarfile
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from rota.api.stores.blobs import Blobs
from rota.fs.frames import CHUNK_BYTES, End, Item, Missing, pack
from rota.fs.listing import Selection, make_links_relative
from rota.fs.sending import INTACT, batched, send_folder
from rota.schemas.base.ids import Ref
from rota.schemas.http.outputs import BLOCK_BYTES, LOOSE_FILES, Entry, FileRequest, OutputManifest, Transfer


def blocks(file: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(file.read, CHUNK_BYTES), b"")


def from_stored(blobs: Blobs, manifests: Mapping[str, str | None], request: FileRequest) -> Iterator[bytes]:
    """Stream stored outputs, given each job's manifest digest. A copy that lacks a blob is sent as missing."""
    selection = Selection(request.only)

    def pieces() -> Iterator[bytes]:
        for job, digest in manifests.items():
            entries = None if digest is None else _entries(blobs, digest, selection)
            if entries is None:
                yield pack(Missing(job))
            else:
                yield from send_folder(job, entries, request, partial(_send_stored, blobs))
        yield pack(End())

    return batched(pieces())


def _entries(blobs: Blobs, manifest: str, selection: Selection) -> list[Entry] | None:
    if blobs.size(manifest) is None:
        return None
    with blobs.open(manifest) as file:
        entries = selection.narrow(OutputManifest.decode(file.read()).entries)
    is_whole = all(blobs.size(block) is not None for entry in entries for block in entry.blocks)
    return entries if is_whole else None


def _send_stored(blobs: Blobs, entry: Entry, offset_of: Callable[[Entry], int]) -> Iterator[bytes]:
    offset = offset_of(entry)
    yield pack(Item(replace(entry, blocks=()), offset))
    first, skipped = divmod(offset, BLOCK_BYTES)
    for digest in entry.blocks[first:]:
        with blobs.open(digest) as block:
            block.seek(skipped)
            yield from blocks(block)
        skipped = 0
    yield INTACT


def from_tar(file: IO[bytes], transfer: Transfer, experiment_dir: Path) -> Iterator[bytes]:
    """Convert a tar archive of an experiment's folder, as the first release's agents send it, to a file stream."""
    request, selection = transfer.request, Selection(transfer.request.only)
    with tarfile.open(fileobj=file, mode="r:") as archive:
        members: dict[str, dict[bytes, tarfile.TarInfo]] = {LOOSE_FILES: {}}
        for top, within in groupby(archive, lambda member: member.name.partition("/")[0]):
            job = top if Ref.of(0, top).group in transfer.groups or not request.loose_files else LOOSE_FILES
            named = {os.fsencode(each.name[len(job) :].lstrip("/")): each for each in within}
            members.setdefault(job, {}).update(named)
        for job in [each.job for each in request.jobs] + [LOOSE_FILES] * request.loose_files:
            if job in members:
                entries = [_entry(*each) for each in members[job].items() if each[0]]
                make_links_relative(entries, experiment_dir, job)
                entries = selection.narrow(entries)
                yield from batched(
                    send_folder(job, entries, request, partial(_send_member, archive, members[job]))
                )
            else:
                yield pack(Missing(job))
    yield pack(End())


def _entry(path: bytes, member: tarfile.TarInfo) -> Entry:
    if member.issym():
        return Entry(path, "link", target=os.fsencode(member.linkname))
    mtime_ns, mode = int(member.mtime) * 10**9, member.mode & 0o777
    return Entry(path, "folder" if member.isdir() else "file", member.size, mtime_ns, mode)


def _send_member(
    archive: tarfile.TarFile,
    members: dict[bytes, tarfile.TarInfo],
    entry: Entry,
    offset_of: Callable[[Entry], int],
) -> Iterator[bytes]:
    if content := archive.extractfile(members[entry.path]):
        yield pack(Item(entry, offset := offset_of(entry)))
        content.seek(offset)
        yield from blocks(content)
        yield INTACT
