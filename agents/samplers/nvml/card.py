"""One card, which offers either itself or its MIG slices as GPUs."""

from typing import Any, NamedTuple

import pynvml
from msgspec.structs import replace

from rota.agents.samplers.nvml.faults import Faults
from rota.agents.samplers.nvml.query import Query
from rota.schemas.messages.samples import GpuProcess, GpuReading

SLICE_INDEX_STEP = 100
"""The slices of card 0 are numbered from 100, those of card 1 from 200, and so on, so no other card's number moves."""


class DeviceReading(NamedTuple):
    """One reading of a GPU, with the details needed to attribute its use to ranks."""

    reading: GpuReading
    loads: dict[int, float] | None = None
    """Each process's share of the device's time, by pid."""
    drives_display: bool = False
    fault: str = ""
    """Why the device is not healthy, if NVML said."""


class Card:
    """One card as NVML sees it. Identities are cached, so that a card which stops answering keeps its names."""

    def __init__(self, index: int) -> None:
        """NVML numbers cards in PCI bus order, as CUDA does under `CUDA_DEVICE_ORDER=PCI_BUS_ID`."""
        self.identity = GpuReading(index, uuid=f"unknown-{index}", model="unknown", healthy=False)
        self.offered = [self.identity]
        """The identities of the card's GPUs, as of the last reading."""
        self.answers = False
        self._handle: Any = None
        self._faults: Faults | None = None
        self._loads_since: dict[int, int] = {}

    def forget_handle(self) -> None:
        """Call this when NVML is initialised again. The card's Xid errors are forgotten too."""
        self._handle = self._faults = None

    def sample(self) -> list[DeviceReading]:
        query = Query(self._handle) if self._handle else self._identify()
        if self._faults:
            self._faults.update()
        mode = self._handle and query(pynvml.nvmlDeviceGetMigMode)
        if self._faults is None or query.outage or pynvml.NVML_ERROR_UNKNOWN in query.errors:
            self.answers = False
            return self.unhealthy(
                (self._faults and self._faults.of(None)) or query.outage or "it does not answer"
            )
        if mode and mode[0] == pynvml.NVML_DEVICE_MIG_ENABLE:
            slices = self._slices()
            self.answers, self.offered = True, [identity for identity, _, _ in slices]
            return [
                self._read(identity, handle, self._faults.of(instance))
                for identity, handle, instance in slices
            ]
        found = self._read(self.identity, self._handle, "")
        self.answers, self.offered = found.reading.healthy, [self.identity]
        if fault := self._faults.of(None):
            return [found._replace(reading=replace(found.reading, healthy=False), fault=fault)]
        return [found]

    def unhealthy(self, fault: str = "") -> list[DeviceReading]:
        return [DeviceReading(replace(each, healthy=False), fault=fault) for each in self.offered]

    def _identify(self) -> Query:
        lookup = Query(self.identity.index)
        if not (handle := lookup(pynvml.nvmlDeviceGetHandleByIndex)):
            return lookup
        query = Query(handle)
        if uuid := query(pynvml.nvmlDeviceGetUUID):
            bus = query(pynvml.nvmlDeviceGetPciInfo)
            self.identity = GpuReading(
                self.identity.index,
                uuid,
                query(pynvml.nvmlDeviceGetName) or "unknown",
                minor=query(pynvml.nvmlDeviceGetMinorNumber),
                bus_id=None if bus is None else bus.busId,
                serial=query(pynvml.nvmlDeviceGetSerial),
            )
            self._handle, self._faults = handle, Faults(handle)
            return Query(handle)
        return query

    def _slices(self) -> list[tuple[GpuReading, Any, int | None]]:
        """Each slice's identity, handle and GPU instance. An admin may change the slices at any time."""
        card, found = Query(self._handle), []
        for slot in range(card(pynvml.nvmlDeviceGetMaxMigDeviceCount) or 0):
            query = Query(card(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, slot))
            if query.handle and (uuid := query(pynvml.nvmlDeviceGetUUID)):
                # A slice is named like `NVIDIA A100-SXM4-40GB MIG 1g.5gb`.
                profile = (query(pynvml.nvmlDeviceGetName) or "unknown").rpartition("MIG ")[2]
                index = SLICE_INDEX_STEP * (self.identity.index + 1) + slot
                identity = GpuReading(index, uuid, profile, bus_id=self.identity.bus_id)
                found.append((identity, query.handle, query(pynvml.nvmlDeviceGetGpuInstanceId)))
        return found

    def _read(self, identity: GpuReading, handle: Any, fault: str) -> DeviceReading:
        query, reading = Query(handle), replace(identity, processes=[])
        # Version 2 of this call leaves out the memory that the driver reserves.
        memory = query(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2) or query(
            pynvml.nvmlDeviceGetMemoryInfo
        )
        if memory is not None:
            reading.memory_bytes, reading.memory_total_bytes = memory.used, memory.total
            identity.memory_total_bytes = memory.total
        elif pynvml.NVML_ERROR_UNKNOWN in query.errors:
            fault = fault or "it does not answer"
        if (rates := query(pynvml.nvmlDeviceGetUtilizationRates)) is not None:
            reading.utilization, reading.memory_utilization = _ratio(rates.gpu), _ratio(rates.memory)
        reading.temperature_celsius = query(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        reading.power_watts = _watts(query(pynvml.nvmlDeviceGetPowerUsage))
        reading.power_limit_watts = _watts(query(pynvml.nvmlDeviceGetEnforcedPowerLimit))
        processes = query(pynvml.nvmlDeviceGetComputeRunningProcesses) or []
        reading.processes = [GpuProcess(process.pid, process.usedGpuMemory) for process in processes]
        fault = fault or query.outage
        reading.healthy = not fault
        drives_display = bool(query(pynvml.nvmlDeviceGetGraphicsRunningProcesses))
        loads = self._loads(identity.index, handle) if processes else None
        return DeviceReading(reading, loads, drives_display, fault)

    def _loads(self, index: int, handle: Any) -> dict[int, float] | None:
        query, since = Query(handle), self._loads_since.get(index, 0)
        samples = query(pynvml.nvmlDeviceGetProcessUtilization, since)
        if samples is None:  # "not found" only means that no process has run since the last reading
            return {} if query.errors == [pynvml.NVML_ERROR_NOT_FOUND] else None
        self._loads_since[index] = max((sample.timeStamp for sample in samples), default=since)
        return {sample.pid: _ratio(sample.smUtil) or 0.0 for sample in samples}


def _ratio(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
