"""The fold of samples into each node's latest entry, and the detection of GPUs that are allocated but idle."""

from collections.abc import Mapping

from msgspec.structs import replace

from rota.projections.live.state import State
from rota.schemas.messages.samples import Latest, Sample
from rota.schemas.views import IdleGpu

IDLE_RATIO = 0.02
"""A GPU whose utilisation is at most this is idle."""
IDLE_SECONDS = 60.0
"""An allocated GPU is reported as idle only after this long, which gives a job time to load its data."""
MAX_GAP_SECONDS = 60.0
"""A GPU's idle time starts again from zero after a longer gap between samples."""
EXPIRY_SECONDS = 3600.0


def fold(previous: Latest | None, sample: Sample, received_at: float) -> Latest | None:
    """The node's new entry, or None when the sample is older than the one that is there.

    It only overwrites, so a sample that comes twice changes nothing.
    """
    if previous is not None and received_at < previous.received_at:
        return None
    ranks = [replace(rank, points=[]) if rank.points else rank for rank in sample.ranks if not rank.ended]
    carried = {} if previous is None else _still_idle(previous, sample, received_at)
    idle_since = {
        gpu.index: carried.get(gpu.index, received_at)
        for gpu in sample.gpus
        if gpu.utilization is not None and gpu.utilization <= IDLE_RATIO
    }
    return Latest(received_at, replace(sample, ranks=ranks), idle_since)


def _still_idle(previous: Latest, sample: Sample, received_at: float) -> dict[int, float]:
    """The idle-since times that carry over to a new sample. A GPU's idle time restarts when a new job gets it."""
    if not previous.gpu_idle_since or received_at - previous.received_at > sample.interval + MAX_GAP_SECONDS:
        return {}
    newly_held = {index for index, _, _ in _gpu_allocations(sample) - _gpu_allocations(previous.sample)}
    return {index: since for index, since in previous.gpu_idle_since.items() if index not in newly_held}


def _gpu_allocations(sample: Sample) -> set[tuple[int, str, int]]:
    return {(gpu.index, rank.job, rank.attempt) for rank in sample.ranks for gpu in rank.gpus}


def is_expired(latest: Latest, now: float) -> bool:
    return now - latest.received_at > latest.sample.interval + EXPIRY_SECONDS


def idle_seconds(latest: Latest, index: int, now: float) -> float | None:
    """How long a device has been seen idle. None when it is busy, or its load is unknown or stale."""
    since = latest.gpu_idle_since.get(index)
    return None if since is None or latest.is_stale(now) else latest.received_at - since


def held_idle_seconds(latest: Latest, now: float) -> dict[int, float]:
    """Idle seconds by index, for each allocated GPU whose utilisation is known. A busy GPU has 0."""
    if latest.is_stale(now):
        return {}
    held = {index for index, _, _ in _gpu_allocations(latest.sample)}
    return {
        gpu.index: idle_seconds(latest, gpu.index, now) or 0.0
        for gpu in latest.sample.gpus
        if gpu.index in held and gpu.utilization is not None
    }


def idle_gpus(state: State, latest: Mapping[str, Latest], now: float) -> list[IdleGpu]:
    """The GPUs that are allocated but idle, with their jobs, longest idle first. `latest` is keyed by node."""
    found = []
    for name, entry in latest.items():
        idle = {
            index: seconds
            for index, seconds in held_idle_seconds(entry, now).items()
            if seconds >= IDLE_SECONDS
        }
        if not idle or entry.sample.timeline != state.timeline:
            continue
        for index, job, number in _gpu_allocations(entry.sample):
            attempt = state.attempts.get(job)
            if index in idle and attempt is not None and attempt.number == number:
                experiment = state.experiments[attempt.experiment]
                found.append(IdleGpu(name, index, job, experiment.user, experiment.spec.project, idle[index]))
    return sorted(found, key=lambda gpu: (-gpu.idle_seconds, gpu.node, gpu.index, gpu.job))
