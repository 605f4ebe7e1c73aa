"""The archive of a finished experiment: what is kept outside the live state so that it can be retried."""

from msgspec import Struct

from rota.schemas.base.bounds import Amount, Count, Name, Positive, Whole
from rota.schemas.base.ids import ExperimentOutcome, JobOutcome, LockKind
from rota.schemas.base.indices import Ranges
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.search import Trials

BRIEF_SECONDS = 10.0


class Tries(Struct, omit_defaults=True, gc=False):
    """The attempt counts of a job that has been placed and has not succeeded."""

    attempts: Count = 0
    failures: Count = 0
    """Attempts that count against `retries`."""
    losses: Count = 0
    """Attempts that ended because their node was lost."""
    node: str | None = None
    """Where the first rank of the last attempt ran."""
    left_outputs: bool = True
    """Whether some attempt may have left outputs. Older archives lack the field, so it defaults to True."""
    output_bytes: Count = 0
    """The size of the outputs that the first rank of the last attempt left on `node`."""
    brief: Count = 0
    """How many of the latest attempts in a row ran for under `BRIEF_SECONDS`, and ended by the job's own doing."""


class Lock(Struct, gc=False):
    """The jobs of a group on which an admin's change stands, and the last admin who made one."""

    actor: str
    jobs: Ranges


class ArchivedGroup(Struct, omit_defaults=True):
    """One group of an archived experiment: its jobs by outcome, and their attempt counts."""

    priority: Whole
    jobs: dict[JobOutcome, Ranges]
    tried: dict[int, Tries] = {}
    past_attempts: dict[int, Ranges] = {}
    time_limits: dict[int, float | None] = {}
    trials: Trials | None = None
    locks: dict[LockKind, Lock] = {}


class Archive(Struct):
    """A finished experiment, with all that is needed to bring it back into the live state."""

    id: Positive
    user: Name
    spec: ExperimentSpec
    submitted_at: Amount
    started_at: Amount | None
    ended_at: Amount
    outcome: ExperimentOutcome
    groups: dict[str, ArchivedGroup]
    nodes: list[str]
    left_outputs: bool = True
    only_incarnation: str | None = None
    knows_attempts: bool = False
    after: dict[str, JobOutcome] = {}
