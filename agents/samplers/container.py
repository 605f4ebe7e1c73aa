"""The CPU and memory of a container, from Docker's statistics."""

import re
from pathlib import Path
from typing import Any

from rota.agents.samplers.process import ResourceUse

Stats = dict[str, Any]
"""The JSON of Docker's stats API. It omits zero values, and is nearly empty for a stopped container."""

_CONTAINER_ID = re.compile(r"[0-9a-f]{64}")


class ContainerMeter:
    """Computes one rank's CPU rate and total from successive stats, even if its container is replaced."""

    def __init__(self) -> None:
        self.cpu_seconds = 0.0
        self._container: str | None = None
        self._used_ns = 0
        self._system_ns = 0

    def read(self, container: str, stats: Stats) -> ResourceUse:
        """The container's current use. Its CPU rate is None until the second reading."""
        cpu = stats.get("cpu_stats") or {}
        usage = cpu.get("cpu_usage") or {}
        used_ns, system_ns = usage.get("total_usage", 0), cpu.get("system_cpu_usage", 0)
        if not system_ns:
            return ResourceUse(None, memory_bytes(stats))
        if container != self._container:
            self._container, self._used_ns, self._system_ns = container, 0, 0
        spent_ns = max(0, used_ns - self._used_ns)
        cpus = cpu.get("online_cpus") or len(usage.get("percpu_usage") or ())
        cores = None
        if cpus and 0 < self._system_ns < system_ns:
            cores = round(spent_ns / (system_ns - self._system_ns) * cpus, 3)
        self.cpu_seconds += spent_ns / 1e9
        self._used_ns, self._system_ns = used_ns, system_ns
        return ResourceUse(cores, memory_bytes(stats))


def memory_bytes(stats: Stats) -> int | None:
    """The container's memory in use, without the file cache that the kernel can drop."""
    memory = stats.get("memory_stats") or {}
    usage: int | None = memory.get("usage")
    if not usage:
        return None
    detail = memory.get("stats") or {}
    cache: int = detail.get("total_inactive_file", detail.get("inactive_file", 0))
    return usage - cache if cache < usage else usage


def containers_of(pid: int) -> list[str]:
    """The ids of the containers that a process is in, as its cgroups name them."""
    try:
        return _CONTAINER_ID.findall(Path(f"/proc/{pid}/cgroup").read_text(errors="replace"))
    except OSError:
        return []
