"""Memory limits that the kernel enforces, where the agent has been given a cgroup of either version."""

import contextlib
import os
import re
from pathlib import Path

from rota.agents.errors import AgentError, StartError

ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


class Cgroups:
    """Creates one child cgroup of `parent` for each rank that has a memory limit."""

    def __init__(self, parent: Path) -> None:
        self._parent = parent
        self._unified = (parent / "cgroup.controllers").exists()
        try:
            if self._unified:
                (parent / "cgroup.subtree_control").write_text("+memory")
            else:
                (parent / "memory.limit_in_bytes").open("r+").close()
        except OSError as error:
            raise AgentError(
                f"{parent} is not a memory cgroup that the agent may divide ({error.strerror}); "
                "delegate one that holds no process, or leave --cgroup out."
            ) from None

    @classmethod
    def delegated(cls) -> "Cgroups | None":
        """The agent's systemd service cgroup, if it has `Delegate=yes` and a `DelegateSubgroup=`.

        Otherwise None.
        """
        with contextlib.suppress(OSError, AgentError):
            own = re.search(r"^0::/(.+)$", OWN_CGROUPS.read_text(), re.MULTILINE)
            if own and os.getxattr((ROOT / own[1]).parent, "user.delegate") == b"1":
                return cls((ROOT / own[1]).parent)
        return None

    def path(self, rank_id: int) -> Path:
        return self._parent / f"rank-{rank_id}"

    def make(self, rank_id: int, memory_bytes: int) -> None:
        folder = self.path(rank_id)
        limit, swap = (
            ("memory.max", "memory.swap.max")
            if self._unified
            else ("memory.limit_in_bytes", "memory.memsw.limit_in_bytes")
        )
        try:
            folder.mkdir(exist_ok=True)
            (folder / limit).write_text(str(memory_bytes))
            if (folder / swap).exists():
                (folder / swap).write_text("0" if self._unified else str(memory_bytes))
        except OSError as error:
            raise StartError(f"cannot limit memory in {folder}: {error.strerror}") from None

    def has_killed(self, rank_id: int) -> bool:
        events = self.path(rank_id) / ("memory.events" if self._unified else "memory.oom_control")
        with contextlib.suppress(OSError):
            return re.search(r"^oom_kill [1-9]", events.read_text(), re.MULTILINE) is not None
        return False

    def remove(self, rank_id: int) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.path(rank_id).rmdir()
