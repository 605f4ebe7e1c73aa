"""Commands: what gateways ask of the scheduler on `rota.commands`. One `CommandDone` fact answers each."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount, Count, Digest, Name, Positive, Seconds, Sentence, Whole
from rota.schemas.base.ids import JobOutcome
from rota.schemas.base.indices import Ranges
from rota.schemas.messages.file_operations import FileOperation
from rota.schemas.spec.archive import Archive
from rota.schemas.spec.experiment import ExperimentSpec
from rota.schemas.spec.policy import Actor, Policy, Token


class Submit(Struct, tag="submit.v1", omit_defaults=True):
    spec: ExperimentSpec
    rerun_of: Positive | None = None
    ended: dict[str, JobOutcome] = {}
    """Of the references that its jobs come after, how those have ended whose experiments may be archived."""

    @property
    def project(self) -> str:
        return self.spec.project


class JobsAction(Struct, omit_defaults=True, kw_only=True):
    """Something to do to an experiment, or to the jobs in it that `job` names (`train`, `train.3`)."""

    experiment: Positive
    job: Name | None = None
    archive: Archive | None = None
    """Supplied by the gateway when the experiment has left the live state."""


class Cancel(JobsAction, tag="cancel.v1"): ...


class Pause(JobsAction, tag="pause.v1"): ...


class Unpause(JobsAction, tag="unpause.v1"):
    """Also releases an experiment that is held, when an admin asks."""


class Retry(JobsAction, tag="retry.v1"):
    """The fields are what only the gateway's history knows."""

    lost_outputs: dict[str, Ranges] = {}
    """By group, the jobs whose outputs some job has found to be gone. They run again though they succeeded."""
    attempts: dict[str, dict[int, Ranges]] = {}
    """For an archive without attempt numbers: by group and by number, the jobs that had more than one."""
    ended: dict[str, JobOutcome] = {}
    """As in `Submit`."""


class SetTimeLimit(JobsAction, tag="set_time_limit.v1"):
    time_limit: Seconds | None
    priority: Whole | None = None
    """To be set in the same step."""


class SetPriority(JobsAction, tag="set_priority.v1"):
    priority: Whole


class Remove(JobsAction, tag="remove.v1"):
    """Delete a finished experiment's files from the nodes that ran it. Its history stays."""


class View(Struct, tag="view.v1"):
    """Record that someone looked."""

    experiment: Positive
    job: Name | None
    project: Name
    what: Literal["logs", "resources"]


class Drain(Struct, tag="drain.v1"):
    node: Name
    reason: Sentence = ""
    evacuate: bool = False


class Undrain(Struct, tag="undrain.v1"):
    node: Name


class Keep(Struct, tag="keep.v1"):
    """Drain all but this many nodes, or take back earlier such drains to reach it."""

    nodes: Count


class RemoveNode(Struct, tag="remove_node.v1"):
    node: Name


class SetPolicy(Struct, tag="set_policy.v1"):
    scope: Sentence
    changes: Policy
    unset: list[str] = []


class CreateToken(Struct, tag="create_token.v1"):
    token: Token


class RevokeToken(Struct, tag="revoke_token.v1"):
    id: Name


class SendFileOperation(Struct, tag="send_errand.v1"):
    """The gateway has checked that the actor may. The errand's id is the command's."""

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
    | Retry
    | SetPriority
    | SetTimeLimit
    | Remove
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
    id: Annotated[str, Meta(min_length=1, max_length=128)]
    """The same id is decided once, however often it is sent."""
    timeline: str
    seen: Amount
    """The time of the last fact that the gateway had read when it found no outcome for this id."""
    actor: Actor
    action: Action
    fingerprint: Annotated[str, Meta(max_length=64)] = ""
    """Kept with the outcome, so that a gateway can tell a key that was reused for another request."""
