"""What a node must remember through the agent's death: its ranks and its outbox, in one append-only file.

The first line is the header. Each later one is all that changed in one turn of the agent, so a line cut
short loses a whole turn, of which nothing had yet left the process.

Lines are written, not synced. What the kernel has taken survives any death of the agent, and only a crash
of the machine can lose some. So after a boot that followed no `close`, the ledger is not `complete`, and
a wanted rank that it does not know is reported lost instead of being started.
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
from rota.schemas.messages.reports import Declined, OutputSize, Report

VERSION = 1
MAX_GROWTH_BYTES = 4 << 20
RESERVE_BYTES = 1 << 20
"""Set aside for a full disk, so that the ends of the ranks that are running can still be written."""


class Header(Struct):
    version: int
    node: str
    incarnation: str
    folder: str
    inode: int
    """With the path, this tells the folder from a copy of it."""
    boot: str
    """The boot during which the ledger has been complete."""
    starts: int = 0
    closed: bool = False
    """The agent stopped in good order, with everything on the disk."""


class RankState(Struct, omit_defaults=True):
    """How far a rank has come. Times are of `time.monotonic`."""

    phase: Literal["preparing", "waiting", "running", "finishing", "ended"] = "preparing"
    """`waiting` is before a task, and `running` begins with the intent to start it."""
    task: int = 0
    starts_reported: int = 0
    ports: dict[str, int] | None = None
    folder: str | None = None
    """The shipped code."""
    container: str | None = None
    began_at: float | None = None
    paused_at: float | None = None
    paused_seconds: float = 0.0
    elapsed: float = 0.0
    """Up to the latest start or end of a task."""
    time_limit: float | None = None
    """Set when it was changed after the start order. 0 is no limit."""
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
    """The number of its `RankEnded`. It is remembered until that is confirmed and its log is shipped."""
    warnings: list[str] = []
    variables: dict[str, str] = {}
    """Set by hooks, for every task."""
    outputs: OutputSize | None = None
    declined: Declined | None = None
    lost_outputs: list[str] = []


class Change(Struct, omit_defaults=True):
    """Ranks are known by their marks."""

    starts: dict[int, Start] = {}
    rank_states: dict[int, RankState] = field(name="courses", default_factory=dict)
    forgotten: list[int] = []
    reports: list[Report] = []
    timeline: str | None = None
    position: int | None = None
    taken: int = 0


class StateStore:
    def __init__(self, path: Path, header: Header) -> None:
        self.header = header
        self.outbox = Outbox()
        self.starts: dict[int, Start] = {}
        self.rank_states: dict[int, RankState] = {}
        self._path = path
        self._reserve = path.with_name("reserve")
        self._file: int | None = None
        """None while the file is behind, and must be written anew."""
        self._change = Change()
        self._saved_report = 0
        self._saved_timeline = ""
        self._room_bytes = 0
        self._reserved = False

    @classmethod
    def load(cls, path: Path) -> "StateStore | None":
        """None if there is none, or if not even its header can be read."""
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

    def note(self, rank_id: int) -> None:
        """The rank's course has changed, or will have by the next `save`."""
        self._change.rank_states[rank_id] = self.rank_states[rank_id]

    def forget(self, rank_id: int) -> None:
        del self.starts[rank_id], self.rank_states[rank_id]
        self._change.forgotten.append(rank_id)

    def save(self) -> bool:
        """Write what has changed. On False, no task may start: a later agent would not know of it."""
        change, outbox = self._change, self.outbox
        if self._file is None or self._room_bytes < 0 or outbox.timeline != self._saved_timeline:
            return self.rewrite()
        if not (change.rank_states or change.forgotten or outbox.last > self._saved_report):
            return True
        change.reports = outbox.reports[self._saved_report - outbox.taken :]
        change.taken, change.position = outbox.taken, outbox.position
        line = codec.encode(change) + b"\n"
        with contextlib.suppress(OSError):
            if os.write(self._file, line) == len(line):
                self._change, self._saved_report = Change(), outbox.last
                self._room_bytes -= len(line)
                return True
        return self.rewrite()

    def rewrite(self) -> bool:
        """Replace the file with the header and one line of what is still needed."""
        self._release()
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
        self._room_bytes = max(MAX_GROWTH_BYTES, len(data))
        return True

    def has_room(self) -> bool:
        """Whether a new rank may be taken on: not after a full disk, until the reserve is back."""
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
        self._release()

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
        # A header that says `closed` must not come back after a crash.
        folder = os.open(self._path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        self._file = os.open(self._path, os.O_WRONLY | os.O_APPEND)

    def _release(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None
