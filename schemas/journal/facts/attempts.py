"""Facts about attempts and their ranks."""

from msgspec import Struct, field

from rota.schemas.base.ids import EntryKind, Reason
from rota.schemas.journal.facts.experiments import ExperimentFact
from rota.schemas.messages.reports import Declined, OutputSize, SelfTest, Usage
from rota.schemas.spec.software import Software


class AttemptFact(ExperimentFact):
    """The base of facts about one attempt: one run of a job."""

    job: str
    """The job's reference, such as `42/train.3`."""
    attempt: int

    about_job = "job"


class Seat(Struct, omit_defaults=True, gc=False):
    """A rank's placement: its node and GPUs. Its CPUs, memory and share of each GPU are those of the job's shape."""

    node: str
    gpus: list[int] = []


class AttemptPlaced(AttemptFact, tag="attempt.placed.v1"):
    """The scheduler allocated resources for a new attempt, on one node for each rank."""

    group: str
    index: int
    ranks: list[Seat]
    behind: str | None = None
    """For a prefetched job, the job whose allocation it takes over."""

    about_ranks = "ranks"
    enters_state = "starting"


class AttemptStarted(AttemptFact, tag="attempt.started.v1"):
    """Every rank has started its first task."""

    enters_state = "running"


class AttemptPaused(AttemptFact, tag="attempt.paused.v1"):
    """The attempt's ranks are ordered to pause. They keep their resources."""

    actor: str

    enters_state = "paused"


class AttemptUnpaused(AttemptFact, tag="attempt.unpaused.v1"):
    """The ranks of a paused attempt are ordered to continue."""

    actor: str

    enters_state = "running"


class AttemptStopping(AttemptFact, tag="attempt.stopping.v1"):
    """The attempt's ranks are ordered to stop, for this reason. Only a cancel or a requeue replaces an earlier one."""

    reason: Reason
    exit_code: int | None = None
    message: str = ""
    actor: str | None = None
    requeue: bool = False
    """With the reason `preempted`: a user asked for the job to run again, even if this attempt exits with 0."""
    force: bool = False
    """The ranks are killed at once, with no grace period."""

    enters_state = "stopping"


class AttemptSignalled(AttemptFact, tag="attempt.signalled.v1"):
    """A user sent a signal to one rank of the attempt, or to all if `rank` is None."""

    actor: str
    signal: str
    rank: int | None = None
    all_processes: bool = False


class EvictionWarned(AttemptFact, tag="attempt.eviction_warned.v1"):
    """The attempt's ranks are sent their `warn_signal`, because maintenance of `node` will stop them at `stops_at`."""

    node: str
    stops_at: float

    about_node = "node"


class IdleWarned(AttemptFact, tag="attempt.idle_warned.v1"):
    """The attempt has left its GPUs idle, and is stopped at `stops_at` unless it uses them before."""

    idle_since: float
    stops_at: float
    timeout: float
    by_policy: bool
    """Whether `timeout` is the policy's, which applies only while other jobs wait, or else the job's own."""
    message: str


class IdleCleared(AttemptFact, tag="attempt.idle_cleared.v1"):
    """The attempt's warning about idle GPUs no longer holds."""

    message: str


class AttemptOutdated(AttemptFact, tag="attempt.outdated.v1"):
    """A dependency of the running job was retried. The attempt may finish, but the job then runs again."""


class AttemptEnded(AttemptFact, tag="attempt.ended.v1"):
    """Every rank of the attempt has ended. The next fact says whether the job ends or runs again."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    message: str = ""
    charged: bool = False
    """Whether the attempt counts against the job's `retries`."""


class RankFact(AttemptFact):
    """The base of facts about one rank: the part of an attempt that runs on one node."""

    rank: int
    node: str

    about_node = "node"


class PortsChosen(RankFact, tag="ports.chosen.v1"):
    """The node picked free ports for the rank, listed by name."""

    ports: dict[str, int]


class TaskStarted(RankFact, tag="task.started.v1"):
    """A rank started one of its job's tasks, which are numbered from 0."""

    task: int
    warnings: list[str] = []
    token: str | None = None
    """The hash of the rank's token, if the job has `token` and this is its first task."""
    software: Software | None = None
    """With the first task: the rank's image or virtual environment, if it has one."""


class TaskEnded(RankFact, tag="task.ended.v1"):
    """One of a rank's tasks ended."""

    task: int
    exit_code: int | None
    elapsed: float


class RankEntered(RankFact, tag="rank.entered.v1"):
    """A user entered the rank, and its node is ordered to open the tunnel with this id."""

    actor: str
    kind: EntryKind
    tunnel: str
    command: str | list[str] = []
    port: str | None = None
    resumed: bool = False
    """Whether this continues an earlier entry, after a lost connection."""


class RankEnded(RankFact, tag="rank.ended.v1"):
    """A rank ended, and its resources are free. It was allocated `cpu_millis` and `gpu_millis` for `held_seconds`."""

    reason: Reason
    exit_code: int | None
    held_seconds: float
    cpu_millis: int
    gpu_millis: int = 0
    elapsed: float = 0.0
    log_bytes: int | None = None
    """The size of the rank's log. None if the node never reported the rank's end."""
    usage: Usage = field(default_factory=Usage)
    metrics: dict[str, float] = {}
    message: str = ""
    warnings: list[str] = []
    outputs: OutputSize | None = None
    """The size of the rank's outputs. None if no task started, or the node did not say."""
    declined: Declined | None = None
    lost_outputs: list[str] = []
    """References of the jobs whose outputs this rank needed and found to be gone."""
    not_finite: list[str] = []
    """The metrics whose last value was NaN or infinite."""
    gpu_fault: str = ""
    """The hardware fault of one of the rank's GPUs, with the card's name."""
    self_test: SelfTest | None = None
    """After a failure to start, whether the node could start a trivial command."""


class RankAmended(RankFact, tag="rank.amended.v1"):
    """The real result of a rank that was recorded as lost. Its node came back before the job was placed again."""

    reason: Reason
    exit_code: int | None
    elapsed: float
    log_bytes: int
    usage: Usage = field(default_factory=Usage)
    metrics: dict[str, float] = {}
    message: str = ""
    warnings: list[str] = []
    outputs: OutputSize | None = None
    final: bool = False
    """Whether this result decides the whole attempt, because the rank failed or was the last to succeed."""
    charged: bool = False
    """If `final`, whether the attempt now counts against `retries`."""


AboutAttempts = (
    AttemptPlaced
    | AttemptStarted
    | AttemptPaused
    | AttemptUnpaused
    | AttemptStopping
    | AttemptSignalled
    | EvictionWarned
    | IdleWarned
    | IdleCleared
    | AttemptOutdated
    | AttemptEnded
    | PortsChosen
    | TaskStarted
    | TaskEnded
    | RankEntered
    | RankEnded
    | RankAmended
)
