"""Jobs' outputs: where they are held, how to ask for them, and the manifest of a copy in the blob store."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from rota.schemas.base import codec
from rota.schemas.base.bounds import Count, Digest, Name, Positive

MAX_OUTPUT_FILES = 1_000_000
"""The most files, folders and links in one job's output folder that can be transferred."""
MAX_JOBS_PER_REQUEST = 2000
MAX_PATTERNS = 100
BLOCK_BYTES = 8 << 20
"""Stored files are cut into blobs of this size, so that an upload resumes, and only changed blocks travel."""
LOOSE_FILES = ""
"""The job name that stands for files which are in an experiment's folder, but in no job's."""

Pattern = Annotated[str, Meta(min_length=1, max_length=1024)]
Stored = Literal["final", "periodic"]
"""Whether a copy in the blob store was made after the attempt ended, or while it ran."""


class Entry(Struct, array_like=True, gc=False):
    """A file, a folder or a symbolic link in a job's output folder."""

    path: bytes
    kind: Literal["file", "folder", "link"]
    size: Count = 0
    mtime_ns: Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] = 0
    mode: Annotated[int, Meta(ge=0, le=0o777)] = 0o755
    target: bytes = b""
    """Where a link points."""
    blocks: tuple[Digest, ...] = ()
    """In a manifest, the blobs that hold a file's content, `BLOCK_BYTES` in each but the last."""


class OutputManifest(Struct, tag="outputs.v1"):
    """A stored copy of one job's output folder. It is msgpack, because paths need not be UTF-8."""

    entries: list[Entry]

    def encode(self) -> bytes:
        return msgspec.msgpack.encode(self)

    @classmethod
    def decode(cls, data: bytes) -> "OutputManifest":
        """Raises `codec.Malformed`."""
        try:
            return msgspec.msgpack.decode(data, type=cls)
        except msgspec.DecodeError as error:
            raise codec.Malformed(str(error)) from None


class Part(Struct, kw_only=True):
    """What an attempt wrote on one node. Only a gang has more than one part."""

    node: str
    ranks: list[int]
    node_state: Literal["up", "unreachable", "lost", "removed"]
    lost: bool = False
    """True if the ranks were lost with their node. The files are then whatever they had written so far."""
    overwritten: bool = False
    """True if a later attempt ran on this node, in the same folder."""
    files: int | None = None
    """The number of files. Like `size`, it is None until the node has reported the end of the ranks."""
    size: int | None = None
    stored: Stored | None = None
    manifest: str | None = None
    """The blob that lists the files of the stored copy."""


class JobOutputs(Struct, kw_only=True):
    """Where the outputs of one attempt are."""

    experiment: int
    job: str
    """The job's name, such as `train.3`."""
    attempt: int
    running: bool
    parts: list[Part]
    """One part for each node, ordered by the lowest rank on it."""
    expired_at: str | None = None
    """When the outputs passed their `keep`, and were deleted."""


class OutputsRoot(Struct, frozen=True):
    """What a node needs to find an experiment's folder."""

    user: str
    outputs: str | None
    """The folder that the experiment's `outputs` key names, or None for the node's default."""
    submitted_at: float | None
    groups: tuple[str, ...] = ()
    """When loose files are wanted, the experiment's group names, which tell jobs' folders from loose files."""


class NodeOutputs(JobOutputs, kw_only=True):
    """Outputs as they are described to a node: the inputs of a job, or what it must evacuate."""

    root: OutputsRoot
    only: list[str] = []
    """Glob patterns that narrow the files. Empty for all."""
    best: bool = False
    """Whether the job is the best of its group, so that the link `GROUP.best` must lead to its folder."""


class JobAttempt(Struct, array_like=True, frozen=True):
    """One attempt of one job."""

    job: Name
    attempt: Positive


class FileRequest(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """Asks for what some attempts wrote on one node. The answer is a file stream (`rota.fs.frames`)."""

    node: Name
    jobs: Annotated[list[JobAttempt], Meta(max_length=MAX_JOBS_PER_REQUEST)]
    stored: bool = False
    """If true, read the copies in the blob store instead of the node's disk."""
    exact: bool = False
    """If true, a job's folder is sent as missing when a later attempt has run in it."""
    only: Annotated[list[Pattern], Meta(max_length=MAX_PATTERNS)] = []
    content: bool = True
    """If false, the files are only listed, without their content."""
    loose_files: bool = False
    """If true, also send the files that are in the experiment's folder, but in no job's."""
    have: dict[str, Count] = {}
    """How many bytes the receiver already has of each file, by `rota.fs.frames.file_key`."""


class Transfer(Struct):
    """A `FileRequest` as the gateway passes it to the sending node, in a blob. `id` makes that blob unique."""

    id: str
    request: FileRequest
    expires_at: float
    """When the receiver stops waiting, by the gateway's clock."""
    groups: list[str] = []
    """With `loose_files`, the experiment's group names, which tell jobs' folders from loose files."""


class Delivered(Struct):
    """The gateway's answer to a node that has sent a file stream."""

    blob: Digest | None = None
    """The blob that holds the stream, if its receiver waits at another gateway."""
