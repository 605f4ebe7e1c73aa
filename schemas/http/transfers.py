"""Request and response bodies of the routes for shipped code, outputs and synced folders."""

from typing import Annotated

from msgspec import Meta, Struct


class File(Struct):
    """One file of an experiment's shipped code."""

    path: str
    size: int


class Source(Struct):
    """A node that was asked for outputs."""

    node: str
    superseded: list[str] = []
    """Jobs that ran on this node and later on another. Their files on this node are out of date."""


class Collection(Struct, kw_only=True):
    """The answer to a request for outputs. Each source node's outputs are fetched separately, as a tar archive.

    `errand` is the id of the file operation, which is part of the path to fetch.
    """

    experiment: int
    errand: str
    folder: str | None
    """For a single job, its folder in the archives."""
    sources: list[Source]
    """The nodes that were asked, ordered by the lowest rank on each."""
    away: list[str]
    """Unreachable nodes that hold some of the outputs."""


class SyncRequest(Struct, forbid_unknown_fields=True):
    """A request to sync a project's folders, or to remove a path from them."""

    remove: Annotated[str, Meta(max_length=4096)] | None = None
    """A file or a folder to take out of the project, and off every node."""


class SyncStarted(Struct):
    """A sync has begun. `errand` is the id of its file operation, by which to ask for its progress."""

    errand: str
    removed: int
    """How many published files were taken out."""


class SyncProgress(Struct, kw_only=True):
    """The nodes, by how far they are with a sync."""

    done: list[str]
    working: list[str]
    away: list[str]
    """Unreachable nodes, which will sync when they are back."""
    failed: dict[str, str]
    """The error of each node that failed."""
