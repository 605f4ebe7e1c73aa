"""Errands: work on a node's files. One stays wanted, through any absence, until it is reported done."""

from msgspec import Struct

from rota.schemas.bounds import Name, Positive


class RemoveFiles(Struct, tag="remove_files", omit_defaults=True):
    """Delete an experiment's unpacked code, outputs and logs."""

    experiment: Positive
    outputs: str | None = None
    user: str = ""
    """The experiment's owner. `outputs` is their text, so it is touched only with their rights."""


class UploadOutputs(Struct, tag="upload_outputs", omit_defaults=True):
    """Send the output folders of these jobs to the gateway as one blob; of all, when none is named."""

    experiment: Positive
    jobs: list[str] = []
    outputs: str | None = None
    user: str = ""
    """The experiment's owner. `outputs` is their text, so it is touched only with their rights."""


class SyncFolders(Struct, tag="sync_folders", omit_defaults=True):
    """Publish the node's changes to a project's folders, and bring its copy up to date."""

    project: Name
    user: str = ""
    """Who asked. A node with no copy makes one for that user; without a user it only carries out removals."""


Errand = RemoveFiles | UploadOutputs | SyncFolders
