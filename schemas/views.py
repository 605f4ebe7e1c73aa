"""The JSON that the gateway answers with, and that the SDK returns.

Times are RFC 3339 in UTC, sizes are bytes, durations are seconds, and what is unknown is None.
"""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from rota.schemas.base.ids import ExperimentState, JobState, NodeState, Role
from rota.schemas.http.efficiency import Efficiency
from rota.schemas.messages.reports import Usage
from rota.schemas.messages.samples import GpuReading, HostReading, RankGpuReading
from rota.schemas.spec.policy import Policy

Reason = Literal[
    "exit", "signal", "timeout", "oom", "start_error", "cancelled", "preempted", "node_lost", "pruned", "idle"
]
"""Why an attempt ended. Released clients refuse a value that they do not know: see `rota.api.web.old_clients`."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def whole_timestamp(seconds: float) -> str:
    """A time to the second, for a sentence."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Forecast(Struct):
    """When an experiment is expected to finish, and whether it will miss its deadline."""

    finish_at: str | None = None
    nodes_needed: int | None = None
    """The nodes needed to meet the deadline. None if there is no deadline, or no number of nodes would meet it."""
    late: bool | None = None


class Resources(Struct):
    """The resources that a job requests for each of its ranks."""

    cpus: float
    memory: int | None
    gpus: float
    gpu_models: list[str]
    ranks: int
    time_limit: float | None
    gpu_memory: int | None = None
    resources: dict[str, int] = {}
    """Countable resources, such as FPGAs or licences."""


class Task(Struct, kw_only=True):
    """One command of a job, as one rank ran it."""

    name: str
    rank: int
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    elapsed: float | None


class Rank(Struct, kw_only=True):
    """One member of an attempt: its node and GPUs, and how it ended."""

    rank: int
    node: str
    gpus: list[int]
    reason: Reason | None = None
    exit_code: int | None = None
    ports: dict[str, str] = {}
    """Each named port's address, as `HOST:PORT`."""
    usage: Usage | None = None


class Attempt(Struct, kw_only=True):
    """One placement of a job. Each retry is a new attempt, numbered from 1."""

    number: int
    reason: Reason | None
    exit_code: int | None
    message: str
    placed_at: str
    started_at: str | None
    ended_at: str | None
    tasks: list[Task]
    ranks: list[Rank]
    warnings: list[str] = []
    """Problems that did not stop the attempt, such as a missing virtual environment."""
    staging: float | None = None
    """Seconds from placement to start, or to the end if the attempt never started. None until then."""
    declined: bool = False
    """True, with the reason `start_error`, if a node could not start the job at that time. No retry was used."""


class Job(Struct, kw_only=True):
    """A job and all its attempts. `id` is its full reference, such as `42/train.3`."""

    id: str
    name: str
    group: str
    state: JobState
    reason: Reason | None
    exit_code: int | None
    message: str
    command: str | list[str] | None
    """The job's command, or None if it has several tasks."""
    params: dict[str, str]
    metrics: dict[str, float]
    progress: float | None
    output_dir: str | None
    elapsed: float | None
    remaining: float | None
    """Estimated seconds left while the job runs, from its reported progress or its `estimate`."""
    priority: int
    resources: Resources
    ports: dict[str, str]
    attempts: list[Attempt]
    env: dict[str, str | None] = {}
    """The job's environment variables. The values are None except for its owner and admins."""
    stdin: bool = False
    """Whether the job reads the input of an attached client. With `tty`, it does so from a terminal."""
    tty: bool = False
    efficiency: Efficiency | None = None
    """How much of its requests the job used. None until it has finished, and if it never ran."""
    idle_stop_at: str | None = None
    """If the job has been warned for leaving its GPUs idle, when it is stopped unless it uses them."""


class JobRow(Struct, kw_only=True):
    """A row of the list of all experiments' jobs: one job, or a grid's jobs that have never run and share a state."""

    job: Job
    """The first job of the row."""
    indices: list[tuple[int, int]]
    """The row's jobs within their group, as ranges that exclude their ends."""
    experiment: int
    name: str
    """The experiment's name. `user`, `project`, `submitted_at` and `tags` are the experiment's too."""
    user: str
    project: str
    submitted_at: str
    tags: dict[str, str]
    ended_at: str | None
    """When the job ended. For one that never ran, when its experiment did."""
    offset: int
    """How many of the experiment's jobs are in earlier groups."""
    is_only_job: bool
    max_parallel: int | None
    start_at: str | None
    after: dict[str, str]
    """The dependencies in other experiments that are not met yet, each with its condition."""
    waits_for: str | None
    """`dependencies`, `unpause`, `admin`, `time`, `max_parallel` or `resources`. Releases may add causes."""


class StackFrame(Struct, frozen=True):
    """One call in a Python stack."""

    function: str
    file: str
    line: int


class StackThread(Struct):
    """One thread of one of a job's Python processes."""

    rank: int
    node: str
    pid: int
    name: str
    main: bool


class Stack(Struct):
    """A stack, innermost call first, and all the threads that have it."""

    frames: list[StackFrame]
    threads: list[StackThread]


