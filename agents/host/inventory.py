"""What this node offers: its hardware as detected, unless it was declared."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import psutil

from rota.schemas.spec.experiment import WHOLE
from rota.schemas.spec.inventory import Gpu, Inventory

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")
ROUTES = Path("/proc/net/route")
_LOCAL_BRIDGES = ("docker", "br-", "virbr", "veth", "cni")


def detect(
    *,
    cpu_millis: int | None,
    memory_bytes: int | None,
    labels: dict[str, str],
    address: str | None,
    gpus: list[Gpu],
    docker: bool,
    containers: list[str],
    outputs: str,
) -> Inventory:
    """The node's inventory. Whatever is None is detected."""
    return Inventory(
        cpu_millis=usable_cpu_millis() if cpu_millis is None else cpu_millis,
        memory_bytes=usable_memory_bytes() if memory_bytes is None else memory_bytes,
        gpus=gpus,
        labels=labels,
        address=address or own_address(),
        docker=docker,
        containers=containers,
        outputs=outputs,
        version=version("rota"),
    )


def usable_cpu_millis() -> int:
    """The CPUs that this process may run on, or its cgroup's quota if that is less, as in a container."""
    limits = [len(os.sched_getaffinity(0)) * WHOLE]
    for folder in _cgroup_folders("cpu"):
        quota = _words(folder / "cpu.max") or _words(
            folder / "cpu.cfs_quota_us", folder / "cpu.cfs_period_us"
        )
        if len(quota) == 2 and quota[0].isdigit():
            limits.append(int(quota[0]) * WHOLE // int(quota[1]))
    return min(limits)


def usable_memory_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        words = _words(folder / "memory.max", folder / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdigit()]
    return min(limits)


def own_address() -> str:
    """The address of the interface with the default route, or else of the first real one. Nothing is sent."""
    up = {name for name, status in psutil.net_if_stats().items() if status.isup}
    addresses = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if name in up and entry.family == socket.AF_INET and _is_routable(entry.address)
    }
    real = [name for name in addresses if not name.startswith(_LOCAL_BRIDGES)]
    return next((addresses[name] for name in _default_routes() + real if name in addresses), "127.0.0.1")


def _is_routable(address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return not (parsed.is_loopback or parsed.is_link_local)


def _default_routes() -> list[str]:
    """The interfaces that have a default route, lowest metric first."""
    rows = [line.split() for line in _text(ROUTES).splitlines()[1:]]
    defaults = [(int(row[6]), row[0]) for row in rows if int(row[1], 16) == int(row[7], 16) == 0]
    return [name for _, name in sorted(defaults)]


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """This process's cgroup and those above it, on either version of cgroups."""
    for line in _text(OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = CGROUPS / controller if controllers else CGROUPS
            own = Path(path.lstrip("/"))
            yield from (top / part for part in (own, *own.parents))


def _words(*paths: Path) -> list[str]:
    return [word for path in paths for word in _text(path).split()]


def _text(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
