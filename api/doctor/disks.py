"""Check the free space of a server's folders, and of the nodes."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rota.api.doctor.clocks import NO_READINGS_FIX
from rota.api.doctor.wording import named
from rota.api.health.disks import folder_problems, is_full
from rota.projections.live.node import Node
from rota.schemas.base.units import format_size, plural
from rota.schemas.http.doctor import Finding, Severity
from rota.schemas.messages.samples import HostReading

LOW_FREE_RATIO = 0.10
AMPLE_FREE_BYTES = 50 << 30
"""A disk with this much free is not low on space, however large it is."""

_FIX = (
    "`rota du` shows what takes the space, `rota rm` deletes finished work, and `rota gc` what nothing needs."
)


def _is_low(free_bytes: int, total_bytes: int) -> bool:
    return free_bytes < min(AMPLE_FREE_BYTES, LOW_FREE_RATIO * total_bytes)


def folder_findings(folders: Iterable[Path], host: str) -> Iterator[Finding]:
    """One finding for each disk, named by the first of its folders. A hung network disk blocks this."""
    devices = set()
    for folder in folders:
        try:
            device, disk = folder.stat().st_dev, os.statvfs(folder)
        except FileNotFoundError:  # a folder that is made on first use
            continue
        except OSError as error:
            message = f"{folder} on {host} cannot be read ({error.strerror})."
            yield Finding("disks", "unknown", "server_disk", message, "Check its mount and its owner.")
            continue
        if device in devices:
            continue
        devices.add(device)
        free_bytes, total_bytes = disk.f_bavail * disk.f_frsize, disk.f_blocks * disk.f_frsize
        space = f"The disk of {folder} on {host} has {format_size(free_bytes)} free of {format_size(total_bytes)}."
        if is_full(free_bytes, total_bytes) and not disk.f_flag & os.ST_RDONLY:
            yield Finding("disks", "error", "server_disk_full", space, _FIX)
        elif problem := next(folder_problems([folder]), None):
            yield Finding.of_error("disks", "error", "server_disk_unwritable", problem.message, _FIX)
        elif _is_low(free_bytes, total_bytes):
            yield Finding("disks", "warning", "server_disk_low", space, _FIX)
        else:
            yield Finding("disks", "ok", "server_disk", space)


def shortage_findings(nodes: Mapping[str, Node]) -> Iterator[Finding]:
    """The nodes that themselves say that they lack space, on any of their disks."""
    if short := sorted(name for name, node in nodes.items() if node.inventory.short_of_disk):
        reason = nodes[short[0]].inventory.short_of_disk
        message = f"No new work goes to {named(short)}, for lack of disk. On {short[0]}, {reason}."
        yield Finding("disks", "warning", "node_short_of_disk", message, _FIX, short)


def node_findings(hosts: Mapping[str, HostReading | None]) -> Iterator[Finding]:
    """`hosts` has each node's recent reading, if it has one."""
    disks = {
        name: (host.disk_total_bytes - host.disk_bytes, host.disk_total_bytes)
        for name, host in hosts.items()
        if host and host.disk_bytes is not None and host.disk_total_bytes
    }
    full = {name for name, disk in disks.items() if is_full(*disk)}
    low = {name for name, disk in disks.items() if _is_low(*disk)} - full

    def least(names: Iterable[str]) -> str:
        name = min(names, key=disks.__getitem__)
        return f"{name} has {format_size(disks[name][0])} free"

    groups: list[tuple[Severity, str, str, set[str]]] = [
        ("error", "node_disk_full", "full", full),
        ("warning", "node_disk_low", "nearly full", low),
    ]
    for severity, code, state, names in groups:
        if names:
            message = f"The disk is {state} on {named(names)}: {least(names)}."
            yield Finding("disks", severity, code, message, _FIX, sorted(names))
    if unread := sorted(hosts.keys() - disks.keys()):
        message = f"There is no recent reading of the disk of {named(unread)}."
        yield Finding("disks", "unknown", "node_disk", message, NO_READINGS_FIX, unread)
    if disks and not (full or low):
        free = format_size(min(disks.values())[0])
        yield Finding("disks", "ok", "node_disk", f"{plural(len(disks), 'node')} with at least {free} free.")