class StackProblem(Struct):
    """Why some or all of a rank's stacks could not be read."""

    rank: int
    node: str
    message: str


class Stacks(Struct):
    """The Python stacks of a job. Those of main threads come first, and among them those of the fewest ranks."""

    job: str
    stacks: list[Stack]
    problems: list[StackProblem]


class Objective(Struct, kw_only=True):
    """The metric that ranks the jobs of a search or a grid, and the best of them so far."""

    metric: str
    direction: Literal["minimize", "maximize"]
    best: str | None
    """The name of the best job that has succeeded, such as `tune.7`."""
    score: float | None
    params: dict[str, str]
    """With `score`, of that job."""
    search: bool
    pruned: int
    """How many trials were pruned. They count as succeeded."""
    log_scale: list[str] = []
    """The parameters that are sampled on a log scale."""


class Group(Struct, kw_only=True):
    """One entry under the experiment's `jobs`, and one vertex of its dependency graph: a job or a grid."""

    name: str
    size: int
    grid: bool
    needs: list[str]
    when: str
    counts: dict[JobState, int]
    after: list[str] = []
    """Dependencies in other experiments, including those that supply its inputs."""
    objective: Objective | None = None


class ExperimentSummary(Struct, kw_only=True):
    """An experiment without its groups and jobs."""

    id: int
    name: str
    project: str
    user: str
    state: ExperimentState
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    deadline_at: str | None
    counts: dict[JobState, int]
    """The number of jobs in each state. States with no job are left out."""
    forecast: Forecast
    held: str | None = None
    """Why the experiment is on hold until an admin releases it, or None."""
    removed: bool = False
    """Whether `rota rm` has deleted its files and logs."""
    schedule: str | None = None
    """The owner's schedule that submitted it, for the due time `scheduled_at`."""
    scheduled_at: str | None = None


class Experiment(ExperimentSummary, kw_only=True):
    """An experiment with its groups, and its jobs up to the request's limit."""

    groups: list[Group]
    jobs: list[Job]


class Submitted(Struct):
    """The answer to a submission: the new experiment's id, and any warnings."""

    id: int
    warnings: list[str] = []


class Changed(Struct):
    """The answer to any command but a submission: how many jobs or nodes changed, and at which journal position."""

    message: str
    changed: int
    position: int
    nodes: list[str] = []


class Holder(Struct):
    """A rank that runs on a node, with the resources allocated to it."""

    job: str
    user: str
    project: str
    rank: int
    cpus: float
    memory: int
    gpus: list[int]
    gpu_share: float


class NodeGpu(Struct, kw_only=True):
    """One GPU of a node. `free` is its unallocated share, and `taken` means that a process outside Rota uses it."""

    index: int
    model: str
    healthy: bool
    taken: bool
    free: float
    reading: GpuReading | None = None
    idle_seconds: float | None = None
    memory: int | None = None
    fault: str | None = None
    """Why it is not healthy, if that is known."""
    taken_by: str | None = None


class Free(Struct):
    """A node's unallocated resources."""

    cpus: float
    memory: int
    gpus: float
    resources: dict[str, int] = {}


class Evacuation(Struct):
    """The progress of `rota drain --evacuate`: `waiting` for the node's jobs to end, then `copying` its files."""

    state: Literal["waiting", "copying", "done", "failed"]
    error: str | None = None


class MaintenanceWindow(Struct, kw_only=True):
    """A time for which a node is drained. Before it, the node takes only jobs whose time limit ends in time."""

    starts_at: str
    ends_at: str | None
    """None if the window lasts until the node is undrained."""
    started: bool
    evict: bool
    """Whether the jobs that still run at its start are requeued."""
    reason: str
    actor: str


class Node(Struct, kw_only=True):
    """A node: its capacity, its free resources, the ranks that run on it, and its latest readings."""

    name: str
    state: NodeState
    labels: dict[str, str]
    cpus: float
    memory: int
    gpus: list[NodeGpu]
    free: Free
    backlog_bytes: int | None
    address: str
    docker: bool
    version: str
    drain_reason: str | None
    jobs: list[Holder]
    reading: HostReading | None = None
    sampled_at: str | None = None
    stale: bool = True
    """True if the readings are old or missing, and must not be shown as live."""
    evacuation: Evacuation | None = None
    ends_at: str | None = None
    """When a temporary node, such as one in a Slurm allocation, begins to leave the cluster."""
    shared_credential: bool = False
    """True if the node has no credentials of its own, and uses the shared one."""
    short_of_disk: str | None = None
    """Why a `ready` node takes no new work, such as `the disk of /data needs 3G free`."""
    maintenance: list[MaintenanceWindow] = []
    """The windows that have not ended, earliest first."""
    resources: dict[str, int] = {}
    """The countable resources that the node offers, such as FPGAs."""


class IdleGpu(Struct):
    """A GPU that a job holds and does not use."""

    node: str
    index: int
    job: str
    user: str
    project: str
    idle_seconds: float


class Waiting(Struct):
    """A group with `count` jobs in the queue."""

    id: str
    user: str
    project: str
    priority: int
    count: int
    since: str
    resources: Resources


