"""Downsampling: the mean of a node's resource samples over an interval."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rota.schemas.messages.samples import RankReading, Sample

S = TypeVar("S", bound=Struct)

_LEVELS = {"cpu_cores", "utilization", "memory_utilization", "temperature_celsius", "power_watts"} | {
    "network_in_bytes_per_second",
    "network_out_bytes_per_second",
}
_SIZES = {"memory_bytes", "disk_bytes"}


def mean_sample(samples: Sequence[Sample], seconds: float) -> Sample:
    """Merge one node's samples over that many seconds into one. A reading that was never known stays unknown."""
    gpus = _grouped((gpu for sample in samples for gpu in sample.gpus), lambda gpu: gpu.uuid)
    ranks = _grouped(
        (rank for sample in samples for rank in sample.ranks),
        lambda rank: (rank.job, rank.attempt, rank.rank),
    )
    return replace(
        samples[-1],
        interval=seconds,
        host=_mean([sample.host for sample in samples]),
        gpus=[_mean(readings) for readings in gpus],
        ranks=[_mean_rank(readings) for readings in ranks],
    )


def _mean_rank(readings: Sequence[RankReading]) -> RankReading:
    gpus = _grouped((gpu for reading in readings for gpu in reading.gpus), lambda gpu: gpu.index)
    return replace(_mean(readings), gpus=[_mean(each) for each in gpus])


def _mean(readings: Sequence[S]) -> S:
    """Average the measured fields. Other fields, such as names and capacities, come from the last reading."""
    means: dict[str, Any] = {}
    for name in (_LEVELS | _SIZES).intersection(readings[0].__struct_fields__):
        if known := [value for reading in readings if (value := getattr(reading, name)) is not None]:
            mean = sum(value / len(known) for value in known)
            means[name] = max(min(known), min(max(known), round(mean) if name in _SIZES else mean))
    return replace(readings[-1], **means)


def _grouped(readings: Iterable[S], key: Callable[[S], Hashable]) -> Iterable[list[S]]:
    groups: dict[Hashable, list[S]] = {}
    for reading in readings:
        groups.setdefault(key(reading), []).append(reading)
    return groups.values()
