"""JQueuer's gauges, folded from the facts about experiments that were submitted in JQueuer's format.

JQueuer's users write queries that count series. So each job has one series per gauge, which a later attempt replaces,
and finished jobs keep theirs. The gauges for failed, deleted and idle are absent rather than zero.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from rota.schemas.journal import facts
from rota.schemas.spec.experiment import ExperimentSpec, GroupSpec
from rota.schemas.spec.inventory import Inventory
from rota.specfile.formats.jqueuer import SERVICE_TAG, TASK_SECONDS_TAG

KEEP_SECONDS = 7 * 86_400.0
"""How long an experiment's series are kept after it ends."""
MAX_TASKS = 100_000
"""An experiment with more tasks gets no per-job or per-task series, which would make a scrape too large."""

_NAMES = {
    "E": "experiment_id",
    "S": "service_name",
    "N": "node_id",
    "W": "qworker_id",
    "J": "job_id",
    "T": "task_id",
}
_GAUGES = {
    "ES": "experiment_adding_timestamp experiment_deadline single_task_duration",
    "E": "is_exp_deleted",
    "ESJ": "job_added",
    "ESJT": "task_added",
    "NSW": "worker_count",
    "NE": "idle_nodes",
    "NESWJ": "job_running job_started job_accomplished job_failed",
    "NESJ": "job_running_timestamp job_accomplished_timestamp job_accomplished_duration "
    "job_failed_timestamp job_failed_duration",
    "NESWJT": "task_running task_started task_accomplished task_failed task_failed_duration",
    "NESJT": "task_running_timestamp task_accomplished_timestamp task_accomplished_duration task_failed_timestamp",
}
LABELS = {
    gauge: [_NAMES[each] for each in letters] for letters, names in _GAUGES.items() for gauge in names.split()
}
"""Each gauge's label names, keyed by the gauge's name without `jqueuer_`."""

Point = tuple[str, dict[str, str], float]
"""A gauge's name, labels (of which only those in `LABELS` are used), and a value."""


@dataclass(slots=True)
class Run:
    """The latest run of a job or a task."""

    started_at: float
    ended_at: float | None = None
    elapsed: float = 0.0
    outcome: str | None = None
    """`accomplished` or `failed`. None for a job that was cancelled or will be retried."""


@dataclass(slots=True)
class Job:
    """A job's latest attempt: its first node, and its runs."""

    node: str
    address: str
    run: Run | None = None
    tasks: dict[int, Run] = field(default_factory=dict)


@dataclass(slots=True)
class Experiment:
    """An experiment in JQueuer's format, with those of its jobs that have been placed."""

    spec: ExperimentSpec
    submitted_at: float
    ended_at: float | None = None
    deleted: bool = False
    jobs: dict[str, Job] = field(default_factory=dict)


