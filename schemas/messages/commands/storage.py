"""Actions on stored files."""

from msgspec import Struct

from rota.schemas.base.bounds import Digest, Name, Sentence
from rota.schemas.messages.file_operations import FileOperation


class SendFileOperation(Struct, tag="send_errand.v1"):
    """Send a file operation to nodes, under this command's id. The gateway has already checked the actor's rights."""

    errand: FileOperation
    nodes: list[Name]


class PublishFolders(Struct, tag="publish_folders.v1"):
    """Replace the manifest of a project's synced folders, unless it has changed since `base`."""

    project: Name
    base: Digest | None
    manifest: Digest
    removed: Sentence | None = None
    """The path that the new manifest no longer has. The gateway has checked that the actor may remove it."""


StorageAction = SendFileOperation | PublishFolders
