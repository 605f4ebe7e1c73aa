"""A card's hardware faults: Xid errors, and uncorrectable errors in its memory."""

from contextlib import suppress
from typing import Any

import pynvml

from rota.agents.samplers.nvml.query import Query

APPLICATION_XIDS = frozenset({13, 31, 43, 45, 68, 109})
"""The Xid errors that a program causes, as by a bad memory access. They leave the card usable."""
WHOLE_CARD = 0xFFFFFFFF
"""The GPU instance id of an event that is not about one MIG slice."""
MAX_EVENTS = 1000
"""The most events that are read at a time, so that a storm of them cannot hold up a sample."""


class Faults:
    """Follows one card's faults. An Xid error is remembered for the life of this object."""

    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._xids: dict[int, int] = {}
        """The first hardware Xid error of each GPU instance."""
        self._memory_errors = 0
        self._events: Any = None
        with suppress(pynvml.NVMLError):  # WSL and some virtual GPUs have no events
            events = pynvml.nvmlEventSetCreate()
            pynvml.nvmlDeviceRegisterEvents(handle, pynvml.nvmlEventTypeXidCriticalError, events)
            self._events = events

    def update(self) -> None:
        with suppress(pynvml.NVMLError):  # a timeout means that no event is left
            for _ in range(MAX_EVENTS if self._events else 0):
                event = pynvml.nvmlEventSetWait_v2(self._events, 0)
                if event.eventData not in APPLICATION_XIDS:
                    self._xids.setdefault(event.gpuInstanceId, event.eventData)
        # The volatile count starts again when the card is reset.
        kinds = pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC
        self._memory_errors = Query(self._handle)(pynvml.nvmlDeviceGetTotalEccErrors, *kinds) or 0

    def of(self, instance: int | None) -> str:
        """The fault of a MIG slice's GPU instance, or with None that of a whole card. Empty if there is none."""
        for affected, xid in self._xids.items():
            if instance is None or affected in (instance, WHOLE_CARD):
                return f"Xid {xid}"
        return "uncorrectable ECC error" if self._memory_errors else ""
