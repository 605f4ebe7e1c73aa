"""An experiment as the journal stores it: checked, with defaults filled in and units resolved.

Each entry under `jobs` is a *group*: one job, or the many jobs of a grid.
"""

from itertools import accumulate
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from rota.schemas.base.bounds import Count, Digest, Name, Positive, Seconds, Whole
from rota.schemas.base.ids import Ref
from rota.schemas.base.indices import Ranges
from rota.schemas.spec import grid
from rota.schemas.spec.grid import Axis
from rota.schemas.spec.inventory import MAX_RESOURCES
from rota.schemas.spec.notifications import NotifyList
from rota.schemas.spec.search import Objective, Search

MAX_JOBS = 10_000_000
MAX_GROUPS = 100_000
MAX_RANKS = 4096
MAX_TASKS = 100_000
DEFAULT_GRACE_SECONDS = 30.0

WHOLE = 1000
"""CPUs and GPUs are counted in thousandths, so that shares add up exactly."""

SEARCH_PATHS = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
"""Search-path variables whose entries inside the shipped folder are rewritten to the code's place on a node."""

Runtime = Literal["process", "image", "container"]
Condition = Literal["success", "unsuccessful", "always", "started"]
"""What one `after` reference requires: that it succeeded, that it ended otherwise, that it ended, or that it began."""
Ranks = Annotated[int, Meta(ge=1, le=MAX_RANKS)]


class Shape(Struct, frozen=True, cache_hash=True, omit_defaults=True, gc=False):
    """A job's resource requirements and placement constraints. Amounts are for each rank."""

    cpu_millis: Count = WHOLE
    memory_bytes: Count = 0
    gpus: Count = 0
    max_gpus: Count | None = None
    """Set for a range of GPUs: the job takes those free at its start, from `gpus` up to this."""
    gpu_millis: Annotated[int, Meta(ge=1, le=WHOLE)] = WHOLE
    """The share of each GPU, in thousandths. If it is less than a whole GPU, `gpus` is 1."""
    gpu_models: tuple[str, ...] = ()
    """The acceptable GPU models. Empty accepts any."""
    ranks: Ranks = 1
    max_ranks: Ranks | None = None
    placement: Literal["pack", "one_node", "spread"] = "pack"
    node: str | None = None
    labels: tuple[tuple[str, str], ...] = ()
    runtime: Runtime = "process"
    container: str | None = None
    needs_hooks: bool = False
    """True if the job needs something, such as an `environment` or a `token`, that an older agent would ignore."""
    excluded_nodes: frozenset[str] = frozenset()
    """The nodes that have declined the group. Only the scheduler sets this, in its own copy of the shape."""
    nodes: tuple[str, ...] = ()
    """In place of `node`, when there are several: the only nodes that the job may use."""
    exclude: tuple[str, ...] = ()
    """The nodes that the user has ruled out."""
    gpu_memory_bytes: Count = 0
    """The memory that the rank needs in each of its GPUs, or in its share of one."""
    resources: Annotated[tuple[tuple[Name, Positive], ...], Meta(max_length=MAX_RESOURCES)] = ()
    """Countable resources by name, in order: a node's own, or those that the policy gives the whole cluster."""

    @property
    def names_nodes(self) -> bool:
        """Whether a node's name, and not only its resources, decides if the job may go there."""
        return bool(self.node or self.excluded_nodes or self.nodes or self.exclude)


class TaskSpec(Struct, omit_defaults=True):
    """One command of a job. A job's tasks run one after another, in the same allocation."""

    name: str
    command: str | list[str]
    count: Positive = 1
    """Above one, the task runs that many times in turn, as `name.0`, `name.1` and so on."""


