"""Facts about stored files: synced folders, persisted outputs, their expiry, and file operations."""

from rota.schemas.base.indices import Ranges
from rota.schemas.journal.facts.attempts import AttemptFact
from rota.schemas.journal.facts.base import BaseFact
from rota.schemas.journal.facts.experiments import ExperimentFact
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


class OutputsExpired(ExperimentFact, tag="outputs.expired.v1"):
    """The outputs of a finished experiment passed their `keep`. The file operations that follow delete them."""

    jobs: dict[str, Ranges] | None = None
    """The jobs by group. None stands for all the experiment's files."""


class PinFact(ExperimentFact):
    """The base of facts about a pin, which exempts outputs from `keep`. The experiment may be archived."""

    part: str | None
    """A group or one of its jobs, such as `train.3`. None stands for the whole experiment."""
    actor: str


class OutputsPinned(PinFact, tag="outputs.pinned.v1"):
    """These outputs do not expire."""


class OutputsUnpinned(PinFact, tag="outputs.unpinned.v1"):
    """The pins on these outputs, and on any part of them, were lifted."""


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


AboutStorage = (
    FoldersPublished
    | OutputsStored
    | OutputsExpired
    | OutputsPinned
    | OutputsUnpinned
    | FileOperationSent
    | FileOperationDone
)
