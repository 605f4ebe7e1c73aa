"""Whose work a GPU is doing: a rank's, a stranger's, or that of a process which cannot be seen from here.

NVML gives the host's pids. An agent inside a container does not know them, so a pid that it cannot see
is nobody's: its memory is put down to no rank, and it does not make a held device count as taken.
"""

import os

from rota.agents.samplers.container import containers_of
from rota.agents.samplers.nvml import DeviceReading
from rota.agents.samplers.watch import Watch
from rota.schemas.messages.samples import RankGpuReading
from rota.schemas.spec.experiment import WHOLE

UNEXPLAINED_BYTES = 1024**3
"""A device with this much in use is in someone's hands, even where the driver lists no process."""


class Attribution:
    """One look at one device, shared out."""

    def __init__(self, look: DeviceReading, watches: list[Watch]) -> None:
        self._look = look
        self._holders = [watch for watch in watches if look.reading.index in watch.gpus]
        self._owners = {process.pid: _owner(process.pid, watches) for process in look.reading.processes}
        for process in look.reading.processes:
            owner = self._owners[process.pid]
            process.job = owner.job if owner else None
        self._has_stranger = any(
            owner not in self._holders and os.path.exists(f"/proc/{pid}")
            for pid, owner in self._owners.items()
        )

    @property
    def taken(self) -> bool | None:
        """Whether anything but its holders is using the device. None when the device did not answer."""
        reading = self._look.reading
        if reading.memory_bytes is None and reading.utilization is None and not reading.processes:
            return None
        if self._holders:
            return self._has_stranger
        unexplained = not self._look.drives_display and (reading.memory_bytes or 0) > UNEXPLAINED_BYTES
        return bool(reading.processes) or unexplained

    def of(self, watch: Watch) -> RankGpuReading:
        reading = self._look.reading
        return RankGpuReading(
            reading.index, self._utilization(watch), self._memory_bytes(watch), reading.memory_total_bytes
        )

    def _utilization(self, watch: Watch) -> float | None:
        if watch.gpu_millis == WHOLE and not self._has_stranger:
            return self._look.reading.utilization
        pids = [pid for pid, owner in self._owners.items() if owner is watch]
        if not pids:
            return 0.0 if self._all_accounted_for() else None
        loads = self._look.loads
        return None if loads is None else min(1.0, sum(loads.get(pid, 0.0) for pid in pids))

    def _memory_bytes(self, watch: Watch) -> int | None:
        sizes = [
            process.memory_bytes
            for process in self._look.reading.processes
            if self._owners[process.pid] is watch
        ]
        if not sizes:
            return 0 if self._all_accounted_for() else None
        return None if None in sizes else sum(size or 0 for size in sizes)

    def _all_accounted_for(self) -> bool:
        """Whether a rank with no process on the list can be said to use nothing."""
        if not self._owners:
            used_bytes = self._look.reading.memory_bytes
            return used_bytes is not None and used_bytes <= UNEXPLAINED_BYTES
        return all(owner is not None or os.path.exists(f"/proc/{pid}") for pid, owner in self._owners.items())


def _owner(pid: int, watches: list[Watch]) -> Watch | None:
    for watch in watches:
        if watch.tree is not None and pid in watch.tree.members:
            return watch
    containers = containers_of(pid)
    return next((watch for watch in watches if watch.container in containers), None)
