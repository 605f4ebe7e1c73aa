"""Admins' actions on nodes, policy and users' tokens."""

from typing import Annotated

from msgspec import Meta, Struct

from rota.schemas.base.bounds import Amount, Count, Name, Positive, Seconds, Sentence
from rota.schemas.spec.policy import Policy, Token

MAX_SELECTOR_LABELS = 32
Labels = Annotated[dict[Sentence, Sentence], Meta(max_length=MAX_SELECTOR_LABELS)]


class Drain(Struct, tag="drain.v1"):
    """Place no more jobs on a node. With `evacuate`, then copy the files that only it holds to the blob store."""

    node: Name
    reason: Sentence = ""
    evacuate: bool = False


class Undrain(Struct, tag="undrain.v1"):
    """Let a drained node run jobs again, and cancel its maintenance windows."""

    node: Name
    keep_later: bool = False
    """Keep the windows that have not started."""


class DrainLabelled(Struct, tag="drain_labelled.v1"):
    """Like `Drain`, for every node that has all these labels."""

    labels: Labels
    reason: Sentence = ""


class UndrainLabelled(Struct, tag="undrain_labelled.v1"):
    """Like `Undrain`, for every node that has all these labels."""

    labels: Labels
    keep_later: bool = False


class ScheduleMaintenance(Struct, tag="schedule_maintenance.v1"):
    """Give a maintenance window to one node, named by `nodes`, or to every node that has those labels."""

    nodes: Name | Labels
    starts_at: Amount | None = None
    """None for now."""
    duration: Seconds | None = None
    """None for a window that lasts until the node is undrained."""
    evict: bool = False
    reason: Sentence = ""


class ReportGpuUse(Struct, tag="report_gpu_use.v1"):
    """What a gateway's readings say of one attempt's GPUs. The scheduler warns, stops, or withdraws a warning."""

    job: Sentence
    attempt: Positive
    at: Amount
    """When the gateway made this report."""
    idle: tuple[Amount, Amount] | None = None
    """The first and last time of the unbroken run of readings, up to now, in which all its GPUs were idle."""
    busy_at: Amount | None = None
    """The time of the last reading in which one of them was in use."""


class Keep(Struct, tag="keep.v1"):
    """Drain all but this many nodes, or undo earlier such drains to reach that number."""

    nodes: Count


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


class RemoveUser(Struct, tag="remove_user.v1"):
    """Revoke a user's tokens, and cancel their work."""

    user: Name


ClusterAction = (
    RemoveUser
    | Drain
    | Undrain
    | DrainLabelled
    | UndrainLabelled
    | ScheduleMaintenance
    | ReportGpuUse
    | Keep
    | SetPolicy
    | CreateToken
    | RevokeToken
)