class Launch(Struct, omit_defaults=True):
    """All that a node needs to run a job. Signals are named without `SIG`."""

    tasks: list[TaskSpec]
    shell: str | None = None
    env: dict[str, str] = {}
    secrets: list[str] = []
    workdir: str | None = None
    ports: list[str] = []
    time_limit: Seconds | None = None
    stop_signal: str = "TERM"
    stop_target: Literal["all", "main"] = "all"
    grace: Seconds = DEFAULT_GRACE_SECONDS
    warn_signal: str | None = None
    warn_before: Seconds | None = None
    image: str | None = None
    mounts: list[str] = []
    """The container's bind mounts, each `HOST:CONTAINER` or `HOST:CONTAINER:ro`."""
    shm_size: Count | None = None
    persist: Seconds | None = None
    """If set, outputs are copied to the blob store when an attempt ends; if above 0, also this often as it runs."""
    environment: str | None = None
    """The name of a requirements or project file, as typed. It is a key of `Workspace.environments`."""
    setup: str | list[str] | None = None
    """A command that runs once for each experiment and node, before the first job that has it."""
    stdin: bool = False
    tty: bool = False
    detach_timeout: Seconds = 600.0
    token: bool = False
    """Whether each rank gets a token of its own, which is valid until the attempt ends."""

    @property
    def is_interactive(self) -> bool:
        """Whether a client can attach to the job's command."""
        return self.stdin or self.tty

    def task_name(self, number: int) -> str:
        """The name of a job's task by number. Tasks are numbered from 0, with each repeat of a `count` numbered too."""
        task, copy = self.task_at(number)
        return task.name if task.count == 1 else f"{task.name}.{copy}"

    def task_at(self, number: int) -> tuple[TaskSpec, int]:
        for task in self.tasks:
            if number < task.count:
                return task, number
            number -= task.count
        raise IndexError("the job has no such task")

    @property
    def task_count(self) -> int:
        return sum(task.count for task in self.tasks)


class Input(Struct, frozen=True, omit_defaults=True):
    """One entry of a job's `inputs`."""

    job: Name
    """The job, grid, or single job of a grid whose outputs are the input."""
    only: str = ""
    """A glob pattern within that job's output folder. Empty for all of it."""
    experiment: Positive | None = None
    """The source job's experiment, if it is another one."""
    best: bool = False
    """Whether only the best job of the group `job` is meant."""


class Attachment(Struct, array_like=True, frozen=True):
    """A private blob, and how many consecutive jobs of a group are given it."""

    blob: Digest
    jobs: Positive


class GroupSpec(Struct, omit_defaults=True):
    """One entry under `jobs`: how its jobs run, what they depend on, and how they are scheduled and retried."""

    launch: Launch
    shape: Shape = Shape()
    needs: list[str] = []
    when: Literal["success", "failure", "always"] = "success"
    grid: list[Axis] = []
    max_parallel: Positive | None = None
    max_failures: Count | None = None
    priority: Whole = 0
    preemptible: bool = False
    on_timeout: Literal["fail", "succeed", "requeue"] = "fail"
    retries: Count = 0
    retry_delay: Seconds = 10.0
    on_lost: Literal["requeue", "fail"] = "requeue"
    estimate: Seconds | None = None
    inputs: list[Input] | None = None
    after: list[str] = []
    """Dependencies in other experiments, such as `41` or `41/train`."""
    objective: Objective | None = None
    search: Search | None = None
    """If set, `grid` is one axis of `Copies`, which counts the trials."""
    attachments: dict[str, list[Attachment]] = {}
    """Files that a node fetches for each job, by the variable that holds the file's path."""
    after_conditions: dict[str, Condition] = {}
    """The references of `after` that have a condition of their own, in place of `when`."""
    paused: bool = False
    """Whether the jobs are paused on submission."""
    start_at: float | None = None
    """The Unix time before which no job of the group starts."""
    ends_with: Literal["all", "first"] = "all"
    """With `first`, the end of a gang's rank 0 stops its other ranks."""
    keep: Seconds | None = None
    """How long after their end the jobs' outputs are kept. None leaves that to the policy."""
    idle_gpu_timeout: Seconds | None = None
    """How long the job may leave its GPUs idle before it is stopped."""
    shared: dict[str, Ranges] = {}
    """The fields, such as `launch.env`, that are made of these items of `ExperimentSpec.shared`."""

    def attachments_of(self, index: int) -> dict[str, str]:
        """The blob of each attachment of one job."""
        found = {}
        for name, attachments in self.attachments.items():
            ends = accumulate(each.jobs for each in attachments)
            found[name] = next(each.blob for each, end in zip(attachments, ends, strict=True) if index < end)
        return found

    @property
    def awaited(self) -> list[str]:
        """All its dependencies in other experiments: `after`, and the jobs there that supply its inputs."""
        if not self.inputs:
            return self.after
        others = (Ref.of(each.experiment, each.job) for each in self.inputs if each.experiment)
        return list(dict.fromkeys([*self.after, *map(str, others)]))

    @property
    def takes_all_needs(self) -> bool:
        """Whether its inputs include the outputs of all its `needs`.

        That holds if `inputs` is unset, or names only jobs of other experiments, which add to the default.
        """
        return self.inputs is None or (bool(self.inputs) and all(each.experiment for each in self.inputs))

    @property
    def size(self) -> int:
        return grid.size(self.grid)

    def job_name(self, group: str, index: int) -> str:
        return f"{group}.{index}" if self.grid else group


