"""Actions that submit, change or enter work."""

from typing import Literal

from msgspec import Struct

from rota.schemas.base.bounds import Count, Name, Positive, Seconds, Whole
from rota.schemas.base.ids import EntryKind, JobOutcome
from rota.schemas.base.indices import Ranges
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec


class Submit(Struct, tag="submit.v1", omit_defaults=True):
    """Submit an experiment."""

    spec: ExperimentSpec
    rerun_of: Positive | None = None
    ended: dict[str, JobOutcome] = {}
    """Outcomes of its finished dependencies in other experiments, which the scheduler may have archived."""

    @property
    def project(self) -> str:
        return self.spec.project


class SubmitShared(Submit, tag="submit.v2"):
    """Submit an experiment that has shared fields. An older scheduler would take those fields for empty."""


def submission(
    spec: ExperimentSpec, rerun_of: int | None = None, ended: dict[str, JobOutcome] | None = None
) -> Submit:
    """The action that submits a spec in its stored form."""
    return (SubmitShared if spec.shared else Submit)(spec, rerun_of, ended or {})


class JobsAction(Struct, omit_defaults=True, kw_only=True):
    """The base of actions on an experiment, or on the jobs in it that `job` names (`train`, `train.3`)."""

    experiment: Positive
    job: Name | None = None
    archive: Archive | None = None
    """A finished experiment's archive, sent by the gateway in case it has left the scheduler's live state."""


class Cancel(JobsAction, tag="cancel.v1"):
    """Cancel the jobs that have not ended."""

    force: bool = False
    """Kill running jobs at once, even those that are already in their grace period."""


class Pause(JobsAction, tag="pause.v1"):
    """Pause jobs. Running jobs keep their resources."""


class Unpause(JobsAction, tag="unpause.v1"):
    """Resume paused jobs. From an admin, this also releases a held experiment."""


class Requeue(JobsAction, tag="requeue.v1"):
    """Stop running jobs and queue them again, which uses no retry."""


class RerunsJobs(JobsAction, kw_only=True):
    """The base of actions that may run ended jobs again. The fields carry what only the gateway's history knows."""

    lost_outputs: dict[str, Ranges] = {}
    """By group, the jobs whose outputs were found to be gone. They run again although they succeeded."""
    attempts: dict[str, dict[int, Ranges]] = {}
    """For an archive without attempt numbers: by group and last attempt number, the jobs that had several."""
    ended: dict[str, JobOutcome] = {}
    """Outcomes of its finished dependencies in other experiments, which the scheduler may have archived."""


class Retry(RerunsJobs, tag="retry.v1"):
    """Queue ended jobs again."""


class SetTrials(RerunsJobs, tag="set_trials.v1"):
    """Extend a search to this many trials. The jobs that need it run again."""

    trials: Positive


class Suggest(JobsAction, tag="suggest.v1"):
    """Give a trial the parameters that a gateway has sampled for it."""

    params: dict[str, str]


class Prune(JobsAction, tag="prune.v1"):
    """Stop a running trial, which a gateway's pruner has judged by its score at this step."""

    attempt: Positive
    step: Count
    score: float


class SetTimeLimit(JobsAction, tag="set_time_limit.v1"):
    """Change the time limit of waiting and running jobs. None removes the limit."""

    time_limit: Seconds | None
    priority: Whole | None = None
    """A new priority, to be set by the same command."""


class SetPriority(JobsAction, tag="set_priority.v1"):
    """Change the priority of jobs."""

    priority: Whole


class Remove(JobsAction, tag="remove.v1"):
    """Delete a finished experiment's files from the nodes that ran it. Its history stays."""


class Enter(JobsAction, tag="enter.v1"):
    """Have the node of a running job open a tunnel to the gateway that waits for it under the id `tunnel`."""

    kind: EntryKind
    tunnel: Name
    rank: Count | None
    """None for every rank that still runs."""
    command: str | list[str] = []
    port: Name | None = None
    attempt: Positive | None = None
    """Set when a client resumes after a lost connection."""


class SendSignal(JobsAction, tag="send_signal.v1"):
    """Send a signal, named without `SIG`, to the running jobs: to one rank of each, or by default to all."""

    signal: Name
    rank: Count | None = None
    all_processes: bool = False


class View(Struct, tag="view.v1"):
    """Record in the access log that a user viewed logs or resource usage."""

    experiment: Positive
    job: Name | None
    project: Name
    what: Literal["logs", "resources"]


WorkAction = (
    Submit
    | SubmitShared
    | Cancel
    | Pause
    | Unpause
    | Requeue
    | Retry
    | SetTrials
    | Suggest
    | Prune
    | SetTimeLimit
    | SetPriority
    | Remove
    | Enter
    | SendSignal
    | View
)