class Cluster(Struct, kw_only=True):
    """The whole cluster at one journal position: job counts by state, nodes and the queue."""

    position: int
    time: str
    counts: dict[JobState, int]
    nodes: list[Node]
    queue: list[Waiting]
    idle_gpus: list[IdleGpu]
    nodes_needed: int | None


class NodeReason(Struct):
    """Why a waiting job cannot start on one node."""

    name: str
    reason: str


class Why(Struct, kw_only=True):
    """Why a job or an experiment is waiting, or what it is doing."""

    state: JobState | ExperimentState
    summary: str
    nodes: list[NodeReason] = []
    estimated_start: str | None = None
    can_ever_fit: bool | None = None
    idle_gpus: list[IdleGpu] = []


class RankPoint(Struct, kw_only=True):
    """One rank's resource usage at one time."""

    time: str
    job: str
    attempt: int
    rank: int
    cpu_cores: float | None
    memory_bytes: int | None
    gpus: list[RankGpuReading]


class NodePoint(HostReading, kw_only=True):
    """One node's resource usage at one time."""

    time: str
    node: str
    gpus: list[GpuReading]


class CurvePoint(Struct):
    """One value of a metric that a job reported."""

    time: str
    step: int | None
    value: float


class Result(Struct):
    """A job's parameters and its last metrics."""

    id: str
    name: str
    state: JobState
    params: dict[str, str]
    metrics: dict[str, float]
    best: bool = False
    """Whether this is the best job of a search, or of a grid with `minimize` or `maximize`."""
    pruned: bool = False


class UsageRow(Struct, kw_only=True):
    """The hours allocated and used by one user, project, job and so on. The keys not grouped by are None."""

    user: str | None
    project: str | None
    attempts: int
    cpu_hours: float
    cpu_hours_used: float | None
    gpu_hours: float
    gpu_hours_used: float | None
    cpu_hours_measured: float = 0.0
    """CPU hours allocated to ranks whose usage was measured. Divide `cpu_hours_used` by it for utilisation."""
    gpu_hours_measured: float = 0.0
    """The same for GPUs: the base for the share that `gpu_hours_used` is."""
    idle_gpus: list[IdleGpu] = []
    job: str | None = None
    node: str | None = None
    gpu_model: str | None = None
    """When grouped by it, None stands for the work that had no GPU."""
    period: str | None = None
    """A month as `2026-03`, a day as `2026-03-02`, or a week as its Monday."""
    cost: float | None = None
    """The allocated hours at the policy's prices of their time. None if none of them had a price."""


class Audit(Struct):
    """The result of replaying the journal: how many facts were checked, and each broken invariant."""

    facts: int
    violations: list[str]
    seal: str | None = None
    """The seal of all these facts, to keep elsewhere. None if the journal is empty or could not be read to its end."""
    seal_holds: bool | None = None
    """Whether the history begins with the one that the given seal stands for. None if no seal was given."""
    published_seals: int = 0
    """How many seals that the cluster had published were checked."""


class ClusterProblem(Struct):
    """Something that an admin should look at."""

    kind: str
    """`no_leader`, `role_down`, `role_restarting`, `lag`, `disk`, `certificate` or `channel`. Releases may add more."""
    message: str


class Status(Struct, kw_only=True):
    """The cluster's health as one gateway sees it, and the caller's identity."""

    position: int
    timeline: str
    started_at: str | None
    """The time of the journal's first fact."""
    leader: str | None
    """The leading scheduler, or None if none has shown a sign of life lately."""
    metrics_url: str | None
    version: str
    user: str
    role: Role
    projects: list[str]
    problems: list[ClusterProblem] = []


class Policies(Struct):
    """The policy keys that are set for the cluster, for each user and for each project."""

    cluster: Policy
    users: dict[str, Policy]
    projects: dict[str, Policy]


class _Expiring(Struct, kw_only=True):
    expires_at: str | None = None


class TokenInfo(_Expiring):
    """A token without its secret. An empty `projects` allows all projects."""

    id: str
    user: str
    role: Role
    projects: list[str]


class NewToken(TokenInfo):
    """A newly created token. `token` is its secret, which is shown only this once."""

    token: str


class User(Struct, kw_only=True):
    """Someone who has a token, or has submitted work."""

    name: str
    roles: list[Role]
    """The roles of their valid tokens. Empty if they have none."""
    tokens: list[TokenInfo]
    projects: list[str]
    """The projects that list them under `members`."""
    active_at: str | None
    """Their last command, or their last request to this gateway since it started."""
    running: int
    """Their jobs that hold resources. `waiting` counts their other unfinished jobs."""
    waiting: int
    cpus: float
    gpus: float
    disk: int
    """The bytes of their outputs, logs and blobs."""
    removed_at: str | None


class Event(Struct, kw_only=True, omit_defaults=True):
    """A structured CloudEvent."""

    specversion: Literal["1.0"]
    id: str
    source: str
    type: str
    time: str
    sequence: str
    subject: str | None = None
    datacontenttype: str
    data: dict[str, Any]
