"""The whole machine's CPU, memory, disk and network."""

import time
from pathlib import Path
from typing import NamedTuple

import psutil

from rota.schemas.messages.samples import HostReading

# Interfaces that are not counted: their traffic stays on the machine, or is counted again on a physical one.
_INNER_INTERFACES = ("lo", "docker", "br-", "veth", "virbr", "cni")
_SHORTEST_SPAN_SECONDS = 0.05


class _Counters(NamedTuple):
    at: float
    busy_seconds: float
    received_bytes: int
    sent_bytes: int


class HostSampler:
    """Reads the host's memory and disk use, and its CPU and network rates since the previous reading."""

    def __init__(self, disk: Path) -> None:
        self._disk = disk
        self._before: _Counters | None = None

    def read(self) -> HostReading:
        """Rates are None until there are two readings."""
        memory = psutil.virtual_memory()
        reading = HostReading(memory_bytes=memory.total - memory.available, memory_total_bytes=memory.total)
        self._add_disk(reading)
        self._add_rates(reading)
        return reading

    def _add_disk(self, reading: HostReading) -> None:
        try:
            disk = psutil.disk_usage(str(self._disk))
        except OSError:
            return
        # Blocks reserved for root are left out, so that the disk reads as full when jobs find it so.
        reading.disk_bytes, reading.disk_total_bytes = disk.used, disk.used + disk.free

    def _add_rates(self, reading: HostReading) -> None:
        before, now = self._before, _counters()
        self._before = now
        if before is None or (span := now.at - before.at) < _SHORTEST_SPAN_SECONDS:
            return
        reading.cpu_cores = _rate(now.busy_seconds - before.busy_seconds, span)
        reading.network_in_bytes_per_second = _rate(now.received_bytes - before.received_bytes, span)
        reading.network_out_bytes_per_second = _rate(now.sent_bytes - before.sent_bytes, span)


def _rate(change: float, seconds: float) -> float | None:
    """A counter's change per second. None if it decreased, as when an interface or a CPU is removed."""
    return round(change / seconds, 3) if change >= 0 else None


def _counters() -> _Counters:
    cpu = psutil.cpu_times()
    interfaces = [
        counters
        for name, counters in psutil.net_io_counters(pernic=True, nowrap=False).items()
        if not name.startswith(_INNER_INTERFACES)
    ]
    return _Counters(
        time.monotonic(),
        cpu.user + cpu.nice + cpu.system + cpu.irq + cpu.softirq,
        sum(counters.bytes_recv for counters in interfaces),
        sum(counters.bytes_sent for counters in interfaces),
    )