class SyncSpec(Struct, omit_defaults=True):
    """The folders that are kept in sync across the project's nodes, and the patterns to leave out."""

    folders: list[str]
    ignore: list[str] = []


class EnvironmentFiles(Struct, omit_defaults=True):
    """All that an installer reads to build one environment."""

    blob: Digest
    """The blob with these files, as an archive in the format of shipped code."""
    file: str
    """The requirements or project file, within the archive."""
    folder: str = "."
    """Where in the archive the installer runs."""
    variables: list[str] = []
    """The environment variables that the files mention as `${NAME}`."""


class Workspace(Struct, omit_defaults=True):
    """Where an experiment's jobs run and write, and what they take from the submitter."""

    code: Digest | None = None
    """The blob of the shipped code."""
    folder: str | None = None
    """Where jobs run when no code is shipped."""
    outputs: str | None = None
    sync: SyncSpec | None = None
    process_env: dict[str, str] = {}
    """The submitter's `PATH` and the like, which containers do not get."""
    submitted_at: float | None = None
    """The submission time, set by the scheduler. It tells apart two experiments with one id, as after a restore."""
    environments: dict[str, EnvironmentFiles] = {}
    shipped_paths: dict[str, str] = {}
    """The submitter's absolute paths that point into the shipped folder, each with its path within the code."""
    folder_optional: bool = False
    """Whether jobs may run without `folder`, in their output folder, when too few nodes have it."""

    @property
    def blobs(self) -> list[str]:
        """The digests of all that was uploaded with the experiment."""
        return [*filter(None, [self.code]), *(files.blob for files in self.environments.values())]


class ExperimentSpec(Struct, omit_defaults=True):
    """A whole experiment: its groups by name, and the settings that they share."""

    name: str
    groups: dict[str, GroupSpec]
    project: Name = "default"
    deadline: Seconds | None = None
    workspace: Workspace = field(default_factory=Workspace)
    source: str | None = None
    """The file as it was submitted. It may hold `env` values, so only the owner and admins see it."""
    tags: dict[str, str] = {}
    """Annotations from the submitting client, such as the file's format. The scheduler does not read them."""
    shared: list[Any] = []
    """The items of the groups' large fields, each once.

    Facts, commands and archives leave those fields empty: see `rota.schemas.spec.sharing`.
    """
    schedule: str | None = None
    """The name of the owner's schedule that submitted it, for the due time `scheduled_at`."""
    scheduled_at: float | None = None
    notify: NotifyList | None = None
    """The channels that are told of it. None leaves that to the owner's default."""

    @property
    def blobs(self) -> list[str]:
        """The digests of all that was uploaded with the experiment."""
        lists = (each for group in self.groups.values() for each in group.attachments.values())
        return list(dict.fromkeys([*self.workspace.blobs, *(each.blob for some in lists for each in some)]))
