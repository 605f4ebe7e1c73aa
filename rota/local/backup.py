"""A cluster in one file: the journal's accepted facts and the blobs, for keeping or for moving to a new Kafka.

The file is a zip archive, whose checksums cover every member:

    manifest.json   the format's version, and what is inside
    facts.jsonl     one fact a line, in the journal's own form
    blobs/SHA256
"""

import hashlib
import itertools
import re
import shutil
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal, cast

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, ResourceType
from msgspec import Struct

from rota.api.stores.blobs import Blobs
from rota.local.errors import LocalError
from rota.local.files import replacing
from rota.projections.apply import apply
from rota.projections.state import BrokenInvariant, State
from rota.schemas import codec
from rota.schemas.facts import Fact, TimelineStarted
from rota.schemas.records import MAX_MESSAGE_BYTES, MAX_RECORD_BYTES
from rota.schemas.settings.kafka import KafkaSettings
from rota.streams.journal.reader import JournalReader
from rota.streams.journal.writer import append
from rota.streams.kafka.admin import Admin, explained
from rota.streams.kafka.topics import JOURNAL, RESTORING, create_topics

VERSION = 1
MANIFEST, FACTS, BLOBS = "manifest.json", "facts.jsonl", "blobs/"
_MAX_MANIFEST_BYTES = 1 << 16
_BLOB = re.compile(BLOBS + "([0-9a-f]{64})")
_SETTLE_SECONDS = 0.05


class Manifest(Struct):
    format: Literal["rota-backup"]
    version: int
    made_at: float
    facts: int
    blobs: int


class Restored(Struct):
    facts: int
    blobs: int
    timeline: str
    held: list[int]
    """The unfinished experiments, which wait for an admin's `rota unpause`."""


def save(kafka: KafkaSettings, blobs: Blobs, path: Path) -> Manifest:
    """The cluster may be running. The file appears only when it is whole, with mode 0600."""
    with (
        replacing(path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        made_at = time.time()
        # The journal first: each blob is stored before a fact names it, so none can then be missing.
        facts = _save_facts(kafka, archive)
        manifest = Manifest("rota-backup", VERSION, made_at, facts, _save_blobs(blobs, archive))
        archive.writestr(MANIFEST, codec.encode(manifest))
    return manifest


def _save_facts(kafka: KafkaSettings, archive: zipfile.ZipFile) -> int:
    count = 0
    with JournalReader(kafka) as reader, archive.open(FACTS, "w", force_zip64=True) as lines:
        for facts in reader.catch_up():
            lines.write(b"".join(codec.encode(fact) + b"\n" for fact in facts))
            count += len(facts)
    return count


def _save_blobs(blobs: Blobs, archive: zipfile.ZipFile) -> int:
    digests = blobs.digests()
    for digest in digests:
        # A bare ZipInfo is stored as it is, which suits blobs: most are compressed already.
        member = zipfile.ZipInfo(BLOBS + digest)
        with blobs.open(digest) as source, archive.open(member, "w", force_zip64=True) as target:
            shutil.copyfileobj(source, target)
    return len(digests)


class Backup:
    """An opened file that has been checked from end to end, and whose facts replay."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self.manifest = self._read_manifest()
        self._digests = [found[1] for name in archive.namelist() if (found := _BLOB.fullmatch(name))]
        self._state = State()
        self._last_at = 0.0
        for fact in itertools.chain.from_iterable(self._batches()):
            apply(self._state, fact)
            self._last_at = fact.at
        if (self._state.position, len(self._digests)) != (self.manifest.facts, self.manifest.blobs):
            raise codec.Malformed("it does not hold all that its manifest lists")
        for digest in self._digests:
            with archive.open(BLOBS + digest) as blob:
                if hashlib.file_digest(cast(zipfile.ZipExtFile, blob), "sha256").hexdigest() != digest:
                    raise codec.Malformed(f"the blob {digest} has been altered")

    def restore(self, kafka: KafkaSettings, blobs: Blobs) -> Restored:
        """Fill a new journal and start a timeline. If this is cut short, it can be run again."""
        admin = Admin(kafka, timeout_s=30)
        _open_empty_journal(admin)
        for digest in self._digests:
            with self._archive.open(BLOBS + digest) as blob:
                blobs.store(digest, blob)
        started = TimelineStarted(max(time.time(), self._last_at), uuid.uuid4().hex, restored=True)
        append(kafka, "restore", itertools.chain(self._batches(), [[started]]))
        _release_journal(admin)
        apply(self._state, started)
        held = [number for number, experiment in self._state.experiments.items() if experiment.held]
        return Restored(self.manifest.facts, self.manifest.blobs, started.timeline, held)

    def _read_manifest(self) -> Manifest:
        with self._archive.open(MANIFEST) as file:
            document = codec.decode(file.read(_MAX_MANIFEST_BYTES), dict)
        if codec.from_document(document.get("version"), int) > VERSION:
            raise LocalError(f"{self._archive.filename} is from a newer release; upgrade Rota to restore it.")
        return codec.from_document(document, Manifest)

    def _batches(self) -> Iterator[list[Fact]]:
        with self._archive.open(FACTS) as lines:
            yield from _in_batches(lines)


@contextmanager
def opened(path: Path) -> Iterator[Backup]:
    with path.open("rb") as file:
        try:
            backup = Backup(zipfile.ZipFile(file))
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            KeyError,
            codec.Malformed,
            BrokenInvariant,
        ) as error:
            raise LocalError(
                f"{path} is not a whole backup that this release can read ({error}), so nothing was restored; "
                "use another copy, or upgrade Rota."
            ) from None
        yield backup


def _in_batches(lines: IO[bytes]) -> Iterator[list[Fact]]:
    batch: list[Fact] = []
    size = 0
    while line := lines.readline(MAX_MESSAGE_BYTES):
        if size + len(line) > MAX_RECORD_BYTES // 2 and batch:
            yield batch
            batch, size = [], 0
        batch.append(codec.decode(line, cast(type[Fact], Fact)))
        size += len(line)
    yield batch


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
        _settle(admin, lambda: name not in admin.metadata().topics)
    create_topics(admin, [JOURNAL], {"retention.bytes": RESTORING})
    _settle(admin, lambda: admin.topic_config(JOURNAL)["retention.bytes"] == RESTORING)


def _release_journal(admin: Admin) -> None:
    unlimited = ConfigEntry("retention.bytes", "-1", incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource(ResourceType.TOPIC, admin.kafka.topic(JOURNAL), incremental_configs=[unlimited])
    with explained(admin.kafka):
        admin.client.incremental_alter_configs([resource])[resource].result()
    _settle(admin, lambda: admin.topic_config(JOURNAL)["retention.bytes"] == "-1")


def _settle(admin: Admin, done: Callable[[], bool]) -> None:
    """Brokers learn of a change a moment after the controller has confirmed it."""
    deadline = time.monotonic() + admin.timeout_s
    while not done():
        if time.monotonic() > deadline:
            raise LocalError("The journal is not as this restore left it; stop all servers and run it again.")
        time.sleep(_SETTLE_SECONDS)
