"""Health check for disks that are full, nearly full or read-only: the gateway's own, and the nodes'."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from rota.api.health import DISK
from rota.projections.live.node import Node
from rota.schemas.base.units import format_size, listed
from rota.schemas.messages.samples import Latest
from rota.schemas.views import ClusterProblem

MIN_FREE_RATIO = 0.05
ENOUGH_FREE_BYTES = 1 << 30
"""A disk with this much free is not full, however large it is."""
MAX_NODES_NAMED = 10


def is_full(free_bytes: int, total_bytes: int) -> bool:
    return free_bytes < min(ENOUGH_FREE_BYTES, MIN_FREE_RATIO * total_bytes)


def folder_problems(folders: Iterable[Path]) -> Iterator[ClusterProblem]:
    """At most one problem for each disk, named by the first of its folders. A hung network disk blocks this."""
    devices = set()
    for folder in folders:
        try:
            device, disk = folder.stat().st_dev, os.statvfs(folder)
        except OSError:  # a folder that is made on first use
            continue
        free_bytes = disk.f_bavail * disk.f_frsize
        if device in devices:
            continue
        devices.add(device)
        if disk.f_flag & os.ST_RDONLY:
            yield ClusterProblem(
                DISK, f"The disk of {folder} is read-only; check it, and mount it for writing."
            )
        elif is_full(free_bytes, disk.f_blocks * disk.f_frsize):
            yield ClusterProblem(
                DISK, f"The disk of {folder} is full ({format_size(free_bytes)} free); free some space."
            )
        elif disk.f_files and not disk.f_favail:
            yield ClusterProblem(DISK, f"The disk of {folder} has no free inodes; delete some files.")


def shortage_problems(nodes: Mapping[str, Node]) -> Iterator[ClusterProblem]:
    short = [name for name, node in nodes.items() if node.inventory.short_of_disk and node.contact == "heard"]
    if short:
        yield ClusterProblem(
            DISK,
            f"No new work goes to {listed(sorted(short))}, for lack of disk; "
            "`rota du --by user` shows what takes the space.",
        )


def node_problems(latest: Mapping[str, Latest], now: float) -> Iterator[ClusterProblem]:
    full = []
    for name, reading in latest.items():
        used, total = reading.sample.host.disk_bytes, reading.sample.host.disk_total_bytes
        if used is not None and total and not reading.is_stale(now) and is_full(total - used, total):
            full.append((name, total - used))
    for name, free_bytes in sorted(full)[:MAX_NODES_NAMED]:
        yield ClusterProblem(
            DISK,
            f"The disk of node {name} is full ({format_size(free_bytes)} free); "
            "`rota rm` deletes the files of finished experiments.",
        )
    if len(full) > MAX_NODES_NAMED:
        yield ClusterProblem(DISK, f"The disks of {len(full) - MAX_NODES_NAMED:,} more nodes are full.")
