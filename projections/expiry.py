"""Which of an experiment's outputs have expired, and when."""

from collections.abc import Iterable

from msgspec import Struct

from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Indices
from rota.schemas.http.outputs import LOOSE_FILES
from rota.schemas.journal import facts


class Expiry(Struct, array_like=True):
    """What these jobs had written by the time `at` has expired. A later retry writes new outputs."""

    at: float
    jobs: dict[str, Indices] | None
    """The jobs by group. None stands for all the experiment's files."""

    @classmethod
    def of(cls, fact: facts.OutputsExpired) -> "Expiry":
        if fact.jobs is None:
            return cls(fact.at, None)
        return cls(fact.at, {group: Indices.of(ranges) for group, ranges in fact.jobs.items()})

    def covers(self, job: str) -> bool:
        """`job` is a name such as `train.3`, or `LOOSE_FILES`."""
        if self.jobs is None or job == LOOSE_FILES:
            return self.jobs is None
        ref = Ref.of(0, job)
        return (ref.cell or 0) in self.jobs.get(ref.group or "", ())


def expired_at(expiries: Iterable[Expiry], job: str, written_at: float) -> float | None:
    """When the outputs expired that a job began to write at `written_at`. None if they have not."""
    return next((each.at for each in expiries if each.at >= written_at and each.covers(job)), None)
