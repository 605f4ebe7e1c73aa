"""What the scheduler must know of stored files."""

from msgspec import Struct

from rota.schemas.base.ids import Ref

WHOLE_EXPERIMENT = ""


class Storage(Struct):
    """What the scheduler must know of stored files, as part of the live state."""

    pins: dict[int, list[str]] = {}
    """By experiment, archived or not, what `rota keep` has pinned: `WHOLE_EXPERIMENT`, groups and single jobs."""


def covers(pin: str, job: str) -> bool:
    """Whether a pin includes all of `job`, which may be a group, or the whole experiment."""
    return pin in (WHOLE_EXPERIMENT, job) or (job != WHOLE_EXPERIMENT and pin == Ref.of(0, job).group)
