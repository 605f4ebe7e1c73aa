"""References to experiments and jobs, and the names of their states."""

import re
from typing import Literal, NamedTuple, get_args

JobState = Literal[
    "blocked",
    "queued",
    "starting",
    "running",
    "paused",
    "stopping",
    "succeeded",
    "failed",
    "cancelled",
    "skipped",
]
JobOutcome = Literal["succeeded", "failed", "cancelled", "skipped"]
ExperimentOutcome = Literal["succeeded", "failed", "cancelled"]
ExperimentState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
NodeState = Literal["ready", "draining", "drained", "unreachable", "lost"]
Reason = Literal[
    "exit",
    "signal",
    "timeout",
    "oom",
    "start_error",
    "cancelled",
    "preempted",
    "node_lost",
    "declined",
    "pruned",
    "idle",
]
"""Why an attempt ended. A node *declines* a job that it cannot start now, which uses no retry."""
EntryKind = Literal["exec", "attach", "forward", "stack"]
"""The ways to enter a running job, named after their commands."""

LockKind = Literal["pause", "cancel", "priority", "time_limit"]
"""What an admin did to jobs of another user, which that user cannot undo."""
Role = Literal["admin", "member", "viewer", "agent"]

JOB_STATES: tuple[JobState, ...] = get_args(JobState)
JOB_OUTCOMES: tuple[JobOutcome, ...] = get_args(JobOutcome)
EXPERIMENT_OUTCOMES: tuple[ExperimentOutcome, ...] = get_args(ExperimentOutcome)
NODE_STATES: tuple[NodeState, ...] = get_args(NodeState)

NAME_PATTERN = r"\A\w[\w.@+-]{0,127}\Z"
"""Valid names of users, projects, nodes and groups. Such a name is safe as one segment of a path or a URL."""

_INDEX = re.compile(r"(.+)\.([0-9]{1,9})")


class Ref(NamedTuple):
    """An experiment (`42`), a group (`42/train`) or one job of a grid (`42/train.3`)."""

    experiment: int
    group: str | None = None
    cell: int | None = None

    @classmethod
    def of(cls, experiment: int, job: str | None) -> "Ref":
        """From an experiment's id and a job's name, such as `train` or `train.3`."""
        match = _INDEX.fullmatch(job or "")
        return cls(experiment, match[1], int(match[2])) if match else cls(experiment, job)

    @classmethod
    def parse(cls, text: str) -> "Ref":
        experiment, _, job = text.partition("/")
        if not re.fullmatch(r"[0-9]{1,15}", experiment):
            raise ValueError(f"{text!r} is not a reference: write 42, 42/train or 42/train.3")
        return cls.of(int(experiment), job or None)

    @property
    def job(self) -> str | None:
        return self.group if self.cell is None else f"{self.group}.{self.cell}"

    def __str__(self) -> str:
        return f"{self.experiment}/{self.job}" if self.group else str(self.experiment)


def is_name(text: str) -> bool:
    return re.match(NAME_PATTERN, text) is not None


def is_group_name(text: str) -> bool:
    """Whether this is a valid name that cannot be mistaken for one job of a grid, as `train.3` would be."""
    return is_name(text) and _INDEX.fullmatch(text) is None
