"""Back up a cluster to one file, and restore it: the journal's accepted facts and the blobs that they need.

Facts keep their bytes both ways, so that seals hold. `rota.local.backup_file` has the format.
"""

import itertools
import logging
import shutil
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import cast

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from msgspec import Struct

from rota.api.stores import blob_records, leases
from rota.api.stores.blobs import Blobs
from rota.config.kafka import KafkaSettings
from rota.fs.atomic import replacing
from rota.local import backup_file
from rota.local.backup_file import BLOBS, CHUNK_BYTES, FACTS, MANIFEST, UNREADABLE, VERSION, BackupManifest
from rota.local.errors import LocalError
from rota.projections.apply import apply
from rota.projections.blobs import NeededBlobs
from rota.projections.live.state import BrokenInvariant, State
from rota.schemas.base import codec
from rota.schemas.journal.facts import Fact, TimelineStarted
from rota.schemas.messages.parts import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES
from rota.streams.journal.reader import read_stored
from rota.streams.journal.writer import append_stored
from rota.streams.kafka.admin import Admin, explained
from rota.streams.kafka.topics import JOURNAL, RESTORING, create_topics

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
_MAX_BLOBS_SHOWN = 5
"""How many missing blobs an error message lists."""
_BATCH_BYTES = MAX_RECORD_BYTES // 2
_MAX_BATCH_BYTES = MAX_MESSAGE_BYTES // 4
"""The size at which a batch is split even between facts with the same time.

Many decisions can share one time while a leader's clock is behind the journal.
"""


class Restored(Struct):
    """The result of a restore."""

    facts: int
    blobs: int
    timeline: str
    held: list[int]
    """The unfinished experiments, which wait for an admin's `rota unpause`."""
    missing: dict[str, str]
    """Needed blobs that could not be restored: each digest with a description of the blob."""


class Saved(Struct):
    """The result of a backup."""

    facts: int
    blobs: int
    missing: dict[str, str]
    """Needed blobs that were left out: each digest with a description of the blob."""


def save(kafka: KafkaSettings, blobs: Blobs, path: Path, allow_missing: bool = False) -> Saved:
    """Write a backup, with mode 0600. The cluster may be running. If this fails, no file is created."""
    made_at = time.time()
    with ExitStack() as stack:
        if blobs.folder is None or blobs.folder.is_dir():  # a misspelt folder is not created
            with _warning_if_read_only(blobs, "`rota gc` will not wait for this backup"):
                stack.enter_context(leases.backing_up(blobs))
        saved = _write(kafka, blobs, path, allow_missing)
    with _warning_if_read_only(blobs, "`rota doctor` will not know of this backup"):
        blob_records.record_backup(blobs, blob_records.LastBackup(made_at, saved.facts, saved.blobs))
    return saved


