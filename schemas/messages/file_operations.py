"""File operations: work on a node's files. Each stays pending, even while its node is away, until reported done.

Stored tags and fields call a file operation an "errand".
"""

from msgspec import Struct

from rota.schemas.base.bounds import Amount, Digest, Name, Positive


class ExperimentFileOperation(Struct, omit_defaults=True):
    """The base of operations on one experiment's files, with what a node needs to find them."""

    experiment: Positive
    outputs: str | None = None
    user: str = ""
    """The experiment's owner. They chose the path `outputs`, so a node accesses it only with their rights."""
    submitted_at: float | None = None
    """The experiment's submission time, which tells it from an earlier one with the same id, as after a restore."""


class RemoveFiles(ExperimentFileOperation, tag="remove_files"):
    """Delete an experiment's unpacked code, outputs and logs."""


class UploadOutputs(ExperimentFileOperation, tag="upload_outputs"):
    """Upload the output folders of these jobs to the gateway as one blob. An empty `jobs` means all of them."""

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
    """The requesting user, for whom a node without a copy makes one. If empty, the node only applies removals."""


class RemoveOutputs(ExperimentFileOperation, tag="remove_outputs"):
    """Delete the outputs of some jobs, and the node's copies of them. Only for agents with `manages_disk`."""

    jobs: dict[str, int] = {}
    """By the name of a job or a whole group, the last attempt whose outputs go. A later attempt's outputs stay."""
    loose_files: bool = False
    """Whether to delete the files in the experiment's folder that belong to no job, too."""
    groups: list[str] = []
    """With `loose_files`, the names of all the experiment's groups, which tell jobs' folders from loose files."""
    spare: list[str] = []
    """Single jobs whose outputs stay although their group is in `jobs`."""


class MeasureDisk(Struct, tag="measure_disk"):
    """Upload a `rota.schemas.http.node_disks.DiskUsage` as a blob. Only for agents with `manages_disk`."""


class CollectDisk(Struct, tag="collect_disk", omit_defaults=True):
    """Drop the caches that no job uses, and upload a `Dropped` as a blob. Only for agents with `manages_disk`."""

    older_than: Amount = 0.0
    """Seconds. What was used more recently is kept."""
    dry_run: bool = False


FileOperation = (
    RemoveFiles
    | UploadOutputs
    | SyncFolders
    | SendFiles
    | Evacuate
    | RemoveOutputs
    | MeasureDisk
    | CollectDisk
)
