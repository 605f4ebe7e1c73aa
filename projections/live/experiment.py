"""Experiments, their groups of jobs and the attempts under way, in the live state."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from rota.schemas.base.ids import ExperimentOutcome, ExperimentState, JobOutcome, JobState, LockKind, Reason
from rota.schemas.base.indices import Indices, Ranges
from rota.schemas.messages.orders import SendSignal
from rota.schemas.spec import grid
from rota.schemas.spec.archive import Lock, Tries
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec, Shape
from rota.schemas.spec.search import Trials

Phase = Literal[
    "blocked",
    "unsampled",
    "queued",
    "deferred",
    "paused",
    "lined",
    "lined_paused",
    "lined_cancelled",
    "placed",
    "succeeded",
    "failed",
    "cancelled",
    "skipped",
]
"""A job's internal state, finer than the one that users see.

`blocked` waits for dependencies, `unsampled` is a trial that waits for its parameters, `deferred` waits out a retry
delay, `lined` is prefetched to a node, and `placed` has an attempt.
"""

SHOWN_QUEUED: tuple[Phase, ...] = ("unsampled", "queued", "deferred")
"""The phases of a job whose dependencies are met, and that is on no node and not paused."""
WAITING: tuple[Phase, ...] = ("blocked", *SHOWN_QUEUED, "paused")
RETRYABLE: tuple[Phase, ...] = ("failed", "cancelled", "skipped")
PREFETCHED: tuple[Phase, ...] = ("lined", "lined_paused", "lined_cancelled")
"""The phases of a prefetched job. In the last two, the node has yet to report whether the job had already started."""
UNFINISHED: tuple[Phase, ...] = (*WAITING, *PREFETCHED, "placed")


class Rank(Struct, omit_defaults=True, gc=False):
    """One rank of a running attempt: its node, its GPUs and its progress."""

    node: str
    gpus: list[int]
    ordered: bool
    """Whether the rank's start order was issued.

    A gang's other ranks wait until rank 0 has chosen the rendezvous port.
    """
    started: bool = False
    ended: bool = False
    ports: dict[str, int] = {}
    signals: tuple[SendSignal, ...] = ()
    """The latest signals that users sent, for a node that has missed their orders."""
    token: str | None = None
    """The hash of the rank's token, for a job with `token`."""


class Ending(Struct, gc=False):
    """Why an attempt ends."""

    reason: Reason
    exit_code: int | None
    message: str


class IdleWarning(Struct, gc=False):
    """A standing warning that an attempt is stopped at `stops_at`, unless it uses its GPUs."""

    at: float
    idle_since: float
    stops_at: float
    timeout: float
    message: str


class Attempt(Struct, omit_defaults=True, gc=False):
    """One placement of a job, from its placement until all its ranks have ended."""

    job: str
    experiment: int
    group: str
    index: int
    number: int
    shape: Shape
    ranks: list[Rank]
    placed_at: float
    previous_node: str | None = None
    started_at: float | None = None
    paused_at: float | None = None
    paused_seconds: float = 0.0
    """The total length of the pauses that have ended."""
    excused_seconds: float = 0.0
    """The part of `paused_seconds` that someone other than the owner ended, so that the owner is not to blame."""
    elapsed: float = 0.0
    """The longest run time among the ranks that have ended."""
    stopping: Ending | None = None
    lost: bool = False
    """Whether a rank was lost with its node, and so may still be running."""
    line: str | None = None
    """The name of the prefetch queue that the job waited in, if it was prefetched."""
    outdated: bool = False
    """Whether a dependency was retried after this attempt was placed, so that its result does not count."""
    lost_inputs: bool = False
    failed: bool = False
    """Whether a rank has reported an end other than success."""
    unreported: dict[int, str] | None = None
    """The node of each rank that was declared lost without a report from that node."""
    requeued: bool = False
    forced: bool = False
    """Whether its ranks were ordered to stop without a grace period."""
    unpaused_at: float = 0.0
    """When its last pause ended."""
    warned_of_eviction_at: float | None = None
    """The time of the eviction for which its ranks were last sent their `warn_signal`."""
    idle_warning: IdleWarning | None = None
    gpu_fault: str = ""
    """The first hardware fault that a rank reported for one of its GPUs."""

    @property
    def state(self) -> JobState:
        if self.stopping is not None:
            return "stopping"
        if self.paused_at is not None:
            return "paused"
        return "starting" if self.started_at is None else "running"

    def run_seconds(self, now: float) -> float:
        """How long the attempt has run, not counting pauses."""
        if self.started_at is None:
            return 0.0
        until = now if self.paused_at is None else self.paused_at
        return max(0.0, until - self.started_at - self.paused_seconds)


