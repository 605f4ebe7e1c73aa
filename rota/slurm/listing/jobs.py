"""Rota's jobs as Slurm's. An experiment with several jobs is an array, whose task ids count them from 0."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import cached_property, lru_cache

from msgspec.structs import replace

from rota.schemas.base.indices import Indices
from rota.schemas.views import Attempt, JobRow
from rota.sdk.client import Client
from rota.slurm.errors import SlurmError
from rota.slurm.listing.nodes import DEFAULT_PARTITION
from rota.slurm.syntax import hostlists, values
from rota.slurm.syntax.file_names import file_name
from rota.slurm.syntax.job_ids import JobId, parse_array, raw_id

FORMAT = "slurm"
"""The tag `format` of an experiment that these commands submitted."""
MIN_JOB_AGE_SECONDS = 300
"""How long squeue and scontrol still list a job that has ended."""
MAX_IDS_A_REQUEST = 500

# fmt: off
SHORT_STATES = {
    "PENDING": "PD", "RUNNING": "R", "SUSPENDED": "S", "COMPLETING": "CG", "COMPLETED": "CD", "CANCELLED": "CA",
    "FAILED": "F", "TIMEOUT": "TO", "NODE_FAIL": "NF", "OUT_OF_MEMORY": "OOM",
    # Filters name these too. A job of Rota's is in none, except that an earlier run of it may be REQUEUED.
    "CONFIGURING": "CF", "PREEMPTED": "PR", "BOOT_FAIL": "BF", "DEADLINE": "DL", "REQUEUED": "RQ", "RESIZING": "RS",
    "REVOKED": "RV", "STOPPED": "ST", "SPECIAL_EXIT": "SE", "REQUEUE_HOLD": "RH", "REQUEUE_FED": "RF",
    "SIGNALING": "SI", "STAGE_OUT": "SO", "RESV_DEL_HOLD": "RD",
}
ACTIVE = frozenset({"PENDING", "RUNNING", "SUSPENDED", "COMPLETING"})
_STATES = {
    "starting": "RUNNING", "running": "RUNNING", "paused": "SUSPENDED", "stopping": "COMPLETING",
    "succeeded": "COMPLETED", "cancelled": "CANCELLED", "skipped": "CANCELLED",
}
_FAILURES = {"timeout": "TIMEOUT", "oom": "OUT_OF_MEMORY", "node_lost": "NODE_FAIL", "preempted": "REQUEUED"}
_REASONS = {
    "dependencies": "Dependency", "unpause": "JobHeldUser", "admin": "JobHeldAdmin", "time": "BeginTime",
    "max_parallel": "JobArrayTaskLimit", "exit": "NonZeroExitCode", "signal": "RaisedSignal", "timeout": "TimeLimit",
    "oom": "OutOfMemory", "node_lost": "NodeDown", "start_error": "JobLaunchFailure",
}
_DEPENDENCY_KINDS = {"success": "afterok", "always": "afterany", "started": "after"}
# fmt: on


class Job:
    """One job, or several tasks of an array that have never run and share a state."""

    def __init__(self, row: JobRow, indices: Sequence[int] | None = None) -> None:
        self.row = row
        self._spans = (
            row.indices if indices is None else Indices.of([(each, each + 1) for each in indices]).ranges()
        )
        self.count = sum(stop - start for start, stop in self._spans)
        self.is_ours = row.tags.get("format") == FORMAT
        """Whether it was submitted with one of Slurm's commands."""
        self.tags = row.tags if self.is_ours else {}
        self.is_array = not row.is_only_job
        self.resources = row.job.resources
        self.partition = self.tags.get("partition", DEFAULT_PARTITION)
        self.submitted_at = _seconds(row.submitted_at) or 0.0
        self.ended_at = _seconds(row.ended_at)
        job = row.job
        if job.state == "failed":
            self.state = _FAILURES.get(job.reason or "", "FAILED")
        else:
            self.state = (
                "PENDING" if row.waits_for and job.state != "stopping" else _STATES.get(job.state, "PENDING")
            )

    @property
    def indices(self) -> Iterator[int]:
        """The jobs' indices within their group."""
        return (index for span in self._spans for index in range(*span))

    @property
    def tasks(self) -> Iterator[int]:
        return map(self._task_ids.__getitem__, self.indices)

    @property
    def task(self) -> int | None:
        """The task's id, if this is one task of an array."""
        return next(self.tasks) if self.is_array and self.count == 1 else None

    @property
    def _task_ids(self) -> Sequence[int]:
        return _array_ids(self.tags["array"]) if "array" in self.tags else range(self.row.offset, sys.maxsize)

    @cached_property
    def task_list(self) -> str:
        if isinstance(ids := self._task_ids, range) and ids.step == 1:  # no need to list a grid of a million
            ends = ((ids[start], ids[stop - 1]) for start, stop in self._spans)
            listed = ",".join(f"{low}-{high}" if low < high else str(low) for low, high in ends)
        else:
            listed = hostlists.ranges(map(str, self.tasks))
        return f"{listed}%{self.row.max_parallel}" if self.row.max_parallel and self.count > 1 else listed

    @property
    def id(self) -> str:
        if not self.is_array:
            return str(self.row.experiment)
        return f"{self.row.experiment}_{self.task if self.count == 1 else f'[{self.task_list}]'}"

    @property
    def raw_id(self) -> int:
        return raw_id(self.row.experiment, self.task)

    @property
    def refs(self) -> list[str]:
        """Rota's reference to each of the jobs."""
        job = self.row.job
        if job.name == job.group:
            return [job.id]
        return [f"{self.row.experiment}/{job.group}.{index}" for index in self.indices]

    def each_task(self) -> Iterator["Job"]:
        return (Job(self.row, [index]) for index in self.indices)

    def earlier_runs(self) -> Iterator["Job"]:
        """The job as it was at the end of each attempt after which it ran again."""
        job = self.row.job
        for at, attempt in enumerate(job.attempts):
            if attempt.started_at and attempt.ended_at and attempt is not self.attempt:
                elapsed = (_seconds(attempt.ended_at) or 0) - (_seconds(attempt.started_at) or 0)
                then = replace(job, state="failed", attempts=job.attempts[: at + 1], elapsed=elapsed)
                then.reason, then.exit_code = attempt.reason, attempt.exit_code
                yield Job(replace(self.row, job=then, ended_at=attempt.ended_at))

    @property
    def attempt(self) -> Attempt | None:
        """The attempt that runs, or with which the job ended."""
        attempts = self.row.job.attempts
        return attempts[-1] if attempts and self.state != "PENDING" and not attempts[-1].declined else None

    @property
    def restarts(self) -> int:
        return sum(each.started_at is not None and each is not self.attempt for each in self.row.job.attempts)

    @property
    def nodes(self) -> list[str]:
        return list(dict.fromkeys(rank.node for rank in self.attempt.ranks)) if self.attempt else []

    @property
    def ranks(self) -> int:
        return len(self.attempt.ranks) if self.attempt else self.resources.ranks

    @property
    def node_count(self) -> int:
        return len(self.nodes) or self.ranks

    @property
    def cpus(self) -> int:
        return -int(-self.resources.cpus * self.ranks // 1)

    @property
    def task_count(self) -> int:
        return int(self.tags.get("ntasks") or self.ranks)

    @property
    def started_at(self) -> float | None:
        return _seconds(self.attempt.started_at or self.attempt.placed_at) if self.attempt else None

    @property
    def start_time(self) -> float | None:
        """When it started, or the time that it waits for."""
        return self.started_at or (_seconds(self.row.start_at) if self.row.waits_for == "time" else None)

    @property
    def end_time(self) -> float | None:
        """When it ended, or must end by its time limit."""
        limit, start = self.resources.time_limit, self.start_time
        return self.ended_at or (start + limit if limit and start else None)

    @property
    def eligible_at(self) -> float | None:
        if self.row.waits_for in ("dependencies", "unpause", "admin"):
            return None
        return max(self.submitted_at, _seconds(self.row.start_at) or 0.0)

    @property
    def elapsed(self) -> int:
        return int(self.row.job.elapsed or 0) if self.attempt else 0

    @property
    def reason(self) -> str:
        if self.row.job.state == "skipped":
            return "DependencyNeverSatisfied"
        if self.state == "PENDING":
            return _REASONS.get(self.row.waits_for or "", "Resources")
        return _REASONS.get(self.row.job.reason or "", "None") if self.row.job.state == "failed" else "None"

    @property
    def exit(self) -> tuple[int, int]:
        """The exit code and the signal."""
        job = self.row.job
        if job.state != "failed" or job.reason in ("timeout", "preempted"):
            return 0, 0
        if job.reason == "signal" and job.exit_code:
            return 0, job.exit_code - 128
        return (0, 125) if job.reason == "oom" else (job.exit_code or 1, 0)

    @property
    def dependency(self) -> str:
        found = (
            f"{_DEPENDENCY_KINDS.get(condition, 'afternotok')}:{ref.partition('/')[0]}(unfulfilled)"
            for ref, condition in self.row.after.items()
        )
        return ",".join(dict.fromkeys(found)) or "(null)"

    @property
    def tres(self) -> str:
        memory, gpus = (self.resources.memory or 0) * self.ranks, self.resources.gpus * self.ranks
        parts = {
            "cpu": self.cpus,
            "gres/gpu": gpus and f"{gpus:g}",
            "mem": memory and values.format_size(memory),
        }
        return ",".join(
            f"{name}={value}" for name, value in (parts | {"node": self.node_count}).items() if value
        )

    @property
    def gres(self) -> str:
        return (
            ":".join(["gres:gpu", *self.resources.gpu_models[:1], f"{self.resources.gpus:g}"])
            if self.resources.gpus
            else "N/A"
        )

    @property
    def command(self) -> str:
        typed = self.row.job.command
        return (
            self.tags.get("command")
            if self.is_ours
            else " ".join(typed)
            if isinstance(typed, list)
            else typed
        ) or "(null)"

    def file(self, stream: str) -> str:
        """The path of the batch script's `input`, `output` or `error`."""
        if stream not in self.tags:
            return "(null)"
        env = {
            "SLURM_JOB_ID": str(self.raw_id),
            "SLURM_JOB_NAME": self.row.name,
            "SLURM_JOB_USER": self.row.user,
        }
        env |= {"SLURM_ARRAY_JOB_ID": str(self.row.experiment), "SLURMD_NODENAME": "".join(self.nodes[:1])}
        if self.task is not None:
            env["SLURM_ARRAY_TASK_ID"] = str(self.task)
        return os.path.join(self.tags["folder"], file_name(self.tags[stream], env))


def find(client: Client, ids: Sequence[JobId]) -> list[Job]:
    """The jobs that these ids name, oldest first."""
    return select(of_experiments(client, ids), ids)


def of_experiments(client: Client, ids: Sequence[JobId]) -> list[Job]:
    numbers = sorted({id.experiment for id in ids})
    batches = (numbers[at : at + MAX_IDS_A_REQUEST] for at in range(0, len(numbers), MAX_IDS_A_REQUEST))
    return in_order(row for batch in batches for row in client.all_jobs(experiments=batch))


def in_order(rows: Iterable[JobRow]) -> list[Job]:
    return [
        Job(row) for row in sorted(rows, key=lambda row: (row.experiment, row.offset + row.indices[0][0]))
    ]


def select(jobs: Iterable[Job], ids: Sequence[JobId]) -> list[Job]:
    whole = {id.experiment for id in ids if id.tasks is None}
    tasks: dict[int, set[int]] = {}
    for id in ids:
        tasks.setdefault(id.experiment, set()).update(id.tasks or ())
    found = []
    for job in jobs:
        if job.row.experiment in whole:
            found.append(job)
        elif job.is_array and (wanted := tasks.get(job.row.experiment)):
            indices = [index for index, task in zip(job.indices, job.tasks, strict=True) if task in wanted]
            found += [Job(job.row, indices)] if indices else []
    return found


def fewest_refs(chosen: Sequence[Job], among: Sequence[Job]) -> list[str]:
    """References to the chosen jobs. One names a whole experiment, if all its unfinished jobs in `among` are chosen."""
    left: dict[int, int] = {}
    for sign, jobs in ((1, among), (-1, chosen)):
        for job in jobs:
            left[job.row.experiment] = left.get(job.row.experiment, 0) + sign * job.count * (
                job.state in ACTIVE
            )
    refs = (job.refs if left[job.row.experiment] else [str(job.row.experiment)] for job in chosen)
    return list(dict.fromkeys(ref for each in refs for ref in each))


def parse_states(names: Iterable[str]) -> set[str]:
    known = {short: name for name, short in SHORT_STATES.items()} | {name: name for name in SHORT_STATES}
    found = set()
    for name in map(str.upper, names):
        if name not in (*known, "ALL"):
            raise SlurmError(
                f"Invalid job state specified: {name[:100]}; the states are {', '.join(SHORT_STATES)}"
            )
        found |= set(SHORT_STATES) if name == "ALL" else {known[name]}
    return found


@lru_cache(maxsize=64)
def _array_ids(text: str) -> Sequence[int]:
    return parse_array(text)[0]


def _seconds(stamp: str | None) -> float | None:
    return None if stamp is None else datetime.fromisoformat(stamp).timestamp()
