"""The tables of `rota export`. The gateway's rows, the files' schemas and the manual all come from these types.

A row never changes once it exists. A table may gain a column, at its end.
"""

from typing import Annotated, Literal, NamedTuple, get_args, get_origin, get_type_hints

from msgspec import Struct

Time = Annotated[float, "time"]
"""Seconds since 1970 on the wire, and a UTC timestamp in a file."""
Json = Annotated[str, "json"]

ColumnType = Literal["integer", "float", "text", "time", "json", "map of text", "map of float"]

Position = Annotated[int, "The position in the journal of the fact that made the row"]
ExperimentId = Annotated[int, "The experiment's number"]
JobRef = Annotated[str, "The job's reference, such as `42/train.3`"]
AttemptNumber = Annotated[int, "The attempt's number within its job, from 1"]
RankNumber = Annotated[int, "The rank's number within its attempt, from 0"]
User = Annotated[str, "Who submitted the experiment"]
Project = Annotated[str, "The experiment's project"]
Cpus = Annotated[float, "CPUs for each rank"]
Memory = Annotated[int | None, "Bytes of memory requested for each rank; null if none"]
GpuModel = Annotated[str | None, "The GPUs' model; several are joined, as in `A100 + T4`"]
CpuHours = Annotated[float, "CPU hours allocated, from placement to end"]
GpuHours = Annotated[float, "GPU hours allocated, from placement to end"]
CpuHoursUsed = Annotated[float | None, "CPU time used, in hours; null if not measured"]
GpuHoursUsed = Annotated[float | None, "GPU hours weighted by utilisation; null if not measured"]
Cost = Annotated[float | None, "The allocated hours at the prices of their time; null without a price"]
ExitCode = Annotated[int | None, "The exit code, if a process ended"]
SampleTime = Annotated[Time, "When Kafka received it"]


class Row(Struct, array_like=True, gc=False):
    """The base of all tables' rows. Each field is annotated with its description."""


class ExperimentRow(Row):
    """One row each time an experiment ends. One that is retried ends again."""

    position: Position
    experiment: ExperimentId
    name: Annotated[str, "Its name"]
    user: User
    project: Project
    state: Annotated[str, "`succeeded`, `failed` or `cancelled`"]
    submitted_at: Annotated[Time, "When it was submitted"]
    ended_at: Annotated[Time, "When it ended"]
    deadline_at: Annotated[Time | None, "Its deadline"]
    jobs: Annotated[int, "How many jobs it has"]
    schedule: Annotated[str | None, "The schedule that submitted it"]
    rerun_of: Annotated[int | None, "The experiment that it is a rerun of"]
    code: Annotated[str | None, "The SHA-256 of its shipped code"]


class JobRow(Row):
    """One row each time a job ends, whether or not it ran. After `rota retry` it ends again."""

    position: Position
    job: JobRef
    experiment: ExperimentId
    group_name: Annotated[str, "Its entry under `jobs` in the experiment file"]
    grid_index: Annotated[int, "Its index in a grid or search, or 0"]
    user: User
    project: Project
    state: Annotated[str, "`succeeded`, `failed`, `cancelled` or `skipped`"]
    reason: Annotated[str | None, "Why it ended, as in `attempts`"]
    exit_code: ExitCode
    message: Annotated[str, "More about why it ended"]
    attempts: Annotated[int, "The number of its last attempt, or 0"]
    submitted_at: Annotated[Time, "When its experiment was submitted"]
    ended_at: Annotated[Time, "When it ended"]
    run_seconds: Annotated[float | None, "How long its last attempt ran, without pauses"]
    cpus: Cpus
    memory: Memory
    gpus: Annotated[float, "GPUs requested for each rank; of a range, the fewest"]
    ranks: Annotated[int, "Ranks requested; of a range, the fewest"]
    priority: Annotated[int, "Its priority as submitted"]
    time_limit: Annotated[float | None, "Its time limit as submitted, in seconds"]
    params: Annotated[dict[str, str], "Its parameters in a grid or search"]
    metrics: Annotated[dict[str, float], "The last value of each metric of its last attempt"]


class AttemptRow(Row):
    """One row for each attempt, when it ends."""

    position: Position
    job: JobRef
    attempt: AttemptNumber
    experiment: ExperimentId
    user: User
    project: Project
    reason: Annotated[
        str, "`exit`, `signal`, `timeout`, `oom`, `cancelled`, `preempted`, `node_lost` and so on"
    ]
    exit_code: ExitCode
    message: Annotated[str, "More about why it ended"]
    queued_at: Annotated[Time, "Since when it could start: its dependencies were met, and any delay was over"]
    placed_at: Annotated[Time, "When it was given its resources"]
    started_at: Annotated[Time | None, "When all its ranks had started; null if they never did"]
    ended_at: Annotated[Time, "When its last rank ended"]
    wait_seconds: Annotated[float, "From `queued_at` to `placed_at`"]
    run_seconds: Annotated[float, "How long it ran, without pauses"]
    node: Annotated[str, "The node of rank 0"]
    ranks: Annotated[int, "How many ranks it had"]
    cpus: Cpus
    memory: Memory
    gpus: Annotated[float, "GPUs allocated to rank 0"]
    peak_memory: Annotated[int | None, "The highest peak of any rank, in bytes; null if not measured"]
    cpu_hours: CpuHours
    cpu_hours_used: CpuHoursUsed
    gpu_hours: GpuHours
    gpu_hours_used: GpuHoursUsed
    cost: Cost