class Deferral(Struct, omit_defaults=True, gc=False):
    """Why a whole group is kept out of the queue: until a time, or until one of these nodes is back."""

    message: str
    until: float | None = None
    nodes: list[str] = []


class GivenUp(Struct, gc=False):
    """A job's last attempt, which ended as `node_lost`. Its nodes may yet return and report that it had finished."""

    position: int
    ranks: dict[int, str]
    charged: bool


class Dependency(Struct, gc=False):
    """An `after` dependency on another experiment or its jobs: the groups that wait for it, and its outcome."""

    groups: list[str]
    outcome: JobOutcome | None = None
    on_start: bool = False
    """Whether it is met as soon as those jobs have started. Its outcome is then `succeeded`."""


class Group(Struct, omit_defaults=True, gc=False):
    """One entry of an experiment's `jobs`: a single job, or a grid."""

    experiment: int
    name: str
    order: int
    """The group's position in the experiment's file."""
    spec: GroupSpec
    size: int
    priority: int
    jobs: dict[Phase, Indices]
    """The jobs' indices by phase. Every index is in exactly one set, and no set is empty."""
    unfinished: int
    unfinished_needs: int
    queued_at: float
    """Since when the group has had queued jobs without a break."""
    dependants: list[str] = []
    tried: dict[int, Tries] = {}
    deferred_until: dict[int, float] = {}
    runs: int = 0
    run_seconds: float = 0.0
    run_squares: float = 0.0
    """`runs`, `run_seconds` and `run_squares` are the count, sum and sum of squares of the successful run times."""
    deferral: Deferral | None = None
    excluded: dict[str, str] = {}
    """The nodes that lack the group's working folder, each with the error that it reported."""
    without_folder: bool = False
    unfinished_after: int = 0
    """How many of the group's `after` dependencies have not ended."""
    indirect_needs: list[str] = []
    """Transitive dependencies that were retried, so that this group waits for them directly, as if in `needs`."""
    past_attempts: dict[int, Indices] = {}
    """Jobs that ran and left `tried`, keyed by last attempt number. Those that succeeded first time are left out."""
    time_limits: dict[int, float | None] = {}
    """Time limits that were set for single jobs of a grid, by index."""
    given_up: dict[int, GivenUp] = {}
    output_bytes: dict[str, int] = {}
    """Bytes of output on each node from successful ranks. It is only a hint for placement, and may be out of date."""
    trials: Trials | None = None
    """Set if the group has an objective."""
    lack_folder: list[str] = []
    """With `without_folder`, the nodes that are known to lack the working folder."""
    locks: dict[LockKind, Lock] = {}

    def params(self, index: int) -> dict[str, str]:
        """A job's parameters. A trial has none until it is sampled."""
        if self.spec.search and self.trials:
            return self.trials.params.get(index, {})
        return grid.params(self.spec.grid, index)

    def best_of(self, succeeded: Iterable[int]) -> int | None:
        """The job with the best score among these, leaving out pruned ones. Of equals, the first wins."""
        if self.trials is None or (objective := self.spec.objective) is None:
            return None
        scores, pruned = self.trials.scores, self.trials.pruned
        candidates = (index for index in succeeded if index in scores and index not in pruned)
        return min(candidates, key=lambda index: (objective.loss(scores[index]), index), default=None)

    @property
    def outcomes(self) -> Collection[Phase]:
        """The phases that decide whether the group has succeeded.

        A search that ran to its end and has a best trial has succeeded, even if other trials failed.
        """
        trials, limit = self.trials, self.spec.max_failures
        if trials is None or trials.best is None or self.unfinished or len(trials.params) < self.size:
            return self.jobs
        if limit is not None and self.count("failed") > limit:
            return self.jobs
        return ["succeeded"]

    @property
    def has_succeeded(self) -> bool:
        outcomes = self.outcomes
        return len(outcomes) == 1 and "succeeded" in outcomes

    @property
    def awaits_dependencies(self) -> bool:
        return bool(self.unfinished_needs or self.unfinished_after)

    @property
    def awaits_start_time(self) -> bool:
        until = self.deferral.until if self.deferral else None
        return until is not None and until == self.spec.start_at

    @property
    def longest_time_limit(self) -> float | None:
        """The longest time limit of any of the group's jobs, which backfill must assume for the next.

        None if unlimited.
        """
        limit = self.spec.launch.time_limit
        if not self.time_limits or limit is None:
            return limit
        return (
            None
            if None in self.time_limits.values()
            else max(limit, *filter(None, self.time_limits.values()))
        )

    def time_limit(self, index: int) -> float | None:
        return self.time_limits.get(index, self.spec.launch.time_limit)

    def next_attempt(self, index: int) -> int:
        if (tries := self.tried.get(index)) is not None:
            return tries.attempts + 1
        for attempts, members in self.past_attempts.items():
            if index in members:
                return attempts + 1
        return 1

    @property
    def shape(self) -> Shape:
        """The next job's requirements: the spec's shape, with the nodes that lack its working folder excluded."""
        shape = self.spec.shape
        return replace(shape, excluded_nodes=frozenset(self.excluded)) if self.excluded else shape

    def count(self, phase: Phase) -> int:
        found = self.jobs.get(phase)
        return 0 if found is None else found.size

    def select(self, phases: tuple[Phase, ...], index: int | None = None) -> Ranges:
        """The jobs in these phases, or only the one with that index."""
        if index is not None:
            return [(index, index + 1)] if self.phase(index) in phases else []
        return sorted(span for phase in phases if phase in self.jobs for span in self.jobs[phase].ranges())

    def phase(self, index: int) -> Phase:
        for phase, members in self.jobs.items():
            if index in members:
                return phase
        raise IndexError(f"{self.experiment}/{self.name} has no job {index}")

    def ref(self, index: int) -> str:
        return f"{self.experiment}/{self.spec.job_name(self.name, index)}"

    @property
    def is_placeable(self) -> bool:
        return "queued" in self.jobs and self.deferral is None and not self.at_max_parallel

    @property
    def at_max_parallel(self) -> bool:
        return self.spec.max_parallel is not None and self.count("placed") >= self.spec.max_parallel


