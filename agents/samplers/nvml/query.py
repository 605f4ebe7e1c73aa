"""Calling NVML one field at a time, since a device may refuse any of them."""

from collections.abc import Callable
from typing import Any

import pynvml
from msgspec import Struct

_LOST = (pynvml.NVML_ERROR_GPU_IS_LOST, pynvml.NVML_ERROR_RESET_REQUIRED)
_DRIVER_GONE = (
    pynvml.NVML_ERROR_UNINITIALIZED,
    pynvml.NVML_ERROR_DRIVER_NOT_LOADED,
    pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH,
)


class Query(Struct):
    """Calls NVML functions on one handle. A call that fails returns None, and its error code is recorded."""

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

    @property
    def outage(self) -> str:
        """Why the device cannot be used at present, by the errors so far. Empty if they give no such cause."""
        if any(error in _DRIVER_GONE for error in self.errors):
            return "its driver has gone"
        return "it is lost, or needs a reset" if any(error in _LOST for error in self.errors) else ""
