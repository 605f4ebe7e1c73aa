"""Read GPUs through NVML, one field at a time. Any call can hang, so callers run them on separate threads."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml
from msgspec import Struct
from msgspec.structs import replace

from rota.schemas.messages.samples import GpuProcess, GpuReading
from rota.schemas.spec.inventory import MAX_DRIVER_CHARACTERS

log = logging.getLogger(__name__)

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class DeviceReading(NamedTuple):
    """One reading of a GPU, with the details needed to attribute its use to ranks."""

    reading: GpuReading
    loads: dict[int, float] | None = None
    """Each process's share of the device's time, by pid."""
    drives_display: bool = False


def count_devices() -> int:
    try:
        pynvml.nvmlInit()
        return int(pynvml.nvmlDeviceGetCount())
    except pynvml.NVMLError as error:
        if error.value not in _NO_DRIVER:
            log.warning("No GPU is offered, because NVML says: %s. Check nvidia-smi.", error)
        return 0


def unknown(index: int) -> GpuReading:
    """A placeholder for a device whose identity could not be read."""
    return GpuReading(index, uuid=f"unknown-{index}", model="unknown", healthy=False)


class _DeviceQuery(Struct):
    """Calls NVML functions on one device. A call that fails returns None, and its error code is recorded."""

    handle: Any
    errors: list[int] = []

    def __call__(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return function(self.handle, *arguments)
        except pynvml.NVMLError as error:
            self.errors.append(error.value)
        except UnicodeDecodeError:  # some drivers give a name that is not text
            pass
        return None


class Device:
    """One GPU as NVML sees it. Its identity is cached at the first successful reading."""

    def __init__(self, index: int) -> None:
        """NVML numbers devices in PCI bus order, as CUDA does under `CUDA_DEVICE_ORDER=PCI_BUS_ID`."""
        self.identity = unknown(index)
        self.driver: str | None = None
        self._handle: Any = None
        self._loads_since = 0

    def sample(self) -> DeviceReading:
        if self._handle is None and not self._identify():
            return DeviceReading(self.identity)
        query = _DeviceQuery(self._handle)
        reading = replace(self.identity, processes=[])
        # Version 2 of this call leaves out the memory that the driver reserves.
        memory = query(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2) or query(
            pynvml.nvmlDeviceGetMemoryInfo
        )
        dead = memory is None and pynvml.NVML_ERROR_UNKNOWN in query.errors
        if memory is not None:
            reading.memory_bytes, reading.memory_total_bytes = memory.used, memory.total
            self.identity.memory_total_bytes = memory.total
        if (rates := query(pynvml.nvmlDeviceGetUtilizationRates)) is not None:
            reading.utilization, reading.memory_utilization = _ratio(rates.gpu), _ratio(rates.memory)
        reading.temperature_celsius = query(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        reading.power_watts = _watts(query(pynvml.nvmlDeviceGetPowerUsage))
        reading.power_limit_watts = _watts(query(pynvml.nvmlDeviceGetEnforcedPowerLimit))
        processes = query(pynvml.nvmlDeviceGetComputeRunningProcesses) or []
        reading.processes = [GpuProcess(process.pid, process.usedGpuMemory) for process in processes]
        reading.healthy = not dead and not any(error in _LOST for error in query.errors)
        drives_display = bool(query(pynvml.nvmlDeviceGetGraphicsRunningProcesses))
        return DeviceReading(reading, self._loads() if processes else None, drives_display)

    def _identify(self) -> bool:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self.identity.index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
        except pynvml.NVMLError:
            return False
        query = _DeviceQuery(handle)
        bus = query(pynvml.nvmlDeviceGetPciInfo)
        self.identity = GpuReading(
            self.identity.index,
            uuid,
            query(pynvml.nvmlDeviceGetName) or "unknown",
            minor=query(pynvml.nvmlDeviceGetMinorNumber),
            bus_id=None if bus is None else bus.busId,
            serial=query(pynvml.nvmlDeviceGetSerial),
        )
        with suppress(pynvml.NVMLError, UnicodeDecodeError):
            self.driver = pynvml.nvmlSystemGetDriverVersion()[:MAX_DRIVER_CHARACTERS] or None
        self._handle = handle
        return True

    def _loads(self) -> dict[int, float] | None:
        query = _DeviceQuery(self._handle)
        samples = query(pynvml.nvmlDeviceGetProcessUtilization, self._loads_since)
        if samples is None:  # "not found" only means that no process has run since the last reading
            return {} if query.errors == [pynvml.NVML_ERROR_NOT_FOUND] else None
        self._loads_since = max((sample.timeStamp for sample in samples), default=self._loads_since)
        return {sample.pid: _ratio(sample.smUtil) or 0.0 for sample in samples}


def _ratio(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
