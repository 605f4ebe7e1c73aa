"""Gets each container's statistics document.

Asking Docker costs milliseconds for each container, and it answers up to a second late. So where a
container's cgroup is in one of Docker's usual places, the same document is made from its files.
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
DOCKER_SECONDS = 1.5
_PLACES = ("system.slice/docker-{}.scope", "docker/{}")


class Statistics:
    def __init__(self) -> None:
        self._awaited: dict[str, TimedCall[Stats]] = {}

    def read(self, containers: list[str], docker: "APIClient | None") -> dict[str, Stats]:
        """Those that are there in time. A container whose last answer is still awaited is not asked again."""
        system = _system() if containers else {}
        found = {container: stats for container in containers if (stats := _from_cgroup(container, system))}
        calls = {
            container: self._awaited.get(container) or TimedCall(partial(_from_docker, docker, container))
            for container in containers
            if container not in found and docker is not None
        }
        until = time.monotonic() + DOCKER_SECONDS
        self._awaited = {container: call for container, call in calls.items() if not call.wait(until)}
        return found | {name: call.result or {} for name, call in calls.items() if name not in self._awaited}


def _from_docker(docker: "APIClient", container: str) -> Stats:
    try:
        stats = docker.stats(container, stream=False, one_shot=True)
    except Exception as error:  # the client raises its own errors, and those of three libraries below it
        log.debug("No statistics for container %s: %s", container, error)
        return {}
    return stats if isinstance(stats, dict) else {}


def _system() -> Stats:
    """As Docker counts it: the time of all CPUs, from user time to soft interrupts."""
    return {"system_cpu_usage": int(sum(psutil.cpu_times()[:7]) * 1e9), "online_cpus": psutil.cpu_count()}


def _from_cgroup(container: str, system: Stats) -> Stats | None:
    for place in (pattern.format(container) for pattern in _PLACES):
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
