"""Errands: work on a node's files. One stays wanted, through any absence, until it is reported done."""

from msgspec import Struct

from rota.schemas.base.bounds import Digest, Name, Positive


class ExperimentFileOperation(Struct, omit_defaults=True):
    experiment: Positive
    outputs: str | None = None
    user: str = ""
    """The experiment's owner. `outputs` is their text, so it is touched only with their rights."""
    submitted_at: float | None = None
    """The experiment's `Workspace.submitted_at`."""


class RemoveFiles(ExperimentFileOperation, tag="remove_files"):
    """Delete an experiment's unpacked code, outputs and logs."""


class UploadOutputs(ExperimentFileOperation, tag="upload_outputs"):
    """Send the output folders of these jobs to the gateway as one blob; of all, when none is named."""

    jobs: list[str] = []


class SendFiles(ExperimentFileOperation, tag="send_files", kw_only=True):
    """Stream files to the gateway at which a receiver is waiting for them."""

    transfer: Digest
    """The blob of a `rota.schemas.http.outputs.Transfer`. The gateway deletes it when the receiver has gone."""


class Evacuate(Struct, tag="evacuate"):
    """Copy to the blob store all that only this node holds: jobs' outputs, and changes to synced folders."""


class SyncFolders(Struct, tag="sync_folders", omit_defaults=True):
    """Publish the node's changes to a project's folders, and bring its copy up to date."""

    project: Name
    user: str = ""
    """Who asked. A node with no copy makes one for that user; without a user it only carries out removals."""


FileOperation = RemoveFiles | UploadOutputs | SyncFolders | SendFiles | Evacuate