class RankRow(Row):
    """One row for each rank, when it ends. An attempt has one rank, unless it is a gang."""

    position: Position
    job: JobRef
    attempt: AttemptNumber
    rank: RankNumber
    experiment: ExperimentId
    user: User
    project: Project
    node: Annotated[str, "Where it ran"]
    gpu_model: GpuModel
    reason: Annotated[str, "Why it ended, as in `attempts`"]
    exit_code: ExitCode
    placed_at: Annotated[Time, "When it was given its resources"]
    ended_at: Annotated[Time, "When it gave them back"]
    cpus: Annotated[float, "CPUs allocated"]
    gpus: Annotated[float, "GPUs allocated"]
    peak_memory: Annotated[int | None, "In bytes; null if not measured"]
    cpu_hours: CpuHours
    cpu_hours_used: CpuHoursUsed
    gpu_hours: GpuHours
    gpu_hours_used: GpuHoursUsed
    cost: Cost


class MetricRow(Row):
    """One row for each value that a job reported, such as with `rota.metric`."""

    time: SampleTime
    job: JobRef
    attempt: AttemptNumber
    rank: RankNumber
    experiment: ExperimentId
    user: User
    project: Project
    name: Annotated[str, "The metric's name"]
    step: Annotated[int | None, "The step, if the job gave one"]
    value: Annotated[float, "The value"]


class ResourceRow(Row):
    """One row for each reading of a running rank. What was not measured is null."""

    time: SampleTime
    job: JobRef
    attempt: AttemptNumber
    rank: RankNumber
    experiment: ExperimentId
    user: User
    project: Project
    node: Annotated[str, "Where it ran"]
    seconds: Annotated[float, "The node's interval between readings, or 300 for a mean of older ones"]
    cpu_cores: Annotated[float | None, "Busy cores"]
    memory: Annotated[int | None, "Bytes of memory in use"]
    gpu_utilization: Annotated[float | None, "The mean over its GPUs, from 0 to 1"]
    gpu_memory: Annotated[int | None, "Bytes in use on all its GPUs"]


class NodeRow(Row):
    """One row for each change of a node, with what the node offered then."""

    position: Position
    time: Annotated[Time, "When it happened"]
    node: Annotated[str, "The node's name"]
    change: Annotated[str, "`joined`, `changed`, `unreachable`, `lost`, `returned`, `draining` and so on"]
    cpus: Annotated[float | None, "Its CPUs"]
    memory: Annotated[int | None, "Its bytes of memory"]
    gpus: Annotated[int | None, "Its GPUs"]
    gpu_model: GpuModel
    labels: Annotated[dict[str, str] | None, "Its labels"]
    version: Annotated[str | None, "The version of its agent"]


class EventRow(Row):
    """One row for each public event. A column that the event's type lacks is null."""

    position: Annotated[int, "The event's position in the journal"]
    time: Annotated[Time, "When it happened"]
    type: Annotated[str, "Such as `rota.job.ended.v1`"]
    experiment: Annotated[int | None, "The experiment's number"]
    job: Annotated[str | None, "The reference of the job or grid"]
    attempt: Annotated[int | None, "The attempt's number"]
    node: Annotated[str | None, "The node's name"]
    user: Annotated[str | None, "Whose work it is; for `command.done` and `job.viewed`, who acted"]
    project: Annotated[str | None, "The project"]
    data: Annotated[Json, "The other fields of the event's `data`"]


TABLES: dict[str, type[Row]] = {
    "experiments": ExperimentRow,
    "jobs": JobRow,
    "attempts": AttemptRow,
    "ranks": RankRow,
    "metrics": MetricRow,
    "resources": ResourceRow,
    "nodes": NodeRow,
    "events": EventRow,
}

_TYPES: dict[object, ColumnType] = {
    int: "integer",
    float: "float",
    str: "text",
    Time: "time",
    Json: "json",
    dict[str, str]: "map of text",
    dict[str, float]: "map of float",
}


class Column(NamedTuple):
    """One column of a table."""

    name: str
    type: ColumnType
    description: str


def columns(table: str) -> list[Column]:
    hints = get_type_hints(TABLES[table], include_extras=True)
    return [_column(name, hints[name]) for name in TABLES[table].__struct_fields__]


def _column(name: str, hint: object) -> Column:
    # Python merges nested annotations, so `Annotated[Time, "…"]` arrives as `Annotated[float, "time", "…"]`.
    kind, *marks, description = get_args(hint)
    if marks:
        return Column(name, marks[0], description)
    if get_origin(kind) not in (None, dict):
        kind = get_args(kind)[0]  # the type of an optional column
    return Column(name, _TYPES[kind], description)