@contextmanager
def _warning_if_read_only(blobs: Blobs, consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        log.warning("%s cannot be written (%s), so %s.", blobs.url, error.strerror or error, consequence)


def _write(kafka: KafkaSettings, blobs: Blobs, path: Path, allow_missing: bool) -> Saved:
    with (
        replacing(path, 0o600, durable=True) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        made_at, references = time.time(), NeededBlobs()
        # Read the journal before the blobs. A blob is stored before any fact refers to it, so all that these
        # facts need are already there.
        facts = _save_facts(kafka, archive, references)
        try:
            needed = references.resolve(lambda digest: _read_stored(blobs, digest))
        except codec.Malformed as error:
            raise LocalError(
                f"A list of files in {blobs.url} is from a newer release ({error}); upgrade Rota."
            ) from None
        missing = _unusable(blobs, needed)
        if missing and not allow_missing:
            raise LocalError(
                f"No backup was made: {blobs.url} lacks {_describe(missing, len(needed))}. Give the gateways' "
                "--blobs, or put the files back; if they are lost, add --allow-missing-blobs."
            )
        for digest in sorted(needed.keys() - missing.keys()):
            # A plain ZipInfo means no compression, since most blobs are compressed already.
            member = zipfile.ZipInfo(BLOBS + digest)
            with blobs.open(digest) as source, archive.open(member, "w", force_zip64=True) as target:
                shutil.copyfileobj(source, target, CHUNK_BYTES)
        manifest = BackupManifest("rota-backup", VERSION, made_at, facts, len(needed) - len(missing))
        archive.writestr(MANIFEST, codec.encode(manifest))
    return Saved(manifest.facts, manifest.blobs, missing)


def _save_facts(kafka: KafkaSettings, archive: zipfile.ZipFile, references: NeededBlobs) -> int:
    _refuse_incomplete_journal(Admin(kafka))
    state = State()
    with closing(read_stored(kafka)) as journal, archive.open(FACTS, "w", force_zip64=True) as lines:
        for stored in journal:
            try:
                for fact in (facts := stored.decode()):
                    apply(state, fact)
            except (BrokenInvariant, codec.Malformed) as error:
                raise LocalError(
                    "No backup was made, since it could not be restored: the journal is damaged or from a newer "
                    f"release ({error}); "
                    "run `rota audit`, and keep your earlier backups."
                ) from None
            references.observe(facts)
            lines.write(stored.lines)
    return state.position


def _refuse_incomplete_journal(admin: Admin) -> None:
    name = admin.kafka.topic(JOURNAL)
    if name not in admin.metadata().topics or not admin.end_offsets(JOURNAL)[0]:
        raise LocalError(f"No backup was made: {name} holds no history; check --topic-prefix and --kafka.")
    if admin.topic_config(JOURNAL)["retention.bytes"] == RESTORING:
        raise LocalError(
            f"No backup was made: a restore into {name} has not finished; wait for it, or run it again."
        )


def _is_intact(blobs: Blobs, digest: str) -> bool:
    """Whether the store has the blob, and its content matches its digest."""
    try:
        with blobs.open(digest) as blob:
            return backup_file.digest_of(blob) == digest
    except (FileNotFoundError, NotADirectoryError):
        return False


def _read_stored(blobs: Blobs, digest: str) -> bytes | None:
    if not _is_intact(blobs, digest):
        return None
    with blobs.open(digest) as blob:
        return blob.read()


def _unusable(blobs: Blobs, needed: dict[str, str]) -> dict[str, str]:
    """The needed blobs that are missing from the store, or damaged."""
    return {
        digest: purpose if blobs.size(digest) is None else f"{purpose}, which is there but damaged"
        for digest, purpose in needed.items()
        if not _is_intact(blobs, digest)
    }


def _describe(missing: dict[str, str], needed: int) -> str:
    named = [
        f"{digest} ({purpose})" for digest, purpose in itertools.islice(missing.items(), _MAX_BLOBS_SHOWN)
    ]
    more = f", and {len(missing) - len(named)} more" if len(missing) > len(named) else ""
    return f"{len(missing)} of the {needed} blobs that the journal needs: {', '.join(named)}{more}"


class Backup:
    """An open backup file that has been verified: all checksums match, and its facts replay."""

    def __init__(self, archive: zipfile.ZipFile, blobs: Blobs, allow_missing: bool) -> None:
        """`blobs` is the store to restore into. A needed blob may already be there, instead of in the file."""
        self._archive = archive
        self._blobs = blobs
        self.manifest = backup_file.read_manifest(archive)
        self._digests = backup_file.blob_digests(archive)
        self._state = State()
        references = NeededBlobs()
        for batch, _ in self._batches():
            for fact in batch:
                apply(self._state, fact)
            references.observe(batch)
        if (self._state.position, len(self._digests)) != (self.manifest.facts, self.manifest.blobs):
            raise codec.Malformed("it does not hold all that its manifest lists")
        for digest in self._digests:
            if not backup_file.is_blob_intact(archive, digest):
                raise codec.Malformed(f"the blob {digest} has been altered")
        needed = references.resolve(self._read_blob)
        self._missing = _unusable(blobs, {key: needed[key] for key in needed if key not in self._digests})
        if self._missing and not allow_missing:
            raise LocalError(
                f"Nothing was restored: {archive.filename} lacks {_describe(self._missing, len(needed))}. Use "
                "another backup, or --blobs with a place that has them; if they are lost, add --allow-missing-blobs."
            )

    def restore(self, kafka: KafkaSettings) -> Restored:
        """Write the blobs, and the facts into an empty journal, under a new timeline id. It is safe to run
        again if interrupted.
        """
        admin = Admin(kafka, timeout_s=30)
        _open_empty_journal(admin)
        self._blobs.make_private()
        timeline = uuid.uuid4().hex
        # This keeps a cluster that still runs on the same store from collecting what is restored.
        blob_records.record_cluster(self._blobs, timeline)
        try:
            for digest in self._digests:
                if not _is_intact(self._blobs, digest):
                    self._blobs.delete(digest)
                    with self._archive.open(BLOBS + digest) as blob:
                        self._blobs.store(digest, blob)
            started = TimelineStarted(max(time.time(), self._state.now), timeline, restored=True)
            stored = (lines for _, lines in self._batches())
            append_stored(kafka, "restore", itertools.chain(stored, [[codec.encode(started)]]))
            _mark_restore_complete(admin)
        except BaseException:
            with suppress(OSError):
                blob_records.forget_cluster(self._blobs, timeline)
            raise
        apply(self._state, started)
        held = [number for number, experiment in self._state.experiments.items() if experiment.held]
        return Restored(self.manifest.facts, self.manifest.blobs, started.timeline, held, self._missing)

    def _read_blob(self, digest: str) -> bytes | None:
        if digest in self._digests:
            return self._archive.read(BLOBS + digest)
        return _read_stored(self._blobs, digest)

    def _batches(self) -> Iterator[tuple[list[Fact], list[bytes]]]:
        return _in_batches(backup_file.read_facts(self._archive))


@contextmanager
def opened(path: Path, blobs: Blobs, allow_missing: bool = False) -> Iterator[Backup]:
    with path.open("rb") as file:
        try:
            backup = Backup(zipfile.ZipFile(file), blobs, allow_missing)
        except (*UNREADABLE, BrokenInvariant) as error:
            raise LocalError(
                f"{path} is not a whole backup that this release can read ({error}), so nothing was restored; "
                "use another copy, or upgrade Rota."
            ) from None
        yield backup


def _in_batches(lines: Iterator[bytes]) -> Iterator[tuple[list[Fact], list[bytes]]]:
    """Group facts, both decoded and as stored, into batches without splitting a scheduler decision.

    All facts of one decision have the same time, so a batch ends only where the time advances.
    """
    batch: list[Fact] = []
    stored: list[bytes] = []
    size = 0
    for line in lines:
        fact = codec.decode(line, cast(type[Fact], Fact))
        if batch and size + len(line) > (_BATCH_BYTES if fact.at > batch[-1].at else _MAX_BATCH_BYTES):
            yield batch, stored
            batch, stored, size = [], [], 0
        batch.append(fact)
        stored.append(line)
        size += len(line) + 1
    yield batch, stored


def _open_empty_journal(admin: Admin) -> None:
    name = admin.kafka.topic(JOURNAL)
    if name in admin.metadata().topics:
        if admin.topic_config(JOURNAL)["retention.bytes"] != RESTORING and admin.end_offsets(JOURNAL)[0]:
            raise LocalError(
                f"{name} already holds a history, which a restore never overwrites; "
                "restore into a new ROTA_HOME, or with another --topic-prefix or --kafka."
            )
        with explained(admin.kafka):
            admin.client.delete_topics([name])[name].result()
        _wait_until(admin, lambda: name not in admin.metadata().topics)
    create_topics(admin, [JOURNAL], {"retention.bytes": RESTORING})
    _wait_until(admin, lambda: admin.topic_config(JOURNAL)["retention.bytes"] == RESTORING)


def _mark_restore_complete(admin: Admin) -> None:
    unlimited = ConfigEntry("retention.bytes", "-1", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, admin.kafka.topic(JOURNAL), incremental_configs=[unlimited])
    with explained(admin.kafka):
        admin.client.incremental_alter_configs([resource])[resource].result()
    _wait_until(admin, lambda: admin.topic_config(JOURNAL)["retention.bytes"] == "-1")


def _wait_until(admin: Admin, done: Callable[[], bool]) -> None:
    """Poll until a topic change is visible. Brokers learn of it shortly after the controller confirms it."""
    deadline = time.monotonic() + admin.timeout_s
    while not done():
        if time.monotonic() > deadline:
            raise LocalError("The journal is not as this restore left it; stop all servers and run it again.")
        time.sleep(_POLL_SECONDS)
