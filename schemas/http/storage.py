"""The bodies of `rota du`, `rota gc` and `rota keep`. Sizes are in bytes."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.bounds import Amount

Grouping = Literal["place", "user", "project", "node"]
KINDS = ("outputs", "code", "environments", "blobs", "logs", "journal", "other")
"""The fields of `DiskRow` that add up to its total."""


class DiskRow(Struct):
    """The disk space of one place, user, project or node. An empty name stands for what belongs to none."""

    name: str
    outputs: int = 0
    """Jobs' outputs on nodes, and the copies that were fetched as inputs."""
    code: int = 0
    """Unpacked code on nodes."""
    environments: int = 0
    """Built environments on nodes, and their package cache."""
    blobs: int = 0
    """In the blob store: shipped code, attachments, persisted outputs, synced files, uploads and garbage."""
    logs: int = 0
    journal: int = 0
    """The journal and its views: in Kafka, with events, snapshots and replicas, and in the gateway's database."""
    other: int = 0
    """Nodes' copies of synced folders, agents' state, resource series and Kafka's other topics."""
    total: int = 0


class DiskReport(Struct):
    """The answer of `rota du`."""

    by: Grouping
    rows: list[DiskRow]
    """The largest first."""
    total: DiskRow
    notes: list[str] = []
    """What could not be measured, and why."""


class CollectionRequest(Struct, forbid_unknown_fields=True):
    """Asks for a garbage collection."""

    dry_run: bool = False
    older_than: Amount | None = None
    """Seconds for which unused environments and code, old versions of synced files and unnamed uploads are spared."""


class Freed(Struct):
    """One kind of thing that a collection deleted."""

    what: str
    size: int
    count: int | None = None


class Collected(Struct):
    """What a collection deleted, or in a dry run would delete."""

    dry_run: bool
    freed: list[Freed] = []
    size: int = 0
    expired: list[int] = []
    """The experiments of which some outputs expired."""
    notes: list[str] = []
    """What was left undone, and why."""


class Retention(Struct):
    """How long the outputs of an experiment, a grid or a job are kept."""

    pins: list[str]
    """The references that are pinned, and that include these outputs or are among them."""
    keep: float | None
    """The shortest `keep` among these jobs, in seconds, from the key or else the policy. None for ever."""
    expires_at: str | None
    """When that runs out. None if the experiment has not ended, or the outputs are pinned or gone."""
    expired_at: str | None


class Pin(Struct):
    """Outputs that `rota keep` has exempted from expiry."""

    ref: str
    user: str
    project: str
