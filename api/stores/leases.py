"""Leases, which keep garbage collection from deleting blobs that the journal does not name yet. Every call blocks.

A blob is uploaded, or found with HEAD, some time before a fact names it. Gateways and backups share nothing but the
journal and the blob store, and S3 has no locks, so the two sides meet through files in the store:

    to use a blob                                to delete blobs
    1. write a lease on it                       1. write a sweep, which lists the blobs
    2. wait while a sweep lists it               2. list the leases, and then read the journal to its end
    3. see whether it exists                     3. delete the blobs that neither names
    4. drop the lease once a fact names it       4. remove the sweep

Each side writes before it reads, so at least one of them sees the other. That takes a store whose listings show
every finished write, as a local disk and S3 do. No lease's name is used twice, so removing one never removes a
later one. Ages are compared by the store's own clock.

    leases/user-NAME/DIGEST.SIZE.RANDOM    a user's upload, which counts towards their quota
    leases/node-NAME/DIGEST.SIZE.RANDOM    a node's. NAME is empty for a token that nodes share
    leases/get-NAME/ID.SIZE.RANDOM         an archive of outputs that a user has asked for, and not fetched
    leases/request/RANDOM                  the digests that a request in progress relies on, one a line
    leases/backup/RANDOM                   a backup in progress, during which no blob is deleted
"""

import re
import secrets
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple, cast

from rota.api.stores.blobs import Blobs, Entry, name_of

SWEEP_SECONDS = 30.0
"""How long after it began to write a sweep a collector may still start to delete."""
ABANDONED_SWEEP_SECONDS = 90.0
"""The age at which a sweep counts as that of a dead collector."""
BACKUP_RENEWAL_SECONDS = 60.0
ABANDONED_BACKUP_SECONDS = 900.0
_POLL_SECONDS = 0.05
_DELETED_AT_ONCE = 250

Kind = Literal["user", "node", "get", "request", "backup"]

_LEASE = re.compile(
    r"leases/(?:(user|node|get)-([^/]*)/([0-9a-f]{64})\.([0-9]{1,20})\.|(request|backup)/)[0-9a-f]{16}"
)
_SWEEP = re.compile(r"sweeps/[0-9a-f]{16}")


class Lease(NamedTuple):
    """One file under `leases/`."""

    name: str
    kind: Kind
    holder: str
    digest: str
    size: int
    taken_at: float


class SweepExpired(Exception):
    """A collector was so slow that others may have stopped waiting for it, so it must not delete."""


def listed(blobs: Blobs, kind: Kind | None = None, holder: str = "") -> list[Lease]:
    """All leases, or those of one holder."""
    leases = []
    for entry in blobs.entries(f"leases/{kind}-{holder}" if kind else "leases"):
        if found := _LEASE.fullmatch(entry.name):
            about = (found[2] or "", found[3] or "", int(found[4] or 0))
            leases.append(Lease(entry.name, cast(Kind, found[1] or found[5]), *about, entry.modified_at))
    return leases


def leased_digests(blobs: Blobs, leases: Iterable[Lease]) -> set[str]:
    digests = set()
    for lease in leases:
        if lease.kind == "request":
            digests.update((blobs.read(lease.name) or b"").decode().split())
        elif lease.digest:
            digests.add(lease.digest)
    return digests


def take(blobs: Blobs, kind: Kind, holder: str, digest: str, size: int) -> Lease:
    """Lease a blob. If it exists when this returns, or is stored later, it stays as long as the lease."""
    name = f"leases/{kind}-{holder}/{digest}.{size}.{secrets.token_hex(8)}"
    blobs.write(name)
    _wait_for_sweeps(blobs, name, {digest})
    return Lease(name, kind, holder, digest, size, time.time())


def hold(blobs: Blobs, digests: Collection[str]) -> str:
    """Lease blobs for one request, and return the file to remove at its end."""
    name = f"leases/request/{secrets.token_hex(8)}"
    blobs.write(name, "\n".join(digests).encode())
    _wait_for_sweeps(blobs, name, set(digests))
    return name


@contextmanager
def holding(blobs: Blobs, digests: Collection[str]) -> Iterator[None]:
    name = hold(blobs, digests)
    try:
        yield
    finally:
        blobs.remove([name])


@contextmanager
def backing_up(blobs: Blobs) -> Iterator[None]:
    """Stop every collector from deleting blobs. Enter this before reading the journal.

    A sweep that is already past its look at the leases deletes only what that journal no longer needs.
    """
    name, ended = f"leases/backup/{secrets.token_hex(8)}", threading.Event()

    def renew() -> None:
        while not ended.wait(BACKUP_RENEWAL_SECONDS):
            with suppress(OSError):
                blobs.write(name, b"running")

    blobs.write(name, b"running")
    (renewer := threading.Thread(target=renew, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        renewer.join()
        with suppress(OSError):
            blobs.remove([name])


def store_time(blobs: Blobs) -> float:
    """The time now by the store's clock."""
    with Sweep(blobs, ()) as sweep:
        return _modified_at(blobs, sweep.name)


def abandoned_files(blobs: Blobs, now: float) -> list[Entry]:
    """The sweeps of dead collectors, and drafts that a crash left under `leases/` and `sweeps/`."""
    files = [
        *blobs.entries("sweeps"),
        *(each for each in blobs.entries("leases") if each.name.endswith(".part")),
    ]
    return [each for each in files if now - each.modified_at > ABANDONED_SWEEP_SECONDS]


class Sweep:
    """A collector's announcement that it may delete these blobs. Whoever leases one of them waits for its end."""

    def __init__(self, blobs: Blobs, digests: Collection[str]) -> None:
        self.name = f"sweeps/{secrets.token_hex(8)}"
        self._blobs, self._digests = blobs, digests
        self._deadline = 0.0

    def begin(self) -> None:
        self._deadline = time.monotonic() + SWEEP_SECONDS
        self._blobs.write(self.name, "\n".join(self._digests).encode())

    def delete(self, digests: list[str]) -> None:
        """Delete blobs that no lease and no fact named, when those were read after `begin`. Raises `SweepExpired`."""
        for start in range(0, len(digests), _DELETED_AT_ONCE):
            # The file is looked at too, since the monotonic clock stands still while a machine is suspended.
            if self._blobs.entry(self.name) is None or time.monotonic() > self._deadline:
                raise SweepExpired
            self._blobs.remove(map(name_of, digests[start : start + _DELETED_AT_ONCE]))

    def end(self) -> None:
        self._blobs.remove([self.name])

    def __enter__(self) -> "Sweep":
        self.begin()
        return self

    def __exit__(self, *_: object) -> None:
        self.end()


def _wait_for_sweeps(blobs: Blobs, lease: str, digests: set[str]) -> None:
    """Wait for the sweeps that began before a lease was written, and list one of its blobs. Later ones see it."""
    for sweep in blobs.entries("sweeps"):
        if not _SWEEP.fullmatch(sweep.name) or digests.isdisjoint(
            (blobs.read(sweep.name) or b"").decode().split()
        ):
            continue
        age_s = _modified_at(blobs, lease) - sweep.modified_at
        deadline = time.monotonic() + ABANDONED_SWEEP_SECONDS - max(0.0, age_s)
        while blobs.entry(sweep.name) is not None:
            if time.monotonic() > deadline:
                blobs.remove([sweep.name])
            else:
                time.sleep(_POLL_SECONDS)


def _modified_at(blobs: Blobs, name: str) -> float:
    if (entry := blobs.entry(name)) is None:
        raise FileNotFoundError(f"{name} is missing from {blobs.url}, where it was just written")
    return entry.modified_at
