"""Initialising NVML, again if need be, and listing the cards."""

import _ctypes
from contextlib import suppress
from typing import NamedTuple

import pynvml

from rota.schemas.spec.inventory import MAX_DRIVER_CHARACTERS, MAX_GPUS

_NO_DRIVER = (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED)


class Driver(NamedTuple):
    """What initialising NVML found."""

    cards: int = 0
    version: str | None = None
    problem: str = ""
    """Why NVML could not be initialised. Empty if it was, and if the machine has no driver."""


def initialise() -> Driver:
    """Start NVML afresh. All earlier handles become invalid, so no other call may be under way."""
    with suppress(pynvml.NVMLError):
        pynvml.nvmlShutdown()
    try:
        pynvml.nvmlInit()
        cards, version = min(int(pynvml.nvmlDeviceGetCount()), MAX_GPUS), None
    except pynvml.NVMLError as error:
        problem = "" if error.value in _NO_DRIVER else str(error)
        if error.value == pynvml.NVML_ERROR_LIB_RM_VERSION_MISMATCH:
            _unload_library()
        return Driver(problem=problem)
    with suppress(pynvml.NVMLError, UnicodeDecodeError):
        version = pynvml.nvmlSystemGetDriverVersion()[:MAX_DRIVER_CHARACTERS] or None
    return Driver(cards, version)


def _unload_library() -> None:
    """After an upgrade of the driver, the library in memory is the old one's. pynvml has no call to load it anew."""
    library, pynvml.nvmlLib = pynvml.nvmlLib, None
    pynvml._nvmlGetFunctionPointer_cache.clear()
    _ctypes.dlclose(library._handle)
