"""`rota.Executor`: Python functions as jobs. Only the caller and the job ever unpickle anything."""

from rota.sdk.executor.executor import Executor
from rota.sdk.executor.futures import CallFailed, JobFuture, RemoteTraceback

__all__ = ["CallFailed", "Executor", "JobFuture", "RemoteTraceback"]
