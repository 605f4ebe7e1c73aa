"""What a node must remember across a restart of the agent: its ranks and its outbox, in one append-only file.

The first line is the header. Each later line holds all the changes of one iteration of the agent's event loop.
The agent acts on changes only after saving them, so a truncated line loses nothing that had any effect.

Lines are written without fsync. They survive any death of the agent, and only a crash of the machine can lose
some. So after a reboot that followed no `close`, the store counts as incomplete, and a rank that the scheduler
lists but the store does not is reported lost instead of being started.
"""

import contextlib
import os
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from rota.agents.errors import AgentError
from rota.agents.state.session import Outbox
from rota.schemas.base import codec
from rota.schemas.base.ids import Reason
from rota.schemas.messages.orders import Start
from rota.schemas.messages.reports import Declined, OutputSize, Report, SelfTest
from rota.schemas.spec.software import Software

VERSION = 1
MAX_GROWTH_BYTES = 4 << 20
RESERVE_BYTES = 1 << 20
"""Disk space allocated in advance and released on a full disk, so that running ranks' ends can still be saved."""


class Header(Struct):
    """The first line of the state store: the node, incarnation and folder that the file belongs to."""

    version: int
    node: str
    incarnation: str
    folder: str
    inode: int
    """The state folder's inode. With the path, it tells the folder from a copy."""
    boot: str
    """The id of the latest boot in which the store is known to have been complete."""
    starts: int = 0
    closed: bool = False
    """Whether the agent shut down cleanly, with everything on disk."""


class RankState(Struct, omit_defaults=True):
    """The saved progress of one rank. Times are `time.monotonic` values."""

    phase: Literal["preparing", "waiting", "running", "finishing", "ended"] = "preparing"
    """`waiting` means that the next task has not started. `running` is saved just before the keeper starts it."""
    task: int = 0
    starts_reported: int = 0
    ports: dict[str, int] | None = None
    folder: str | None = None
    """The folder that holds the job's shipped code."""
    container: str | None = None
    began_at: float | None = None
    paused_at: float | None = None
    paused_seconds: float = 0.0
    elapsed: float = 0.0
    """The rank's run time in seconds, as of the latest start or end of a task."""
    time_limit: float | None = None
    """The time limit, if it was changed after the start order. 0 means no limit."""
    warned: bool = False
    kill_at: float | None = None
    reason: Reason | None = None
    exit_code: int | None = None
    message: str = ""
    cpu_seconds: float | None = None
    peak_memory_bytes: int | None = None
    wrote: bool = False
    shipped_bytes: int = 0
    last_report: int = 0
    """The number of the rank's `RankEnded` report. The rank is kept until that is confirmed and its log shipped."""
    warnings: list[str] = []
    variables: dict[str, str] = {}
    """Environment variables that hooks have set for all of the rank's tasks."""
    outputs: OutputSize | None = None
    declined: Declined | None = None
    lost_outputs: list[str] = []
    has_execs: bool = False
    """Whether `rota exec` has been used, so that the rank may have processes apart from its task's."""
    signalled_position: int = 0
    """The `position` of the last `SendSignal` that was carried out."""
    software: Software | None = None
    gpu_fault: str = ""
    self_test: SelfTest | None = None

    @property
    def has_succeeded(self) -> bool:
        return (self.reason, self.exit_code) == ("exit", 0)


class Change(Struct, omit_defaults=True):
    """One line of the state store: what changed since the line before. Ranks are keyed by rank id."""

    starts: dict[int, Start] = {}
    rank_states: dict[int, RankState] = field(name="courses", default_factory=dict)
    forgotten: list[int] = []
    reports: list[Report] = []
    timeline: str | None = None
    position: int | None = None
    taken: int = 0


