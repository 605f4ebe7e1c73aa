"""The JSON that the gateway answers with, and that the SDK returns.

Times are RFC 3339 in UTC, sizes are bytes, durations are seconds, and what is unknown is None.
"""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from rota.schemas.base.ids import ExperimentState, JobState, NodeState, Role
from rota.schemas.messages.reports import Usage
from rota.schemas.messages.samples import GpuReading, HostReading, RankGpuReading
from rota.schemas.spec.policy import Policy

Reason = Literal["exit", "signal", "timeout", "oom", "start_error", "cancelled", "preempted", "node_lost"]
"""Why an attempt ended. Released clients refuse any other value, so a new reason needs a field of its own."""


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class Forecast(Struct):
    finish_at: str | None = None
    nodes_needed: int | None = None
    """To meet the deadline. None without one, or when no number of nodes would."""
    late: bool | None = None


class Resources(Struct):
    """What a job asks for each rank."""

    cpus: float
    memory: int | None
    gpus: float
    gpu_models: list[str]
    ranks: int
    time_limit: float | None


class Task(Struct, kw_only=True):
    name: str
    rank: int
    exit_code: int | None
    started_at: str | None
    ended_at: str | None
    elapsed: float | None


class Rank(Struct, kw_only=True):
    rank: int
    node: str
    gpus: list[int]
    reason: Reason | None = None
    exit_code: int | None = None
    ports: dict[str, str] = {}
    """Each named port's address, as `HOST:PORT`."""
    usage: Usage | None = None


class Attempt(Struct, kw_only=True):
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
    """What its nodes noticed that did not stop it, such as a missing virtual environment."""
    staging: float | None = None
    """The seconds from its placement to its start, or to its end if it never started. None until then."""
    declined: bool = False
    """With the reason `start_error`: a node could not start it at that time, and no retry was used."""


class Job(Struct, kw_only=True):
    id: str
    name: str
    group: str
    state: JobState
    reason: Reason | None
    exit_code: int | None
    message: str
    command: str | list[str] | None
    """None for a job of several tasks."""
    params: dict[str, str]
    metrics: dict[str, float]
    progress: float | None
    output_dir: str | None
    elapsed: float | None
    remaining: float | None
    """From its progress or its estimate, while it runs."""
    priority: int
    resources: Resources
    ports: dict[str, str]
    attempts: list[Attempt]
    env: dict[str, str | None] = {}
    """Values are None for all but the owner and admins."""


class Group(Struct, kw_only=True):
    """One entry of the experiment's `jobs`: a box of the graph."""

    name: str
    size: int
    grid: bool
    needs: list[str]
    when: str
    counts: dict[JobState, int]
    after: list[str] = []
    """What it waits for in other experiments, its inputs from them included."""


class ExperimentSummary(Struct, kw_only=True):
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
    """Only the states that some job is in."""
    forecast: Forecast
    held: str | None = None
    removed: bool = False


class Experiment(ExperimentSummary, kw_only=True):
    groups: list[Group]
    jobs: list[Job]


class Submitted(Struct):
    id: int
    warnings: list[str] = []


class Changed(Struct):
    """The answer to a command that is not a submission."""

    message: str
    changed: int
    position: int
    nodes: list[str] = []


class Holder(Struct):
    job: str
    user: str
    project: str
    rank: int
    cpus: float
    memory: int
    gpus: list[int]
    gpu_share: float


class NodeGpu(Struct, kw_only=True):
    index: int
    model: str
    healthy: bool
    taken: bool
    free: float
    reading: GpuReading | None = None
    idle_seconds: float | None = None


class Free(Struct):
    cpus: float
    memory: int
    gpus: float


class Evacuation(Struct):
    """How far `rota drain --evacuate` has come: `waiting` for the node's jobs to end, then `copying` its files."""

    state: Literal["waiting", "copying", "done", "failed"]
    error: str | None = None


class Node(Struct, kw_only=True):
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
    """The readings are old or missing, and must not be shown as live."""
    evacuation: Evacuation | None = None


class IdleGpu(Struct):
    """A GPU that a job holds and does not use."""

    node: str
    index: int
    job: str
    user: str
    project: str
    idle_seconds: float


class Waiting(Struct):
    """One group in the queue."""

    id: str
    user: str
    project: str
    priority: int
    count: int
    since: str
    resources: Resources


class Cluster(Struct, kw_only=True):
    position: int
    time: str
    counts: dict[JobState, int]
    nodes: list[Node]
    queue: list[Waiting]
    idle_gpus: list[IdleGpu]
    nodes_needed: int | None


class NodeReason(Struct):
    name: str
    reason: str


class Why(Struct, kw_only=True):
    state: JobState | ExperimentState
    summary: str
    nodes: list[NodeReason] = []
    estimated_start: str | None = None
    can_ever_fit: bool | None = None
    idle_gpus: list[IdleGpu] = []


class RankPoint(Struct, kw_only=True):
    time: str
    job: str
    attempt: int
    rank: int
    cpu_cores: float | None
    memory_bytes: int | None
    gpus: list[RankGpuReading]


class NodePoint(HostReading, kw_only=True):
    time: str
    node: str
    gpus: list[GpuReading]


class CurvePoint(Struct):
    time: str
    step: int | None
    value: float


class Result(Struct):
    id: str
    name: str
    state: JobState
    params: dict[str, str]
    metrics: dict[str, float]


class UsageRow(Struct, kw_only=True):
    """Hours allocated beside hours used. Of `user` and `project`, the one not grouped by is None."""

    user: str | None
    project: str | None
    attempts: int
    cpu_hours: float
    cpu_hours_used: float | None
    gpu_hours: float
    gpu_hours_used: float | None
    cpu_hours_measured: float = 0.0
    """With the next, the hours allocated to ranks whose use is known: what the hours used are a share of."""
    gpu_hours_measured: float = 0.0
    idle_gpus: list[IdleGpu] = []


class Audit(Struct):
    facts: int
    violations: list[str]


class ClusterProblem(Struct):
    """Something that an admin should look at."""

    kind: str
    """`no_leader`, `role_down`, `role_restarting`, `lag`, `disk` or `certificate`. Releases may add kinds."""
    message: str


class Status(Struct, kw_only=True):
    position: int
    timeline: str
    started_at: str | None
    """Of the first fact."""
    leader: str | None
    """None while no leader is heard."""
    metrics_url: str | None
    version: str
    user: str
    role: Role
    projects: list[str]
    problems: list[ClusterProblem] = []


class Policies(Struct):
    cluster: Policy
    users: dict[str, Policy]
    projects: dict[str, Policy]


class TokenInfo(Struct):
    id: str
    user: str
    role: Role
    projects: list[str]


class NewToken(TokenInfo):
    token: str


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
