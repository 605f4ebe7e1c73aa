"""Attribute a GPU's use to ranks, to foreign processes, or to processes that the agent cannot see.

NVML reports the host's pids, which an agent inside a container cannot see. The memory of such a pid is
attributed to no rank, and it does not make an allocated device count as taken by a foreign process.
"""

import os
from typing import NamedTuple

import psutil

from rota.agents.samplers.container import containers_of
from rota.agents.samplers.nvml.card import DeviceReading
from rota.agents.samplers.watch import Watch
from rota.schemas.messages.samples import GpuProcess, RankGpuReading
from rota.schemas.spec.experiment import WHOLE

UNEXPLAINED_BYTES = 1024**3
"""With more memory than this in use and no process listed, it is not known whose the memory is."""
CONTEXT_BYTES = 256 * 1024**2
"""About the least that a process which computes holds. A desktop's programs and an MPS server hold less."""


class OutsideLimits(NamedTuple):
    """How much of a GPU processes outside Rota may use before it counts as taken."""

    memory_bytes: int = 1024**3
    load: float = 0.25


class Attribution:
    """One reading of one GPU, divided among the ranks whose processes use it."""

    def __init__(self, device: DeviceReading, watches: list[Watch]) -> None:
        self._device = device
        self._holders = [watch for watch in watches if device.reading.index in watch.gpus]
        self._owners = {process.pid: _owner(process.pid, watches) for process in device.reading.processes}
        for process in device.reading.processes:
            owner = self._owners[process.pid]
            process.job = owner.job if owner else None
        self._foreign = [
            process
            for process in device.reading.processes
            if self._owners[process.pid] not in self._holders
            and (not self._holders or os.path.exists(f"/proc/{process.pid}"))
        ]
        self._computing = [
            each for each in self._foreign if each.memory_bytes is None or each.memory_bytes >= CONTEXT_BYTES
        ]

    def taken_by(self, limits: OutsideLimits) -> str | None:
        """What takes this GPU from outside the ranks that are allocated it.

        Empty if nothing does, and None if the device gave no reading.
        """
        reading, loads = self._device.reading, self._device.loads or {}
        if reading.memory_bytes is None and reading.utilization is None and not reading.processes:
            return None
        listed_bytes = sum(process.memory_bytes or 0 for process in self._foreign)
        load = sum(loads.get(process.pid, 0.0) for process in self._computing)
        if not self._holders:
            load = max(load, reading.utilization or 0.0)
        if listed_bytes > limits.memory_bytes or (self._computing and load > limits.load):
            return _describe(max(self._foreign, key=lambda process: process.memory_bytes or 0))
        # A desktop holds memory that no compute process accounts for: several G under WSL, where none is listed.
        unlisted_bytes = 0 if self._holders else (reading.memory_bytes or 0) - listed_bytes
        if unlisted_bytes > max(limits.memory_bytes, (reading.memory_total_bytes or 0) / 2):
            return "a process that the driver does not list, which holds over half of its memory"
        if unlisted_bytes >= CONTEXT_BYTES and load > limits.load and not self._device.drives_display:
            return "a process that the driver does not list, which keeps it busy"
        return ""

    def of(self, watch: Watch) -> RankGpuReading:
        reading = self._device.reading
        return RankGpuReading(
            reading.index, self._utilization(watch), self._memory_bytes(watch), reading.memory_total_bytes
        )

    def _utilization(self, watch: Watch) -> float | None:
        if watch.gpu_millis == WHOLE and not self._computing:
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


def _describe(process: GpuProcess) -> str:
    try:
        found = psutil.Process(process.pid)
        name = "".join(letter if letter.isprintable() else "?" for letter in found.name()[:64])
        return f"{name}, pid {process.pid}, of the account {found.username()}"
    except psutil.Error:
        return f"pid {process.pid}"


def _owner(pid: int, watches: list[Watch]) -> Watch | None:
    for watch in watches:
        if watch.tree is not None and pid in watch.tree.members:
            return watch
    containers = containers_of(pid)
    return next((watch for watch in watches if watch.container in containers), None)
