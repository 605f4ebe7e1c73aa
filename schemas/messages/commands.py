"""Commands: what gateways ask of the scheduler on `rota.commands`. One `CommandDone` fact answers each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Positive, Seconds, Sentence, Whole
from rota.schemas.base.ids import EntryKind, JobOutcome
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.policy import Actor, Policy, Token


class Submit(Struct, tag="submit.v1", omit_defaults=True):
    """Submit an experiment."""

    spec: ExperimentSpec
    rerun_of: Positive | None = None
    ended: dict[str, JobOutcome] = {}
    """Outcomes of its finished dependencies in other experiments, which the scheduler may have archived."""

    @property
    def project(self) -> str:
        return self.spec.project


class JobsAction(Struct, omit_defaults=True, kw_only=True):
    """The base of actions on an experiment, or on the jobs in it that `job` names (`train`, `train.3`)."""

    experiment: Positive
    job: Name | None = None
    archive: Archive | None = None
    """A finished experiment's archive, sent by the gateway in case it has left the scheduler's live state."""


class Cancel(JobsAction, tag="cancel.v1"):
    """Cancel the jobs that have not ended."""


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


class Drain(Struct, tag="drain.v1"):
    """Place no more jobs on a node. With `evacuate`, then copy the files that only it holds to the blob store."""

    node: Name
    reason: Sentence = ""
    evacuate: bool = False


class Undrain(Struct, tag="undrain.v1"):
    """Let a drained node run jobs again."""

    node: Name


class Keep(Struct, tag="keep.v1"):
    """Drain all but this many nodes, or undo earlier such drains to reach that number."""

    nodes: Count


class RemoveNode(Struct, tag="remove_node.v1"):
    """Remove a node that is drained or gone."""

    node: Name


class SetPolicy(Struct, tag="set_policy.v1"):
    """Set and unset policy keys for one scope: `cluster`, `user:NAME` or `project:NAME`."""

    scope: Sentence
    changes: Policy
    unset: list[str] = []


class CreateToken(Struct, tag="create_token.v1"):
    """Add a token. Only the hash of its secret is sent."""

    token: Token


class RevokeToken(Struct, tag="revoke_token.v1"):
    """Revoke the token with this id."""

    id: Name


class SendFileOperation(Struct, tag="send_errand.v1"):
    """Send a file operation to nodes, under this command's id. The gateway has already checked the actor's rights."""

    errand: FileOperation
    nodes: list[Name]


class PublishFolders(Struct, tag="publish_folders.v1"):
    """Replace the manifest of a project's synced folders, unless it has changed since `base`."""

    project: Name
    base: Digest | None
    manifest: Digest
    removed: Sentence | None = None
    """The path that the new manifest no longer has. The gateway has checked that the actor may remove it."""


Action = (
    Submit
    | Cancel
    | Pause
    | Unpause
    | Requeue
    | Retry
    | SetTrials
    | Suggest
    | Prune
    | SetPriority
    | SetTimeLimit
    | Remove
    | Enter
    | SendSignal
    | View
    | Drain
    | Undrain
    | Keep
    | RemoveNode
    | SetPolicy
    | CreateToken
    | RevokeToken
    | SendFileOperation
    | PublishFolders
)


class Command(Struct, tag="command.v1", omit_defaults=True):
    """An action, with who asks for it and what is needed to decide it only once."""

    id: Annotated[str, Meta(min_length=1, max_length=128)]
    """The scheduler decides each id once, however often the command is sent."""
    timeline: str
    seen: Amount
    """The time of the last fact that the gateway had read when it found no outcome for this id.

    The scheduler refuses the command as stale if it has forgotten ids that recent.
    """
    actor: Actor
    action: Action
    fingerprint: Annotated[str, Meta(max_length=64)] = ""
    """A hash of the HTTP request, kept with the outcome, so that a gateway can detect a reused Idempotency-Key."""
