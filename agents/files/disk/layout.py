"""What lies in a node's folders, and which of it the node's ranks are using."""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rota.agents.files.folders import FIRST_RELEASE, ExperimentFolder, JobFolder
from rota.agents.files.outputs import Outputs
from rota.agents.files.trees import names_in
from rota.agents.files.workspace import Workspaces
from rota.agents.owner import Owner
from rota.agents.state.directory import StateFolder
from rota.agents.state.store import RankState, StateStore
from rota.config.agent import AgentSettings
from rota.schemas.messages.orders import Start

BUILT_FOR = "user "
"""In an environment's `.ready` file, this precedes the name of the user for whose job it was built."""
MAX_RECORD_BYTES = 1 << 20
"""A copy's record is far smaller. A job can write beside the records, so a larger file is not read."""

_RECORDS = re.compile(rf"\.rota-([0-9]{{1,18}})-([0-9a-f]{{1,16}}|{FIRST_RELEASE})")
_CODE = re.compile(r"([0-9]{1,18})-.*")


class Recorded(NamedTuple):
    """An experiment that has a folder of records among the node's own outputs."""

    experiment: int
    folder: ExperimentFolder
    owner: Owner | None
    """The account to act as when changing its files."""

    def nodes(self) -> list[str]:
        names = names_in(self.folder.records)
        return [name.removeprefix("node-") for name in names if name.startswith("node-")]

    def copies(self) -> Iterator[JobFolder]:
        """The folders that hold nothing but a copy of what a job wrote elsewhere. Act as `owner` to call it."""
        for name in names_in(self.folder.records):
            if name.startswith("record-"):
                origin, _, job = name.removeprefix("record-").rpartition(":")
                if job in ("", ".", "..") or (origin and not (origin.isascii() and origin.isdigit())):
                    continue
                copy = self.folder.input(int(origin), job) if origin else self.folder.job(job)
                if not copy.record_path.is_file() or copy.record_path.stat().st_size > MAX_RECORD_BYTES:
                    continue
                if (record := copy.read()) and record.sources and not record.running:
                    yield copy


@dataclass(frozen=True, slots=True)
class Layout:
    """The parts of the agent that own folders on its disk. Any thread may call its methods."""

    settings: AgentSettings
    folder: StateFolder
    state_store: StateStore
    workspaces: Workspaces
    outputs: Outputs

    @property
    def environments(self) -> Path:
        return self.folder.path / "environments"

    def live_ranks(self) -> list[tuple[Start, RankState]]:
        """The ranks that have not ended. A prefetched job always waits behind one of its own experiment."""
        starts, states = self.state_store.starts, self.state_store.rank_states.copy()
        found = ((starts.get(rank_id), state) for rank_id, state in states.items() if state.phase != "ended")
        return [(start, state) for start, state in found if start is not None]

    def is_running(self, experiment: int) -> bool:
        return any(start.job.startswith(f"{experiment}/") for start, _ in self.live_ranks())

    def code(self) -> Iterator[tuple[int, Path]]:
        """Each entry under `code/`, after the experiment that it belongs to."""
        top = self.workspaces.root / "code"
        for name in names_in(top):
            if match := _CODE.fullmatch(name):
                yield int(match[1]), top / name

    def recorded(self) -> Iterator[Recorded]:
        top = self.settings.outputs_folder
        for match in filter(None, map(_RECORDS.fullmatch, names_in(top))):
            try:
                status = os.lstat(top / match[0])
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode):
                submitted_at = None if match[2] == FIRST_RELEASE else int(match[2], 16) / 1e6
                owner = Owner(status.st_uid, status.st_gid) if self.settings.run_as else None
                yield Recorded(int(match[1]), ExperimentFolder(top, int(match[1]), submitted_at), owner)
