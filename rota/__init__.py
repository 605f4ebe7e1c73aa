"""Rota: a job scheduler and live monitor for CPU and GPU machines.

The names here load on first use, so that `import rota` inside a job costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rota.job import metric, progress
    from rota.sdk.client import Client
    from rota.sdk.errors import RotaError
    from rota.sdk.executor import Executor

__all__ = ["Client", "Executor", "RotaError", "metric", "progress"]

_MODULES = {
    "Client": "rota.sdk.client",
    "Executor": "rota.sdk.executor",
    "RotaError": "rota.sdk.errors",
    "metric": "rota.job",
    "progress": "rota.job",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'rota' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
