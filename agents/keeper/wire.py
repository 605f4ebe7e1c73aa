"""The protocol between the agent and the keeper: lines of JSON, each `[kind, field, ...]`.

A keeper outlives upgrades of the agent, so a field may be added only at the end, and with a default.
Times are of `time.monotonic`, which is the same for every process until a reboot.
"""

import json
from typing import Any, Literal, NamedTuple

VERSION = 1

SOCKET = "keeper.sock"
LOCK = "keeper.lock"

Scope = Literal["root", "group", "strays", "all"]
"""Which processes of a task get a signal.

`root` is its first process, `group` its process group, `strays` its other descendants once that group has
exited, and `all` every descendant.
"""


class Spawn(NamedTuple):
    """Request: start one task of a rank, with its output copied to the file `log`."""

    rank_id: int
    task: int
    argv: list[str]
    env: dict[str, str]
    workdir: str
    log: str
    head_bytes: int
    tail_bytes: int
    folder: str | None = None
    """A folder to create before the start, with the permissions of the task's account."""
    account: tuple[int, int, list[int]] | None = None
    """The uid, gid and supplementary groups to run as."""
    cgroup: str | None = None
    stdin: str | None = None
    blocked_signals: tuple[int, ...] = ()


class Signal(NamedTuple):
    """Request: send a signal to a rank's current task."""

    rank_id: int
    number: int
    scope: Scope


class Forget(NamedTuple):
    """Request: drop this rank's last exit, which the agent has saved in its own state store."""

    rank_id: int


class Greeting(NamedTuple):
    """Event: ends the replay of running tasks and recorded exits that a newly connected agent is sent."""

    version: int
    pid: int


class Started(NamedTuple):
    """Event: a task is running. It is not sent for a task that exits almost at once."""

    rank_id: int
    task: int
    pid: int
    time: float


class Wrote(NamedTuple):
    """Event: the task has written its first output to its log."""

    rank_id: int


class Orphaned(NamedTuple):
    """Event: the task's first process has exited, but some of its descendants still run."""

    rank_id: int
    task: int


class Exited(NamedTuple):
    """Event: the task and all its descendants have exited, and its log is complete."""

    rank_id: int
    task: int
    time: float
    code: int | None = None
    """The exit code: negative for a signal, and None if the task never started."""
    error: str = ""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    started_at: float = 0.0
    wrote: bool = False
    unwritten_bytes: int = 0
    """How much output was lost because the disk was full."""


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
