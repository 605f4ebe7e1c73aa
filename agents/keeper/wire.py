"""What the agent and the keeper say to each other: lines of JSON, each `[kind, field, ...]`.

A keeper outlives upgrades of the agent, so a field may be added only at the end, and with a default.
Times are of `time.monotonic`, which is the same for every process until a reboot.
"""

import json
from typing import Any, Literal, NamedTuple

VERSION = 1

SOCKET = "keeper.sock"
LOCK = "keeper.lock"

Scope = Literal["root", "group", "strays", "all"]
"""The task's first process; its process group; its other descendants, once that group has gone; all."""


class Spawn(NamedTuple):
    rank_id: int
    task: int
    argv: list[str]
    env: dict[str, str]
    workdir: str
    log: str
    head_bytes: int
    tail_bytes: int
    folder: str | None = None
    """Made first, with the rights of the task's own account."""
    account: tuple[int, int, list[int]] | None = None
    """The user, the group and further groups."""
    cgroup: str | None = None
    stdin: str | None = None
    blocked_signals: tuple[int, ...] = ()


class Signal(NamedTuple):
    rank_id: int
    number: int
    scope: Scope


class Forget(NamedTuple):
    """The agent has this rank's last exit in its own ledger."""

    rank_id: int


class Greeting(NamedTuple):
    """Follows the events that retell what the keeper holds."""

    version: int
    pid: int


class Started(NamedTuple):
    rank_id: int
    task: int
    pid: int
    time: float


class Wrote(NamedTuple):
    """The task's first output is in its log."""

    rank_id: int


class Orphaned(NamedTuple):
    """The task's first process has ended, and descendants of it are left."""

    rank_id: int
    task: int


class Exited(NamedTuple):
    """The task and its last descendant have gone, and its log is whole."""

    rank_id: int
    task: int
    time: float
    code: int | None = None
    """Negative for a signal, and None if it never started."""
    error: str = ""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    started_at: float = 0.0
    wrote: bool = False
    unwritten_bytes: int = 0
    """Output that the disk had no room for."""


Request = Spawn | Signal | Forget
Event = Greeting | Started | Wrote | Orphaned | Exited

KINDS: dict[str, Any] = {
    "spawn": Spawn,
    "signal": Signal,
    "forget": Forget,
    "greeting": Greeting,
    "started": Started,
    "wrote": Wrote,
    "orphaned": Orphaned,
    "exited": Exited,
}
_NAMES = {kind: name for name, kind in KINDS.items()}


def encode(message: Request | Event) -> bytes:
    return json.dumps([_NAMES[type(message)], *message]).encode() + b"\n"


def decode(line: bytes) -> Any:
    name, *fields = json.loads(line.decode())
    kind = KINDS[name]
    return kind(*fields[: len(kind._fields)])
