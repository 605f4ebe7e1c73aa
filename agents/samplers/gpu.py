"""The GPUs that this node offers. Each card is read on its own thread, so one that hangs holds up no other."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterable

from rota.agents.samplers.nvml.card import Card, DeviceReading
from rota.agents.samplers.nvml.driver import Driver, initialise
from rota.agents.samplers.nvml.links import read_links
from rota.agents.samplers.timed_call import TimedCall
from rota.schemas.messages.samples import GpuReading
from rota.schemas.spec.inventory import MAX_GPUS, Gpu, Link

log = logging.getLogger(__name__)

START_TIMEOUT_SECONDS = 5.0
"""How long the agent's start waits for the driver, and again for the devices. Slower ones are offered later."""
READ_TIMEOUT_SECONDS = 1.0
HUNG_SECONDS = 5.0
"""A device whose reading has not returned after this long is reported unhealthy."""
INITIALISE_AGAIN_SECONDS = 10.0
"""While no card answers, NVML is initialised this often, to find a driver that came late or was reloaded."""


class Gpus:
    """The node's GPUs, detected through NVML or declared in the settings, and limited by CUDA_VISIBLE_DEVICES."""

    def __init__(
        self, declared: int | None = None, model: str | None = None, memory_bytes: int | None = None
    ) -> None:
        """Declared devices take the place of detected ones, and have no readings."""
        self.driver = Driver()
        self._visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        self._detects = declared is None and self._visible != ""
        declared_gpus = [
            GpuReading(index, f"declared-{index}", model or "unknown", memory_total_bytes=memory_bytes)
            for index in range(declared or 0)
        ]
        self._last = [DeviceReading(gpu) for gpu in declared_gpus if self._is_visible(gpu, declared_gpus)]
        self._cards: list[Card] = []
        self._calls: dict[Card, TimedCall[list[DeviceReading]]] = {}
        self._initialising: TimedCall[Driver] | None = None
        self._initialised_at = -math.inf
        self._links: TimedCall[tuple[Link, ...]] | None = None
        self._cuda_counts_alike = True
        self._lock = threading.Lock()
        """Held for a whole sample, since a rank that fails takes one beside the periodic ones."""
        self.sample(START_TIMEOUT_SECONDS)
        if self._initialising is not None:
            self.driver = Driver(problem="it does not answer")
            log.warning("NVML does not answer. GPUs are offered when it does; check nvidia-smi.")

    def sample(self, seconds: float = READ_TIMEOUT_SECONDS) -> list[DeviceReading]:
        """Read the detected devices that the node offers, waiting at most `seconds` for each step."""
        if not self._detects:
            return []
        with self._lock:
            by_card = self._read_cards(seconds) if self._has_driver(seconds) else self._without_driver()
            identities = [card.identity for card in self._cards] + [
                e.reading for found in by_card.values() for e in found
            ]
            # CUDA's indices skip a lost card, and never reach a MIG slice.
            self._cuda_counts_alike = all(
                [(each.reading.index, each.reading.healthy) for each in found]
                == [(card.identity.index, True)]
                for card, found in by_card.items()
            )
            self._last = [
                each
                for card, found in by_card.items()
                for each in found
                if self._is_visible(card.identity, identities) or self._is_visible(each.reading, identities)
            ][:MAX_GPUS]
            return self._last

    def offered(self) -> list[Gpu]:
        """The GPUs as of the last reading. `taken` is left for the sampler to set, since it knows the ranks."""
        return [
            Gpu(
                gpu.index,
                gpu.uuid,
                gpu.model,
                gpu.memory_total_bytes,
                gpu.healthy,
                driver=self.driver.version,
                fault=fault,
            )
            for gpu, _, _, fault in self._last
        ]

    def links(self) -> tuple[Link, ...]:
        offered = {each.reading.index for each in self._last}
        return tuple(
            link for link in (self._links and self._links.result) or () if offered.issuperset(link[:2])
        )

    def cuda_names(self, indices: Iterable[int]) -> list[str]:
        """These GPUs' names for `CUDA_VISIBLE_DEVICES` on the node: indices, unless CUDA would count differently."""
        return list(map(str, indices)) if self._cuda_counts_alike else self.uuids(indices)

    def uuids(self, indices: Iterable[int]) -> list[str]:
        """These GPUs' UUIDs, which hold in any container. A declared GPU has none, and keeps its index."""
        known = {gpu.index: gpu.uuid for gpu, *_ in self._last if gpu.uuid.startswith(("GPU-", "MIG-"))}
        return [known.get(index, str(index)) for index in indices]

    def _has_driver(self, seconds: float) -> bool:
        """Initialise NVML if no card answers and it is time to. False while that is under way, or has failed."""
        now = time.monotonic()
        is_due = now - self._initialised_at >= INITIALISE_AGAIN_SECONDS and not any(
            card.answers for card in self._cards
        )
        is_idle = not (self._calls or self._initialising) and (self._links is None or self._links.wait(0))
        if is_due and is_idle:
            self._initialising, self._initialised_at = TimedCall(initialise), now
        if self._initialising is not None and self._initialising.wait(now + seconds):
            found, self._initialising = self._initialising.result or Driver(), None
            if found.problem and found.problem != self.driver.problem:
                log.warning("No GPU can be used, because NVML says: %s. Check nvidia-smi.", found.problem)
            self.driver = found
            if found.cards:
                self._cards = (self._cards + [Card(index) for index in range(len(self._cards), found.cards)])[
                    : found.cards
                ]
                for card in self._cards:
                    card.forget_handle()
                self._links = TimedCall(lambda: read_links(found.cards))
                self._links.wait(time.monotonic() + seconds)
        return self._initialising is None and self.driver.cards > 0

    def _without_driver(self) -> dict[Card, list[DeviceReading]]:
        return {card: card.unhealthy("its driver has gone") for card in self._cards}

    def _read_cards(self, seconds: float) -> dict[Card, list[DeviceReading]]:
        for card in self._cards:
            if card not in self._calls:
                self._calls[card] = TimedCall(card.sample)
        until = time.monotonic() + seconds
        return {card: self._collect(card, until) for card in self._cards}

    def _collect(self, card: Card, until: float) -> list[DeviceReading]:
        call = self._calls[card]
        if call.wait(until):
            del self._calls[card]
            return card.unhealthy() if call.result is None else call.result
        if time.monotonic() - call.began >= HUNG_SECONDS:
            return card.unhealthy("it does not answer")
        faults = {each.reading.index: each.fault for each in self._last if not each.reading.healthy}
        return [
            unhealthy._replace(fault=faults[gpu.index]) if gpu.index in faults else DeviceReading(gpu)
            for gpu, unhealthy in zip(card.offered, card.unhealthy(), strict=False)
        ]

    def _is_visible(self, gpu: GpuReading, among: list[GpuReading]) -> bool:
        """Apply `CUDA_VISIBLE_DEVICES` as CUDA does: indices or UUID prefixes, up to the first invalid entry."""
        if self._visible is None:
            return True
        for name in map(str.strip, self._visible.split(",")):
            is_prefix = name.startswith(("GPU-", "MIG-"))
            matches = {
                each.index
                for each in among
                if name == str(each.index) or (is_prefix and each.uuid.startswith(name))
            }
            if len(matches) != 1 or gpu.index in matches:
                return len(matches) == 1
        return False
