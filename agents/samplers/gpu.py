"""The GPUs that this node offers. Each is read on its own thread, so one that hangs holds up no other."""

import logging
import os
import time
from collections.abc import Iterable

from msgspec.structs import replace

from rota.agents.samplers import nvml
from rota.agents.samplers.timed_call import TimedCall
from rota.schemas.messages.samples import GpuReading
from rota.schemas.spec.inventory import MAX_GPUS, Gpu

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 5.0
"""How long the agent's start waits for the driver, and again for the devices. Slower ones are offered later."""
READ_TIMEOUT_SECONDS = 1.0
HUNG_SECONDS = 5.0
"""A device whose reading has not returned after this long is reported unhealthy."""


class Gpus:
    """The node's GPUs, detected through NVML or declared in the settings, and limited by CUDA_VISIBLE_DEVICES."""

    def __init__(self, declared: int | None = None, model: str | None = None) -> None:
        """Declared devices take the place of detected ones, and have no readings."""
        self._visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._declared = [
            GpuReading(index, f"declared-{index}", model or "unknown") for index in range(declared or 0)
        ]
        self._devices: list[nvml.Device] = []
        self._calls: dict[nvml.Device, TimedCall[nvml.DeviceReading]] = {}
        self._last: list[GpuReading] = []
        self._counting = TimedCall(nvml.count_devices) if declared is None and self._visible != "" else None
        if self._counting is not None and not self._counting.wait(time.monotonic() + START_TIMEOUT_SECONDS):
            log.warning("NVML does not answer. GPUs are offered when it does; check nvidia-smi.")
        self.sample(START_TIMEOUT_SECONDS)

    def sample(self, seconds: float = READ_TIMEOUT_SECONDS) -> list[nvml.DeviceReading]:
        """Read the detected devices that the node offers, waiting at most `seconds`."""
        if self._counting is not None and self._counting.wait(0):
            self._devices = [nvml.Device(index) for index in range(min(self._counting.result or 0, MAX_GPUS))]
            self._counting = None
        for device in self._devices:
            if device not in self._calls:
                self._calls[device] = TimedCall(device.sample)
        until = time.monotonic() + seconds
        samples = [self._collect(device, until) for device in self._devices]
        self._last = [sample.reading for sample in samples]
        offered = {reading.index for reading in only_visible(self._last, self._visible)}
        return [sample for sample in samples if sample.reading.index in offered]

    def _collect(self, device: nvml.Device, until: float) -> nvml.DeviceReading:
        call = self._calls[device]
        if call.wait(until):
            del self._calls[device]
            return call.result or nvml.DeviceReading(replace(device.identity, healthy=False))
        was_healthy = all(last.healthy for last in self._last if last.index == device.identity.index)
        healthy = device.identity.healthy and was_healthy and time.monotonic() - call.began < HUNG_SECONDS
        return nvml.DeviceReading(replace(device.identity, healthy=healthy))

    def offered(self) -> list[Gpu]:
        """The GPUs as of the last reading. `taken` is left for the sampler to set, since it knows the ranks."""
        driver = next((device.driver for device in self._devices if device.driver), None)
        return [
            Gpu(gpu.index, gpu.uuid, gpu.model, gpu.memory_total_bytes, gpu.healthy, driver=driver)
            for gpu in only_visible(self._declared or self._last, self._visible)
        ]

    def cuda_names(self, indices: Iterable[int]) -> list[str]:
        """These GPUs' names for `CUDA_VISIBLE_DEVICES`. CUDA's indices skip a lost card, so then UUIDs are used."""
        uuids = {} if all(gpu.healthy for gpu in self._last) else {gpu.index: gpu.uuid for gpu in self._last}
        return [uuids.get(index, str(index)) for index in indices]


def only_visible(gpus: list[GpuReading], visible: str | None) -> list[GpuReading]:
    """Apply `CUDA_VISIBLE_DEVICES` as CUDA does: indices or UUID prefixes, up to the first invalid entry."""
    if visible is None:
        return gpus
    chosen = set()
    for name in map(str.strip, visible.split(",")):
        matches = [
            gpu.index
            for gpu in gpus
            if name == str(gpu.index) or (name.startswith("GPU-") and gpu.uuid.startswith(name))
        ]
        if len(matches) != 1:
            break
        chosen.update(matches)
    return [gpu for gpu in gpus if gpu.index in chosen]
