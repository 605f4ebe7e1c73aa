"""The curve of one attempt's metric."""

from msgspec import Struct


class AttemptPoint(Struct):
    """One value of a metric. `value` is None where the job reported NaN or infinity."""

    time: str
    step: int | None
    value: float | None
    attempt: int
    rank: int
