"""`rota audit --backup`: the audit of a backup file, with no cluster."""

import zipfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

from rota.local import backup_file
from rota.local.backup_file import UNREADABLE, BackupManifest
from rota.local.errors import LocalError
from rota.projections.audit import MAX_VIOLATIONS, audit
from rota.projections.journal import RUN_BYTES, DamagedJournal, StoredFacts
from rota.schemas import views
from rota.schemas.base.seals import Seal


def audit_backup(path: Path, seal: Seal | None = None) -> views.Audit:
    """Raises LocalError for a file that is no backup. Damage within one is among the violations."""
    with path.open("rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            manifest = backup_file.read_manifest(archive)
        except UNREADABLE as error:
            raise LocalError(
                f"{path} is not a whole backup ({error}); name a file that `rota backup` made."
            ) from None
        found = audit(partial(_runs, archive), seal)
        if found.seal and found.facts != manifest.facts:
            found.violations.append(
                f"The backup has {found.facts} facts, and its manifest lists {manifest.facts}."
            )
        found.violations += islice(_blob_violations(archive, manifest), MAX_VIOLATIONS)
    return found


def _runs(archive: zipfile.ZipFile) -> Iterator[StoredFacts]:
    run: list[bytes] = []
    size = 0
    try:
        for fact in backup_file.read_facts(archive):
            run.append(fact)
            if (size := size + len(fact) + 1) >= RUN_BYTES:
                yield StoredFacts(b"\n".join([*run, b""]), len(run))
                run, size = [], 0
    except UNREADABLE as error:
        raise DamagedJournal(f"The backup's facts are damaged ({error}): use another copy.") from None
    if not (run or archive.getinfo(backup_file.FACTS).file_size):
        raise DamagedJournal("The backup has no facts: use another copy.")
    yield StoredFacts(b"\n".join([*run, b""]), len(run))


def _blob_violations(archive: zipfile.ZipFile, manifest: BackupManifest) -> Iterator[str]:
    digests = backup_file.blob_digests(archive)
    if len(digests) != manifest.blobs:
        yield f"The backup has {len(digests)} blobs, and its manifest lists {manifest.blobs}."
    for digest in sorted(digests):
        try:
            if not backup_file.is_blob_intact(archive, digest):
                yield f"The blob {digest} has been altered."
        except UNREADABLE as error:
            yield f"The blob {digest} is damaged ({error})."
