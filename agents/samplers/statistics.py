"""Get each container's stats, in the format of Docker's stats API.

Asking Docker costs milliseconds per container, and its answer can be a second late. So if a container's cgroup
is in one of Docker's usual locations, the same JSON is built from the cgroup's files.
"""

import logging
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from rota.agents.samplers.container import Stats
from rota.agents.samplers.timed_call import TimedCall

if TYPE_CHECKING:
    from docker import APIClient

log = logging.getLogger(__name__)

CGROUPS = Path("/sys/fs/cgroup")
DOCKER_TIMEOUT_SECONDS = 1.5
_CGROUP_PATHS = ("system.slice/docker-{}.scope", "docker/{}")


class Statistics:
    """Reads containers' stats from their cgroups, or else from Docker with a timeout."""

    def __init__(self) -> None:
        self._pending: dict[str, TimedCall[Stats]] = {}

    def read(self, containers: list[str], docker: "APIClient | None") -> dict[str, Stats]:
        """The stats that arrive in time, by container.

        One whose last request is still pending is not asked again.
        """
        system = _system() if containers else {}
        found = {container: stats for container in containers if (stats := _from_cgroup(container, system))}
        calls = {
            container: self._pending.get(container) or TimedCall(partial(_from_docker, docker, container))
            for container in containers
            if container not in found and docker is not None
        }
        until = time.monotonic() + DOCKER_TIMEOUT_SECONDS
        self._pending = {container: call for container, call in calls.items() if not call.wait(until)}
        return found | {name: call.result or {} for name, call in calls.items() if name not in self._pending}


def _from_docker(docker: "APIClient", container: str) -> Stats:
    try:
        stats = docker.stats(container, stream=False, one_shot=True)
    except Exception as error:  # the client raises its own errors, and those of three libraries below it
        log.debug("No statistics for container %s: %s", container, error)
        return {}
    return stats if isinstance(stats, dict) else {}


def _system() -> Stats:
    """The host's CPU time as Docker counts it: over all CPUs, from user time to soft interrupts."""
    return {"system_cpu_usage": int(sum(psutil.cpu_times()[:7]) * 1e9), "online_cpus": psutil.cpu_count()}


def _from_cgroup(container: str, system: Stats) -> Stats | None:
    for place in (pattern.format(container) for pattern in _CGROUP_PATHS):
        for read in (_version_2, _version_1):
            with suppress(OSError, KeyError):
                used_ns, memory = read(place)
                return {
                    "cpu_stats": {"cpu_usage": {"total_usage": used_ns}, **system},
                    "memory_stats": memory,
                }
    return None


def _version_2(place: str) -> tuple[int, Stats]:
    folder = CGROUPS / place
    memory = {"usage": int((folder / "memory.current").read_bytes()), "stats": _table(folder / "memory.stat")}
    return _table(folder / "cpu.stat")["usage_usec"] * 1000, memory


def _version_1(place: str) -> tuple[int, Stats]:
    folder = CGROUPS / "memory" / place
    usage = int((folder / "memory.usage_in_bytes").read_bytes())
    used_ns = int((CGROUPS / "cpuacct" / place / "cpuacct.usage").read_bytes())
    return used_ns, {"usage": usage, "stats": _table(folder / "memory.stat")}


def _table(path: Path) -> dict[str, int]:
    words = path.read_text().split()
    return dict(zip(words[::2], map(int, words[1::2]), strict=False))
