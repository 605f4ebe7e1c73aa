"""Facts about stored files: synced folders, persisted outputs and file operations."""

from rota.schemas.journal.facts.attempts import AttemptFact
from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.journal.facts.nodes import NodeFact
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.messages.reports import OutputSize


class FoldersPublished(BaseFact, tag="folders.published.v1"):
    """A project's synced folders are now those listed in the blob `manifest`."""

    actor: str
    project: str
    manifest: str
    removed: str | None = None
    """The path that `rota sync --remove` took out of the project."""

    about_project = "project"


class OutputsStored(AttemptFact, tag="outputs.stored.v1"):
    """What an attempt wrote on one node was copied to the blob store. The experiment may be archived."""

    node: str
    manifest: str
    """The blob that lists the files: a `rota.schemas.http.outputs.OutputManifest`."""
    outputs: OutputSize
    final: bool

    about_node = "node"


class FileOperationSent(NodeFact, tag="errand.sent.v1"):
    """A node was ordered to do the file operation in `errand`, such as removing an experiment's files."""

    id: str
    errand: FileOperation
    actor: str

    public = False


class FileOperationDone(NodeFact, tag="errand.done.v1"):
    """A file operation ended, with its result in `blob`, if it has one, or with an `error`."""

    id: str
    blob: str | None = None
    error: str | None = None

    public = False


AboutStorage = FoldersPublished | OutputsStored | FileOperationSent | FileOperationDone