class JQueuerView:
    """The fold of the journal from which JQueuer's gauges are computed."""

    def __init__(self) -> None:
        self._experiments: dict[int, Experiment] = {}
        self._nodes: dict[str, Inventory] = {}
        self._unreachable: set[str] = set()
        self._drained: set[str] = set()

    def observe(self, fact: facts.Fact) -> None:
        if isinstance(fact, facts.NodeFact):
            self._handle_node_fact(fact)
        elif isinstance(fact, facts.ExperimentSubmitted):
            self._expire(fact.at)
            if fact.spec.tags.get("format") == "jqueuer":
                self._experiments[fact.experiment] = Experiment(fact.spec, fact.at)
        elif isinstance(fact, facts.ExperimentFact) and (
            experiment := self._experiments.get(fact.experiment)
        ):
            self._handle_experiment_fact(experiment, fact)
        elif isinstance(fact, facts.CommandDone) and fact.action == "cancel":
            # Deleting an experiment that has ended cancels nothing, and leaves only this fact.
            ended = self._experiments.get(fact.outcome.experiment or 0)
            if ended is not None and ended.ended_at is not None and not fact.outcome.changed:
                ended.deleted = True

    def points(self, now: float) -> Iterator[Point]:
        self._expire(now)
        for id, experiment in self._experiments.items():
            spec = experiment.spec
            labels = {"experiment_id": str(id), "service_name": spec.tags.get(SERVICE_TAG, spec.name)}
            yield "experiment_adding_timestamp", labels, experiment.submitted_at
            yield "experiment_deadline", labels, experiment.submitted_at + (spec.deadline or 0)
            if (seconds := spec.tags.get(TASK_SECONDS_TAG, "")).replace(".", "", 1).isdecimal():
                yield "single_task_duration", labels, float(seconds)
            if experiment.deleted:
                yield "is_exp_deleted", labels, 1
            for address in self._idle_addresses():
                yield "idle_nodes", labels | {"node_id": address}, 1
            if sum(group.size * group.launch.task_count for group in spec.groups.values()) <= MAX_TASKS:
                for name, group in spec.groups.items():
                    yield from _group_points(id, experiment, name, group, labels)
        yield from self._worker_points()

    def _handle_node_fact(self, fact: facts.NodeFact) -> None:
        match fact:
            case facts.NodeJoined() | facts.NodeChanged():
                self._nodes[fact.node] = fact.inventory
                self._unreachable.discard(fact.node)
            case facts.NodeUnreachable():
                self._unreachable.add(fact.node)
            case facts.NodeReturned():
                self._unreachable.discard(fact.node)
            case facts.NodeDrained():
                self._drained.add(fact.node)
            case facts.NodeUndrained():
                self._drained.discard(fact.node)
            case facts.NodeRemoved():
                del self._nodes[fact.node]
                self._drained.discard(fact.node)

    def _handle_experiment_fact(self, experiment: Experiment, fact: facts.ExperimentFact) -> None:
        match fact:
            case facts.AttemptPlaced():
                node = fact.ranks[0].node
                experiment.jobs[fact.job] = Job(node, self._nodes[node].address)
            case facts.AttemptFact():
                _handle_attempt_fact(experiment.jobs[fact.job], fact)
            case facts.JobEnded(state="succeeded" | "failed"):
                name = experiment.spec.groups[fact.group].job_name(fact.group, fact.indices[0][0])
                # Jobs that fail with their whole group have never been placed.
                if (job := experiment.jobs.get(f"{fact.experiment}/{name}")) and (run := job.run):
                    run.outcome = "accomplished" if fact.state == "succeeded" else "failed"
            case facts.ExperimentCancelled() | facts.ExperimentRemoved():
                experiment.deleted = True
            case facts.ExperimentEnded():
                experiment.ended_at = fact.at
            case facts.JobRetried():
                experiment.ended_at, experiment.deleted = None, False

    def _expire(self, now: float) -> None:
        self._experiments = {
            id: each for id, each in self._experiments.items() if now - (each.ended_at or now) < KEEP_SECONDS
        }

    def _idle_addresses(self) -> set[str]:
        """The autoscaler removes a whole host, so one with several nodes is idle only when all of them are."""
        present = {name: each.address for name, each in self._nodes.items() if name not in self._unreachable}
        return set(present.values()) - {
            address for name, address in present.items() if name not in self._drained
        }

    def _worker_points(self) -> Iterator[Point]:
        services = {
            each.spec.tags.get(SERVICE_TAG, each.spec.name): each.spec for each in self._experiments.values()
        }
        for service, spec in services.items():
            in_containers = any(group.shape.container for group in spec.groups.values())
            for name, inventory in self._nodes.items():
                workers = inventory.containers.count(service) if in_containers else int(inventory.docker)
                if workers and name not in self._unreachable and name not in self._drained:
                    labels = {"node_id": inventory.address, "service_name": service, "qworker_id": name}
                    yield "worker_count", labels, workers


def _handle_attempt_fact(job: Job, fact: facts.AttemptFact) -> None:
    match fact:
        case facts.AttemptStarted():
            job.run = Run(fact.at)
        case facts.TaskStarted():
            job.tasks[fact.task] = Run(fact.at)
        case facts.TaskEnded():
            task = job.tasks.setdefault(fact.task, Run(fact.at))
            task.ended_at, task.elapsed = fact.at, fact.elapsed
            task.outcome = "accomplished" if fact.exit_code == 0 else "failed"
        case facts.AttemptEnded():
            job.run = Run(job.run.started_at if job.run else fact.at, fact.at, fact.elapsed)
            for task in job.tasks.values():
                task.ended_at = task.ended_at or fact.at


def _group_points(
    id: int, experiment: Experiment, name: str, group: GroupSpec, labels: dict[str, str]
) -> Iterator[Point]:
    task_ids = [
        task.name if task.count == 1 else f"{task.name}_{copy}"
        for task in group.launch.tasks
        for copy in range(task.count)
    ]
    for index in range(group.size):
        own = labels | {"job_id": f"{name}_{index}" if group.grid else name}
        yield "job_added", own, 1
        for task_id in task_ids:
            yield "task_added", own | {"task_id": task_id}, 1
        if job := experiment.jobs.get(f"{id}/{group.job_name(name, index)}"):
            own |= {"node_id": job.address, "qworker_id": job.node}
            if job.run is not None:
                yield from _run_points("job", job.run, own)
            for number, task in job.tasks.items():
                yield from _run_points("task", task, own | {"task_id": task_ids[number]})


def _run_points(kind: str, run: Run, labels: dict[str, str]) -> Iterator[Point]:
    yield f"{kind}_started", labels, 1
    yield f"{kind}_running", labels, float(run.ended_at is None)
    yield f"{kind}_running_timestamp", labels, run.started_at
    if run.outcome is not None and run.ended_at is not None:
        yield f"{kind}_{run.outcome}", labels, 1
        yield f"{kind}_{run.outcome}_timestamp", labels, run.ended_at
        yield f"{kind}_{run.outcome}_duration", labels, run.elapsed