class StateStore:
    """The node's ranks and outbox in memory, and the file that `save` appends their changes to."""

    def __init__(self, path: Path, header: Header) -> None:
        self.header = header
        self.outbox = Outbox()
        self.starts: dict[int, Start] = {}
        self.rank_states: dict[int, RankState] = {}
        self._path = path
        self._reserve = path.with_name("reserve")
        self._file: int | None = None
        """The open file. None while it is out of date and must be rewritten."""
        self._change = Change()
        self._saved_report = 0
        self._saved_timeline = ""
        self._bytes_until_compaction = 0
        self._reserved = False

    @classmethod
    def load(cls, path: Path) -> "StateStore | None":
        """Read a state store. None if the file is missing, or its header is unreadable."""
        state_store = None
        with contextlib.suppress(FileNotFoundError, codec.Malformed), path.open("rb") as lines:
            header = codec.parse(lines.readline())
            if isinstance(header, dict) and header.get("version", VERSION) != VERSION:
                raise AgentError(f"{path} is from a newer release of Rota; upgrade this node's agent.")
            state_store = cls(path, codec.from_document(header, Header))
            for line in lines:
                state_store._replay(line)
        return state_store

    def add(self, rank_id: int, start: Start) -> RankState:
        self.starts[rank_id] = self._change.starts[rank_id] = start
        rank_state = self.rank_states[rank_id] = self._change.rank_states[rank_id] = RankState()
        return rank_state

    def mark_dirty(self, rank_id: int) -> None:
        """Include this rank's state in the next `save`. It may still be modified until then."""
        self._change.rank_states[rank_id] = self.rank_states[rank_id]

    def forget(self, rank_id: int) -> None:
        del self.starts[rank_id], self.rank_states[rank_id]
        self._change.forgotten.append(rank_id)

    def save(self) -> bool:
        """Write the changes. If this returns False, start no task: a restarted agent would not know of it."""
        change, outbox = self._change, self.outbox
        if self._file is None or self._bytes_until_compaction < 0 or outbox.timeline != self._saved_timeline:
            return self.rewrite()
        if not (change.rank_states or change.forgotten or outbox.last > self._saved_report):
            return True
        change.reports = outbox.reports[self._saved_report - outbox.taken :]
        change.taken, change.position = outbox.taken, outbox.position
        line = codec.encode(change) + b"\n"
        with contextlib.suppress(OSError):
            if os.write(self._file, line) == len(line):
                self._change, self._saved_report = Change(), outbox.last
                self._bytes_until_compaction -= len(line)
                return True
        return self.rewrite()

    def rewrite(self) -> bool:
        """Compact the file to the header and one line with the current state. False if it cannot be written."""
        self._close_file()
        self._change = Change()
        outbox = self.outbox
        whole = Change(
            self.starts, self.rank_states, [], outbox.reports, outbox.timeline, outbox.position, outbox.taken
        )
        data = codec.encode(self.header) + b"\n" + codec.encode(whole) + b"\n"
        try:
            try:
                self._replace(data)
            except OSError:
                self._reserved = False
                self._reserve.unlink()
                self._replace(data)
        except OSError:
            return False
        self._saved_report, self._saved_timeline = outbox.last, outbox.timeline
        self._bytes_until_compaction = max(MAX_GROWTH_BYTES, len(data))
        return True

    def has_disk_space(self) -> bool:
        """Whether the disk has space for a new rank.

        After a full disk, not until the reserve is allocated again.
        """
        if not self._reserved:
            try:
                with self._reserve.open("ab") as reserve:
                    os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)
                self._reserved = True
            except OSError:
                self._reserve.unlink(missing_ok=True)
        return self._reserved

    def close(self, *, complete: bool) -> None:
        self.header.closed = complete
        self.rewrite()
        self._close_file()

    def _replay(self, line: bytes) -> None:
        change = codec.decode(line, Change)
        self.starts |= change.starts
        self.rank_states |= change.rank_states
        for rank_id in change.forgotten:
            del self.starts[rank_id], self.rank_states[rank_id]
        outbox = self.outbox
        outbox.confirm(change.taken)
        outbox.reports += change.reports
        outbox.timeline = change.timeline or outbox.timeline
        outbox.position = change.position or outbox.position

    def _replace(self, data: bytes) -> None:
        fresh = self._path.with_name("ledger.new")
        try:
            with fresh.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            fresh.replace(self._path)
        finally:
            fresh.unlink(missing_ok=True)
        # Sync the rename too, or a crash could bring back an old header that says `closed`.
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND)

    def _close_file(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
