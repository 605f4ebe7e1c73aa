"""Compare a finished job's requests with its measured use, and suggest what to request next time."""

import math
from collections.abc import Iterable, Sequence

from rota.projections.history import AttemptRecord
from rota.schemas.http.efficiency import Efficiency, ResourceUse
from rota.schemas.spec.experiment import WHOLE, Shape

HEADROOM = 1.25
"""A suggestion for CPUs, memory or GPUs is the measured use times this, rounded up."""
TIME_HEADROOM = 1.5
"""Larger than `HEADROOM`, since run times vary more, and a limit that is too short loses the whole run."""
WASTEFUL = 0.75
"""A smaller request is suggested only if it is at most this share of the present one."""
TIGHT = 0.95
"""More memory or time is suggested if over this share of it was used."""
MIN_RATE_SECONDS = 1.0
"""A shorter run has no figure for CPUs or GPUs: its CPU time is mostly its start, which `elapsed` leaves out."""

_MIB, _GIB = 1 << 20, 1 << 30
_RESUMED_AFTER = ("preempted", "timeout", "node_lost")


def efficiency(records: Sequence[AttemptRecord], shape: Shape, time_limit: float | None) -> Efficiency | None:
    """The efficiency of a finished job with these attempts, oldest first. None if the last one never ran."""
    last = records[-1]
    if last.started_at is None or not (elapsed := last.elapsed):
        return None
    measured = [rank.usage for rank in last.ranks if rank.usage]
    gpu_count = max(len(rank.gpus) for rank in last.ranks)
    found = Efficiency(
        ResourceUse(
            shape.cpu_millis / WHOLE, _highest_rate((each.cpu_seconds for each in measured), elapsed)
        ),
        ResourceUse(shape.memory_bytes or None, _most(each.peak_memory_bytes for each in measured)),
        ResourceUse(
            gpu_count * shape.gpu_millis / WHOLE or None,
            _highest_rate((each.gpu_seconds for each in measured), elapsed),
        ),
        ResourceUse(time_limit, elapsed),
    )
    # A run that was cut short shows only which limit was too low, and not how much the whole job needs.
    if last.reason == "oom" and (reached := max(shape.memory_bytes, found.memory.used or 0)):
        found.memory.suggested = _round_memory(2 * reached)
    elif last.reason == "timeout" and time_limit:
        found.time.suggested = _round_time(2 * time_limit)
    elif (last.reason, last.exit_code) == ("exit", 0):
        _suggest_cpus(found.cpus)
        _suggest_gpus(found.gpus)
        if found.memory.used:
            _suggest_limit(found.memory, _round_memory(HEADROOM * found.memory.used))
        # An attempt that may have resumed from a checkpoint ran for only part of the job's time.
        if not any(record.reason in _RESUMED_AFTER for record in records):
            _suggest_limit(found.time, _round_time(TIME_HEADROOM * elapsed))
    return found


def _most(values: Iterable[float | None]) -> float | None:
    return max((value for value in values if value is not None), default=None)


def _highest_rate(used_seconds: Iterable[float | None], elapsed: float) -> float | None:
    most = _most(used_seconds)
    return None if most is None or elapsed < MIN_RATE_SECONDS else most / elapsed


def _suggest_cpus(cpus: ResourceUse) -> None:
    if cpus.used is None or not cpus.requested:
        return
    if cpus.used > HEADROOM * cpus.requested:
        cpus.suggested = math.ceil(cpus.used)
    elif (enough := max(1, math.ceil(HEADROOM * cpus.used))) <= WASTEFUL * cpus.requested:
        cpus.suggested = enough


def _suggest_gpus(gpus: ResourceUse) -> None:
    """Never suggests a share of a GPU, because the GPU memory that the job needs is not recorded."""
    if gpus.used is None or not gpus.requested:
        return
    if (enough := max(1, math.ceil(HEADROOM * gpus.used))) <= WASTEFUL * gpus.requested:
        gpus.suggested = enough


def _suggest_limit(use: ResourceUse, enough: float) -> None:
    """For memory and time, at whose limit a job is stopped."""
    if not use.requested or enough <= WASTEFUL * use.requested or (use.used or 0) > TIGHT * use.requested:
        use.suggested = enough


def _round_memory(size: float) -> int:
    step = 64 * _MIB if size <= _GIB else _GIB // 2 if size <= 8 * _GIB else _GIB
    return step * math.ceil(size / step)


def _round_time(seconds: float) -> int:
    step = 60 if seconds <= 600 else 300 if seconds <= 7200 else 3600
    return step * math.ceil(seconds / step)
