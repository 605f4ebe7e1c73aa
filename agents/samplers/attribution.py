"""Attribute a GPU's use to ranks, to foreign processes, or to processes that the agent cannot see.

NVML reports the host's pids, which an agent inside a container cannot see. The memory of such a pid is
attributed to no rank, and it does not make an allocated device count as taken by a foreign process.
"""

import os

from rota.agents.samplers.container import containers_of
from rota.agents.samplers.nvml import DeviceReading
from rota.agents.samplers.watch import Watch
from rota.schemas.messages.samples import RankGpuReading
from rota.schemas.spec.experiment import WHOLE

UNEXPLAINED_BYTES = 1024**3
"""A device with more memory than this in use counts as busy, even if the driver lists no process on it."""


class Attribution:
    """One reading of one GPU, divided among the ranks whose processes use it."""

    def __init__(self, device: DeviceReading, watches: list[Watch]) -> None:
        self._device = device
        self._holders = [watch for watch in watches if device.reading.index in watch.gpus]
        self._owners = {process.pid: _owner(process.pid, watches) for process in device.reading.processes}
        for process in device.reading.processes:
            owner = self._owners[process.pid]
            process.job = owner.job if owner else None
        self._has_foreign_process = any(
            owner not in self._holders and os.path.exists(f"/proc/{pid}")
            for pid, owner in self._owners.items()
        )

    @property
    def taken(self) -> bool | None:
        """Whether a process outside the ranks allocated this GPU is using it.

        None if the device gave no reading.
        """
        reading = self._device.reading
        if reading.memory_bytes is None and reading.utilization is None and not reading.processes:
            return None
        if self._holders:
            return self._has_foreign_process
        unexplained = not self._device.drives_display and (reading.memory_bytes or 0) > UNEXPLAINED_BYTES
        return bool(reading.processes) or unexplained

    def of(self, watch: Watch) -> RankGpuReading:
        reading = self._device.reading
        return RankGpuReading(
            reading.index, self._utilization(watch), self._memory_bytes(watch), reading.memory_total_bytes
        )

    def _utilization(self, watch: Watch) -> float | None:
        if watch.gpu_millis == WHOLE and not self._has_foreign_process:
            return self._device.reading.utilization
        pids = [pid for pid, owner in self._owners.items() if owner is watch]
        if not pids:
            return 0.0 if self._all_accounted_for() else None
        loads = self._device.loads
        return None if loads is None else min(1.0, sum(loads.get(pid, 0.0) for pid in pids))

    def _memory_bytes(self, watch: Watch) -> int | None:
        sizes = [
            process.memory_bytes
            for process in self._device.reading.processes
            if self._owners[process.pid] is watch
        ]
        if not sizes:
            return 0 if self._all_accounted_for() else None
        return None if None in sizes else sum(size or 0 for size in sizes)

    def _all_accounted_for(self) -> bool:
        """Whether all use of the device is explained, so that a rank with no listed process is known to use none."""
        if not self._owners:
            used_bytes = self._device.reading.memory_bytes
            return used_bytes is not None and used_bytes <= UNEXPLAINED_BYTES
        return all(owner is not None or os.path.exists(f"/proc/{pid}") for pid, owner in self._owners.items())


def _owner(pid: int, watches: list[Watch]) -> Watch | None:
    for watch in watches:
        if watch.tree is not None and pid in watch.tree.members:
            return watch
    containers = containers_of(pid)
    return next((watch for watch in watches if watch.container in containers), None)