class Experiment(Struct, omit_defaults=True, gc=False):
    """A submitted experiment in the live state, with its groups of jobs."""

    id: int
    user: str
    spec: ExperimentSpec
    submitted_at: float
    groups: dict[str, Group]
    counts: dict[JobState, int]
    """Job counts by the state that users see. A state with no jobs may be missing or 0."""
    unfinished: int
    """How many groups have unfinished jobs."""
    started_at: float | None = None
    ended_at: float | None = None
    outcome: ExperimentOutcome | None = None
    cancelled: bool = False
    held: str | None = None
    nodes: dict[str, None] = {}
    """Every node that any of its jobs has been placed on."""
    only_incarnation: str | None = None
    """Set while every placement was on this one incarnation of one node.

    All outputs are then there: none need staging.
    """
    left_outputs: bool = False
    """Whether any rank may have written outputs."""
    revision: int = 1
    """The journal position of the last retry of a job. Inputs that were staged before it may be out of date."""
    retried_at: float | None = None
    after: dict[str, Dependency] = {}
    """The `after` dependencies, keyed by the reference that names each."""
    knows_attempts: bool = True
    """False if it was recalled from an archive of an older format, which lacks `past_attempts`."""
    has_objective: bool = False
    """Whether some group has a best job, which the nodes must then link to."""

    @property
    def state(self) -> ExperimentState:
        return self.outcome or ("queued" if self.started_at is None else "running")


_SHOWN_AS: dict[Phase, JobState] = {
    "blocked": "blocked",
    "unsampled": "queued",
    "queued": "queued",
    "deferred": "queued",
    "paused": "paused",
    "lined": "queued",
    "lined_paused": "paused",
    "lined_cancelled": "stopping",
    "placed": "stopping",
    "succeeded": "succeeded",
    "failed": "failed",
    "cancelled": "cancelled",
    "skipped": "skipped",
}


def shown_as(phase: Phase) -> JobState:
    """The state that users see for a job with no attempt.

    A `placed` job has none only briefly, between its attempt's end and the decision to end or retry the job.
    """
    return _SHOWN_AS[phase]


def job_state(group: Group, index: int, attempts: dict[str, Attempt]) -> JobState:
    attempt = attempts.get(group.ref(index))
    return attempt.state if attempt else shown_as(group.phase(index))


def group_counts(group: Group, attempts: dict[str, Attempt]) -> dict[JobState, int]:
    counts: Counter[JobState] = Counter()
    for phase, members in group.jobs.items():
        if phase == "placed":
            counts.update(job_state(group, index, attempts) for index in members)
        else:
            counts[shown_as(phase)] += len(members)
    return dict(counts)
