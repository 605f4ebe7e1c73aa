"""What the gateway's routes for files take and answer."""

from typing import Annotated

from msgspec import Meta, Struct


class File(Struct):
    path: str
    size: int


class Source(Struct):
    """A node that was asked for outputs."""

    node: str
    superseded: list[str] = []
    """Jobs that ran here and then elsewhere. What they left here is not their output."""


class Collection(Struct, kw_only=True):
    """Outputs on their way. Each source's are fetched apart, as a tar archive."""

    experiment: int
    errand: str
    folder: str | None
    """For a single job, its folder in the archives."""
    sources: list[Source]
    """Those of lower ranks first."""
    away: list[str]
    """Nodes that hold some of the outputs and cannot be asked."""


class SyncRequest(Struct, forbid_unknown_fields=True):
    remove: Annotated[str, Meta(max_length=4096)] | None = None
    """A file or a folder to take out of the project, and off every node."""


class SyncStarted(Struct):
    errand: str
    removed: int
    """How many published files were taken out."""


class SyncProgress(Struct, kw_only=True):
    done: list[str]
    working: list[str]
    away: list[str]
    """These do it when they are back."""
    failed: dict[str, str]
    """Each node's reason."""
