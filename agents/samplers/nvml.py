"""NVIDIA's management library, field by field. Any of these calls can hang: see `gpu.py`."""

import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import pynvml
from msgspec import Struct
from msgspec.structs import replace

from rota.schemas.messages.samples import GpuProcess, GpuReading

log = logging.getLogger(__name__)

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class DeviceReading(NamedTuple):
    """One look at a device."""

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
    """A device that has never said what it is."""
    return GpuReading(index, uuid=f"unknown-{index}", model="unknown", healthy=False)


class _Asker(Struct):
    """Asks for one field at a time, and remembers why some were refused."""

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
    def __init__(self, index: int) -> None:
        """NVML numbers devices in PCI bus order, as CUDA does under `CUDA_DEVICE_ORDER=PCI_BUS_ID`."""
        self.identity = unknown(index)
        self._handle: Any = None
        self._loads_since = 0

    def look(self) -> DeviceReading:
        if self._handle is None and not self._identify():
            return DeviceReading(self.identity)
        ask = _Asker(self._handle)
        reading = replace(self.identity, processes=[])
        # The second version leaves out the memory that the driver keeps for itself.
        memory = ask(pynvml.nvmlDeviceGetMemoryInfo, pynvml.nvmlMemory_v2) or ask(
            pynvml.nvmlDeviceGetMemoryInfo
        )
        dead = memory is None and pynvml.NVML_ERROR_UNKNOWN in ask.errors
        if memory is not None:
            reading.memory_bytes, reading.memory_total_bytes = memory.used, memory.total
            self.identity.memory_total_bytes = memory.total
        if (rates := ask(pynvml.nvmlDeviceGetUtilizationRates)) is not None:
            reading.utilization, reading.memory_utilization = _ratio(rates.gpu), _ratio(rates.memory)
        reading.temperature_celsius = ask(pynvml.nvmlDeviceGetTemperature, pynvml.NVML_TEMPERATURE_GPU)
        reading.power_watts = _watts(ask(pynvml.nvmlDeviceGetPowerUsage))
        reading.power_limit_watts = _watts(ask(pynvml.nvmlDeviceGetEnforcedPowerLimit))
        processes = ask(pynvml.nvmlDeviceGetComputeRunningProcesses) or []
        reading.processes = [GpuProcess(process.pid, process.usedGpuMemory) for process in processes]
        reading.healthy = not dead and not any(error in _LOST for error in ask.errors)
        drives_display = bool(ask(pynvml.nvmlDeviceGetGraphicsRunningProcesses))
        return DeviceReading(reading, self._loads() if processes else None, drives_display)

    def _identify(self) -> bool:
        try:
            handle = pynvml.nvmlDeviceGetHandleByIndex(self.identity.index)
            uuid = pynvml.nvmlDeviceGetUUID(handle)
        except pynvml.NVMLError:
            return False
        ask = _Asker(handle)
        bus = ask(pynvml.nvmlDeviceGetPciInfo)
        self.identity = GpuReading(
            self.identity.index,
            uuid,
            ask(pynvml.nvmlDeviceGetName) or "unknown",
            minor=ask(pynvml.nvmlDeviceGetMinorNumber),
            bus_id=None if bus is None else bus.busId,
            serial=ask(pynvml.nvmlDeviceGetSerial),
        )
        self._handle = handle
        return True

    def _loads(self) -> dict[int, float] | None:
        ask = _Asker(self._handle)
        samples = ask(pynvml.nvmlDeviceGetProcessUtilization, self._loads_since)
        if samples is None:  # "not found" says only that no process has run since the last look
            return {} if ask.errors == [pynvml.NVML_ERROR_NOT_FOUND] else None
        self._loads_since = max((sample.timeStamp for sample in samples), default=self._loads_since)
        return {sample.pid: _ratio(sample.smUtil) or 0.0 for sample in samples}


def _ratio(percent: int) -> float | None:
    return percent / 100 if percent <= 100 else None


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else milliwatts / 1000
