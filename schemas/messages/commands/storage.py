"""Actions on stored files."""

from msgspec import Struct

from rota.schemas.base.bounds import Amount, Digest, Name, Positive, Sentence
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.commands.work import JobsAction
from rota.schemas.messages.file_operations import FileOperation, RemoveFiles, RemoveOutputs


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


class PinOutputs(JobsAction, tag="pin_outputs.v1"):
    """Exempt outputs from `keep`."""


class UnpinOutputs(JobsAction, tag="unpin_outputs.v1"):
    """Lift the pins on these outputs, and on any part of them."""


class ExpireOutputs(Struct, tag="expire_outputs.v1"):
    """Delete outputs that have passed their `keep`, unless their experiment has changed since the gateway looked."""

    experiment: Positive
    ended_at: Amount
    pins: list[str]
    """The experiment's pins as the gateway saw them."""
    jobs: dict[str, Ranges] | None
    operation: RemoveFiles | RemoveOutputs
    nodes: list[Name]


StorageAction = SendFileOperation | PublishFolders | PinOutputs | UnpinOutputs | ExpireOutputs
